// The control API. The server lets a key run two sandboxes, and lets them reach 10.9.0.0/30.
const { createServer } = require('node:http')
const { test } = require('node:test')
const sdk = require('e2b')
const { assert, fetchPort, lasting, output, patient, until } = require('./common')

const { Sandbox } = sdk
const stranger = { apiKey: process.env.OTHER_KEY }
const ids = async (options) => (await Sandbox.list(options).nextItems()).map((info) => info.sandboxId)
const bootId = (sandbox) => sandbox.files.read('/proc/sys/kernel/random/boot_id')
let box, cat

// Prints which of 10.9.0.1, .2 and .5 it reaches. The last is outside the server's rules.
const reached = (sandbox) => output(sandbox, 'for i in 1 2 5; do if wget -qO /dev/null 10.9.0.$i:8080; then printf $i; fi; done')

test('a repeated create makes one sandbox, which only its key sees', async () => {
  const options = {
    ...lasting,
    idempotencyKey: 'once',
    metadata: { 'a b%': 'c&d=é' },
    network: { denyOut: [sdk.ALL_TRAFFIC], allowOut: ['10.9.0.1', '10.9.0.5'], allowPublicTraffic: false },
    lifecycle: { onTimeout: 'pause', autoResume: true },
  }
  const both = await Promise.all([Sandbox.create(options), Sandbox.create(options)])
  box = both[0]
  assert.equal(both[1].sandboxId, box.sandboxId)
  await assert.rejects(Sandbox.create({ ...options, metadata: {} }), /another request/)
  assert.deepEqual(await ids({ query: { metadata: options.metadata, state: ['running'] } }), [box.sandboxId])
  assert.deepEqual(await ids({ query: { metadata: { 'a b%': 'c' } } }), [])

  assert.deepEqual(await ids(stranger), [])
  assert.equal(await Sandbox.kill(box.sandboxId, stranger), false)
  for (const call of ['connect', 'getInfo', 'getMetrics', 'pause', 'createSnapshot', 'fork'])
    await assert.rejects(Sandbox[call](box.sandboxId, stranger), sdk.SandboxNotFoundError, call)
  assert.equal((await fetchPort(box, 8000)).status, 403)
})

test("network rules take away from the server's, and add nothing", async (t) => {
  const site = createServer((request, response) => response.end()).listen(8080)
  t.after(() => site.close())
  assert.equal(await reached(box), '1')
  await box.updateNetwork({ denyOut: ['10.9.0.1'] })
  assert.equal(await reached(box), '2')
  assert.deepEqual((await box.getInfo()).network.denyOut, ['10.9.0.1'])
})

test('a command goes on after a pause at the timeout, and traffic resumes it', async () => {
  cat = await box.commands.run('read -r word; echo "$word in $(hostname)"', { background: true, stdin: true, timeoutMs: 0 })
  const boot = await bootId(box)
  await box.setTimeout(0)
  await assert.rejects(cat.wait())
  await until(async () => (await box.getInfo()).state === 'paused')
  assert.equal(await box.isRunning(), false)
  assert.equal(await box.pause(), false)
  assert.deepEqual((await box.commands.list(patient)).map(({ pid }) => pid), [cat.pid])
  assert((await box.getInfo()).endAt > Date.now())
  assert.equal(await bootId(box), boot)
})

test('a fork has the command too, and tokens of its own, within the quota', async () => {
  const [child, refused] = await box.fork({ ...lasting, count: 2 })
  assert(refused instanceof sdk.RateLimitError)
  await assert.rejects(Sandbox.create(), sdk.RateLimitError)
  assert.notEqual(child.trafficAccessToken, box.trafficAccessToken)
  const pages = Sandbox.list({ limit: 1 })
  assert.deepEqual([(await pages.nextItems())[0].sandboxId, (await pages.nextItems())[0].sandboxId, pages.hasNext], [child.sandboxId, box.sandboxId, false])

  const copy = await child.commands.connect(cat.pid)
  await child.commands.sendStdin(cat.pid, 'woke\n')
  assert.equal((await copy.wait()).stdout, `woke in ${child.sandboxId}\n`)
  assert(await child.kill())
  assert.equal(await child.isRunning(), false)
})

test('a snapshot is a template for its key alone, and a pause can keep only files', async () => {
  await box.files.write('/kept', 'kept')
  const { snapshotId } = await box.createSnapshot({ ...patient, name: 'mine' })
  assert.deepEqual((await Sandbox.listSnapshots({ sandboxId: box.sandboxId }).nextItems()).map((info) => info.snapshotId), ['mine:default'])
  assert.deepEqual(await Sandbox.listSnapshots(stranger).nextItems(), [])
  await assert.rejects(Sandbox.create(snapshotId, stranger), /was not found/)
  assert.equal(await Sandbox.deleteSnapshot(snapshotId, stranger), false)
  assert(await box.kill())

  const copy = await Sandbox.create('mine', lasting)
  assert(await Sandbox.deleteSnapshot(snapshotId))
  assert.equal((await copy.commands.list()).length, 1)
  const boot = await bootId(copy)
  assert(await copy.pause({ ...patient, mode: 'filesystem' }))
  await assert.rejects(copy.commands.run('true'), sdk.SandboxNotRunningError)
  await copy.connect(lasting)
  assert.deepEqual([await copy.commands.list(), await copy.files.read('/kept')], [[], 'kept'])
  assert.notEqual(await bootId(copy), boot)
  await copy.setTimeout(1000)
  await until(async () => (await ids()).length === 0)
})
