// The data that the code interpreter reads from matplotlib's figures.
const { test } = require('node:test')
const { assert } = require('./common')
const { run } = require('./direct')

async function chartOf(code) {
  const { results, error } = await run(`import datetime, matplotlib.pyplot as plt, pandas as pd\n${code}\nplt.show()`)
  assert.deepEqual([error, results.length], [undefined, 1])
  assert.match(results[0].png, /^iVBORw0KGgo/)
  return results[0].chart
}

const pick = (object, ...keys) => keys.map((key) => object[key])
const rows = ({ elements }) => elements.map(Object.values)

test('lines and points have their labels, units and scales', async () => {
  const line = await chartOf(`
plt.plot([datetime.date(2024, 2, day) for day in (1, 9)], [1, 100], label="load")
plt.axhline(5); plt.grid(); plt.yscale("log"); plt.title("Load"); plt.xlabel("f(t)"); plt.ylabel("Power (W)")`)
  assert.deepEqual(pick(line, 'type', 'title', 'x_scale', 'y_scale', 'x_label', 'x_unit', 'y_unit'), ['line', 'Load', 'datetime', 'log', 'f(t)', null, 'W'])
  assert.deepEqual(rows(line), [['load', [['2024-02-01T00:00:00+00:00', 1], ['2024-02-09T00:00:00+00:00', 100]]]])
  assert.deepEqual([line.x_ticks[0], line.x_tick_labels[0], line.y_ticks.includes(10)], ['2024-02-01T00:00:00+00:00', '2024-02-01', true])

  const scatter = await chartOf('plt.colorbar(plt.scatter([1, 2], ["a", "b"], c=[3, 4]))')
  assert.deepEqual(pick(scatter, 'type', 'title', 'x_scale', 'y_scale', 'y_tick_labels'), ['scatter', null, 'linear', 'categorical', ['a', 'b']])
  assert.deepEqual(rows(scatter), [['Dataset 0', [[1, 'a'], [2, 'b']]]])
})

test('a figure with several axes has a chart for each', async () => {
  const { type, title, elements } = await chartOf(`
figure, axes = plt.subplots(1, 8)
figure.suptitle("All")
pd.DataFrame({"in": [1, 2], "out": [3, -4]}, index=["a", "b"]).plot.bar(ax=axes[0])
axes[1].barh(["a"], [5]); axes[1].set_xlabel("Size [m]")
axes[2].pie([9, 1], labels=["most", "rest"], startangle=90)
axes[3].boxplot([[1, 2, 3, 4, 50], [7, 7, 7]], labels=["a", "b"], patch_artist=True)
axes[4].boxplot([1, 2, 3, 4, 50], vert=False, showcaps=False, showmeans=True)
pd.Series([1, 2], pd.date_range("2024-01-01", periods=2, freq="MS")).plot(ax=axes[5])
axes[6].hist([1, 1, 3], bins=2)
axes[7].add_artist(plt.Circle((0, 0), 1))`)
  assert.deepEqual([type, title], ['superchart', 'All'])
  assert.deepEqual(elements.map((each) => [each.type, ...rows(each)]), [
    ['bar', ['a', 'in', 1], ['b', 'in', 2], ['a', 'out', 3], ['b', 'out', -4]],
    ['bar', ['a', 'Group 0', 5]],
    ['pie', ['most', 324, 1], ['rest', 36, 1]],
    ['box_and_whisker', ['a', 1, 2, 3, 4, 4, [50]], ['b', 7, 7, 7, 7, 7, []]],
    ['box_and_whisker', ['1', 1, 2, 3, 4, 4, [50]]],
    ['line', ['Line 0', [['2024-01-01T00:00:00+00:00', 1], ['2024-02-01T00:00:00+00:00', 2]]]],
    ['bar', ['1.5', 'Group 0', 2], ['2.5', 'Group 0', 1]],
    ['unknown'],
  ])
  assert.equal(elements[1].y_unit, 'm')
})
