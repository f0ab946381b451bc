// The stages of long/replicas.bats, whose two replicas each have room for one sandbox.
const { test } = require('node:test')
const { Sandbox } = require('e2b')
const { assert, lasting, output } = require('./common')

const sleeps = (sandbox) => output(sandbox, 'pidof sleep >/dev/null && echo sleeps || true')

async function list() {
  const all = await Sandbox.list().nextItems()
  return all.sort((a, b) => a.sandboxId.at(-1) - b.sandboxId.at(-1))
}

async function assertSandboxes(states, processes) {
  const all = await list()
  assert.deepEqual(all.map((info) => info.state), states)
  for (const [number, { sandboxId }] of all.entries()) {
    const sandbox = await Sandbox.connect(sandboxId, lasting)
    assert.deepEqual([await sandbox.files.read('/note'), await sleeps(sandbox)], [String(number), processes[number]])
  }
}

const stages = {
  async before() {
    for (const sandbox of [await Sandbox.create(lasting), await Sandbox.create(lasting)])
      await sandbox.commands.run(`printf ${sandbox.sandboxId.at(-1)} >/note; sync; sleep 9999 &>/dev/null &`)
    await assertSandboxes(['running', 'running'], ['sleeps', 'sleeps'])
  },
  after: () => assertSandboxes(['paused', 'paused'], ['sleeps', 'sleeps']),
  crashed: () => assertSandboxes(['running', 'paused'], ['sleeps', '']),
}

test(process.argv[2], stages[process.argv[2]])
