// The two shipped templates, in guests. interpreter.js has the rest of what the interpreter does.
const { before, test } = require('node:test')
const { Sandbox } = require('@e2b/code-interpreter')
const { assert, lasting, output, patient } = require('./common')
const { rule, seen } = require('./site')

let box
const run = (code, options) => box.runCode(code, { ...lasting, ...options })

before(async () => (box = await Sandbox.create({ ...lasting, envs: { LASTING: 'a b' } })))

test("Python is warm, has the sandbox's variables, and plots", async () => {
  const first = await run('import os, sys\n"pandas" in sys.modules, os.environ["LASTING"], os.getcwd()')
  assert.deepEqual([first.text, first.executionCount], ["(True, 'a b', '/home/user')", 1])
  const [plot] = (await run('import matplotlib.pyplot as plt\nplt.bar(["a"], [2])\nplt.show()')).results
  assert.match(plot.png, /^iVBORw0KGgo/)
  assert.deepEqual(plot.chart.elements, [{ label: 'a', group: 'Group 0', value: 2 }])
  await assert.rejects(run('while True: pass', { timeoutMs: 3000 }))
  assert.equal((await run('!pwd')).logs.stdout.join('').trim(), '/home/user')
})

test('kernels that were running before a rule came trust the gate', async () => {
  assert.equal((await run('import { EOL } from "os"; const n: number = EOL.length; n', { language: 'ts' })).text, '1')
  await box.updateNetwork({ rules: { 'api.test': rule('late') } })
  assert.equal((await run('import urllib.request; urllib.request.urlopen("https://api.test").status')).text, '200')
  assert.equal((await run('await new Promise((done) => require("https").get("https://api.test", done)).then((r) => r.statusCode)', { language: 'ts' })).text, '200')
  assert.deepEqual(seen.splice(0).map(({ key }) => key), ['late', 'late'])
})

test('the interpreter returns after a pause that keeps only files, and a kill breaks a run off', async () => {
  await box.pause({ ...patient, mode: 'filesystem' })
  await box.connect(lasting)
  let onStdout
  const printed = new Promise((resolve) => (onStdout = resolve))
  const broken = assert.rejects(run('echo "$LASTING"; sleep 10000', { language: 'bash', onStdout }), /killed/)
  assert.equal((await printed).line, 'a b\n')
  await box.kill()
  await broken
})

test('base has a user who may use sudo, and clients that trust the gate', async () => {
  const base = await Sandbox.create('base', { ...lasting, network: { rules: { 'api.test': rule('early') } } })
  assert.equal(await output(base, 'id -un; sudo id -un 2>&1; pwd', lasting), 'user\nroot\n/home/user')
  for (const command of ['curl -sS', 'sudo curl -sS', 'wget -qO-', 'git ls-remote']) {
    await output(base, `${command} https://api.test/`, lasting)
    assert.equal(seen.splice(0)[0].key, 'early', command)
  }
  await base.kill()
})
