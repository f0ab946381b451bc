// The two shipped templates.
const { after, before, test } = require('node:test')
const { Sandbox } = require('@e2b/code-interpreter')
const { assert, lasting, output } = require('./common')

let box
const run = (code, options) => box.runCode(code, { ...lasting, ...options })

before(async () => (box = await Sandbox.create({ ...lasting, envs: { LASTING: 'a b' } })))
after(() => box.kill())

test('Python keeps its variables, and reports output and errors', async () => {
  const first = await run('import os, sys\nx = 6\nprint("é")\nos.system("echo child >&2")\nos.getcwd()')
  assert.deepEqual([first.logs.stdout.join(''), first.logs.stderr.join(''), first.text, first.executionCount], ['é\n', 'child\n', '/home/user', 1])
  assert.equal((await run('x * 7')).text, '42')
  const { error } = await run('1 / 0')
  assert.deepEqual([error.name, error.value], ['ZeroDivisionError', 'division by zero'])
  assert.match(error.traceback, /1 \/ 0/)
  assert.equal((await run('def (')).error.name, 'SyntaxError')
})

test('plots and tables come back as results', async () => {
  const plot = await run('import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()')
  assert.match(plot.results[0].png, /^iVBORw0KGgo/)
  assert((await run('plt.plot([2, 1]);')).results[0].png)
  const [table] = (await run('import pandas\npandas.DataFrame({"a": [1, None]})')).results
  assert.deepEqual(table.data, { a: [1, null] })
  assert.match(table.html, /<table/)
})

test("each language has the sandbox's variables, and a run's own for that run", async () => {
  for (const [language, code] of Object.entries({
    python: 'print(os.environ["LASTING"], os.environ.get("ONCE", "none"))',
    js: 'console.log(process.env.LASTING, process.env.ONCE ?? "none")',
    bash: 'echo "$LASTING ${ONCE-none}"',
  })) {
    assert.equal((await run(code, { language, envs: { ONCE: 'c' } })).logs.stdout.join(''), 'a b c\n', language)
    assert.equal((await run(code, { language })).logs.stdout.join(''), 'a b none\n', language)
  }
  await run('const n = await Promise.resolve(2); const m = 3', { language: 'js' })
  assert.equal((await run('const m = 4; [n * m]', { language: 'js' })).text, '[ 8 ]')
  assert.equal((await run('null.a', { language: 'js' })).error.name, 'TypeError')
  await run('n=2', { language: 'bash' })
  assert.equal((await run('(exit $n)', { language: 'bash' })).error.value, '2')
  await assert.rejects(run('1', { language: 'r' }), /400/)
})

test('a run that is abandoned is interrupted, and its context lives on', async () => {
  await assert.rejects(run('while True: pass', { timeoutMs: 2000 }))
  assert.equal((await run('x')).text, '6')
  await assert.rejects(run('sleep 10000', { language: 'bash', timeoutMs: 2000 }))
  assert.equal((await run('echo $n', { language: 'bash' })).logs.stdout.join(''), '2\n')
})

test('a context is apart from the others, and is replaced when it ends', async () => {
  const context = await box.createCodeContext({ ...lasting, cwd: '/tmp', language: 'bash' })
  const inside = async (code) => (await run(code, { context })).logs.stdout.join('')
  assert.equal(await inside('echo "$PWD $n"; n=5'), '/tmp \n')
  await box.restartCodeContext(context)
  assert.equal(await inside('echo "$n"'), '\n')
  assert.equal((await run('exit', { context })).error.name, 'ContextEnded')
  assert.equal(await inside('echo again'), 'again\n')
  await box.removeCodeContext(context)
  assert(!(await box.listCodeContexts()).some(({ id }) => id === context.id))
})

test('base has a user who may use sudo', async () => {
  const base = await Sandbox.create('base', lasting)
  assert.equal(await output(base, 'id -un; sudo id -un; pwd', lasting), 'user\nroot\n/home/user')
  await base.kill()
})
