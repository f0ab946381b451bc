// run_code, in the template that comes with bulkhead.
const { after, before, test } = require('node:test')
const { assert } = require('./common')
const { field, overStdio } = require('./mcp-client')

let mcp, sandbox_id
before(async () => {
  mcp = await overStdio(['--memory', '512m'])
  sandbox_id = field(await mcp.works('create_sandbox'), 'sandbox_id')
})
after(() => mcp.client.close())

const cell = (code, more) => ({ sandbox_id, code, timeout_seconds: 240, ...more })

test('a plot comes back as an image, and so does its file', async () => {
  const code = 'import matplotlib.pyplot as plt\nplt.plot([1, 4, 9])\nwith open("plot.png", "wb") as file: plt.savefig(file)\nplt.show()'
  for (const result of [await mcp.call('run_code', cell(code)), await mcp.call('read_file', { sandbox_id, path: 'plot.png' })]) {
    const images = result.content.filter((block) => block.type === 'image')
    assert.deepEqual(images.map((image) => image.mimeType), ['image/png'])
    assert.equal(Buffer.from(images[0].data, 'base64').toString('latin1', 1, 4), 'PNG')
  }
})

test('variables outlast an error and a timeout, and go into a fork', async () => {
  assert.equal(await mcp.works('run_code', cell('x = 6; print("é")')), 'stdout:\né\n')
  assert.match(await mcp.fails('run_code', cell('1 / 0')), /^error:\nZeroDivisionError: division by zero\n/)
  assert.match(await mcp.fails('run_code', cell('while True: pass', { timeout_seconds: 2 })), /interrupted at its timeout/)
  assert.equal(await mcp.works('run_code', cell('x')), 'result:\n6\n')
  const copy = field(await mcp.works('fork_sandbox', { sandbox_id }), 'sandbox_id')
  assert.equal(await mcp.works('run_code', cell('x * 7', { sandbox_id: copy })), 'result:\n42\n')
})

test('other languages run, and an unknown one is named', async () => {
  assert.equal(await mcp.works('run_code', cell('[1, 2].length', { language: 'javascript' })), 'result:\n2\n')
  assert.equal(await mcp.works('run_code', cell('id -un', { language: 'bash' })), 'stdout:\nroot\n')
  assert.match(await mcp.fails('run_code', cell('1', { language: 'cobol' })), /cobol/)
})
