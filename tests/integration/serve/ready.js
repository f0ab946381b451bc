// Takes a sandbox that the server has kept ready. The argument is the id that it must have.
const { once } = require('node:events')
const { createServer } = require('node:http')
const { Sandbox } = require('e2b')
const { assert, lasting, output, patient } = require('./common')

async function main(id) {
  const site = createServer((request, response) => response.end('reached')).listen(8080, '0.0.0.0').unref()
  await once(site, 'listening')
  assert.deepEqual(await Sandbox.list().nextItems(), [])
  await assert.rejects(Sandbox.connect(id), /not found/)
  assert.equal(await Sandbox.kill(id), false)
  const health = await fetch(`${process.env.E2B_API_URL}/health`, { headers: { 'E2b-Sandbox-Id': id, 'E2b-Sandbox-Port': 49983 } })
  assert.equal(health.status, 502)

  const asked = Date.now()
  const sandbox = await Sandbox.create({ ...lasting, envs: { WHO: 'me' }, metadata: { a: 'b' }, network: { denyOut: ['10.9.0.2'] } })
  const info = await sandbox.getInfo()
  assert.equal(sandbox.sandboxId, id)
  assert.deepEqual(info.metadata, { a: 'b' })
  assert(info.startedAt >= asked)
  assert.equal(info.endAt - info.startedAt, lasting.timeoutMs)

  const get = (host) => `$(wget -qO- http://${host}:8080 || echo refused)`
  const before = Date.now() / 1000
  const words = await output(sandbox, `echo $(date +%s) $WHO $E2B_SANDBOX_ID $(hostname) ${get('10.9.0.1')} ${get('10.9.0.2')}`, patient)
  const [time, ...rest] = words.split(' ')
  assert.deepEqual(rest, ['me', id, id, 'reached', 'refused'])
  assert(before - 2 < time && time < Date.now() / 1000 + 2)
}

main(process.argv[2])
