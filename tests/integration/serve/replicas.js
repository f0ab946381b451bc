// Two replicas, each with room for one sandbox. The SDK talks to replica 0, and replica 1 is far.
const { createHash, randomBytes } = require('node:crypto')
const fs = require('node:fs')
const { test } = require('node:test')
const { Sandbox, Template } = require('e2b')
const { assert, fetchPort, lasting, once, output, patient, requestPort, until } = require('./common')

const direct = { apiUrl: process.env.FAR_URL, sandboxUrl: process.env.FAR_URL }
const farPid = Number(process.env.FAR_PID)
const hasty = { ...patient, retries: 0 }
const lost = /replica 1 cannot be reached/
let near, far

async function pages(paginator) {
  const all = []
  while (paginator.hasNext) all.push((await paginator.nextItems()).map((item) => item.sandboxId ?? item.snapshotId))
  return all
}

async function post(path, body, headers) {
  const response = await fetch(process.env.E2B_API_URL + path, {
    method: 'POST',
    headers: { 'X-API-Key': process.env.E2B_API_KEY, 'Content-Type': 'application/json', ...headers },
    body: JSON.stringify(body),
  })
  return { status: response.status, ...(await response.json()) }
}

test('a full replica passes a create on, and a list covers both', async () => {
  const create = () => post('/v2/sandboxes', { templateID: 'base', timeout: 1800 })
  const ids = [(await create()).sandboxID, (await create()).sandboxID]
  assert.deepEqual(ids.map((id) => id.slice(24)), ['0', '1'])
  assert.equal((await create()).status, 429)
  ;[near, far] = await Promise.all(ids.map((id) => Sandbox.connect(id, lasting)))

  assert.deepEqual(await pages(Sandbox.list({ limit: 1 })), [[ids[1]], [ids[0]]])
  assert.deepEqual(await pages(Sandbox.list(direct)), [[ids[1], ids[0]]])
  assert.equal(await output(await Sandbox.connect(ids[0], { ...patient, ...direct }), 'echo $E2B_SANDBOX_ID'), ids[0])
})

test('streams, large files and signed URLs pass through', async () => {
  const cat = await far.commands.run('cat', { background: true, stdin: true })
  await far.commands.sendStdin(cat.pid, 'echoed')
  await until(() => cat.stdout === 'echoed')
  await cat.kill()

  const piece = randomBytes(1 << 20)
  await far.files.write('/large', new Blob(Array(32).fill(piece)))
  const digest = (pieces) => pieces.reduce((hash, each) => hash.update(each), createHash('md5')).digest('hex')
  const response = await fetch(await far.downloadUrl('/large'))
  assert.equal(digest(await Array.fromAsync(response.body)), digest(Array(32).fill(piece)))
  assert.equal((await fetch((await far.downloadUrl('/large')).replace('large', 'other'))).status, 401)
  await far.files.remove('/large')
})

test('ports and upgrades pass through', async () => {
  await far.files.write([
    { path: 'site/index.html', data: 'hello' },
    { path: 'socket', data: '#!/bin/sh\nwhile read -r line && [ ${#line} -gt 1 ]; do :; done\nprintf "HTTP/1.1 101 OK\\r\\nUpgrade: websocket\\r\\n\\r\\nhi "; exec head -c 4' },
  ])
  await far.commands.run('chmod +x socket; httpd -p 8000 -h site; nc -l -p 8001 -e ./socket &>/dev/null & until netstat -ltn | grep -q :8001; do sleep 0.1; done')
  assert.equal((await fetchPort(far, 8000)).text, 'hello')
  const request = requestPort(far, 8001, { headers: { Connection: 'Upgrade', Upgrade: 'websocket' } })
  const [, socket, early] = await once(request.end(), 'upgrade')
  socket.write('ping')
  assert.equal(Buffer.concat([early, ...(await socket.toArray())]).toString(), 'hi ping')
})

test('a name passes to the newer snapshot, whichever replica has it', async () => {
  const take = async (sandbox, name) => (await sandbox.createSnapshot({ ...patient, name, memory: false })).snapshotId
  const taken = [await take(near, 'a:old'), await take(far, 'a:moved'), await take(near, 'a:moved'), await take(far, 'a:new')]
  assert.deepEqual((await pages(Sandbox.listSnapshots({ limit: 2 }))).flat(), ['a:new', 'a:moved', 'a:old'])
  assert.deepEqual(await pages(far.listSnapshots()), [[taken[3]]])
  await Template.assignTags('a:new', 'old')
  assert.deepEqual(await pages(near.listSnapshots()), [['a:moved']])
  assert.deepEqual((await Template.getTags('a')).map(({ tag }) => tag), ['moved', 'new', 'old'])
  assert(await Sandbox.deleteSnapshot('a'))
  assert(!(await Template.exists('a', direct)))
})

test("a snapshot's id names its replica, and a repeated create makes one sandbox", async () => {
  const { snapshotId } = await far.createSnapshot({ memory: false })
  assert.match(snapshotId, /^i[a-z2-7]{23}1:default$/)
  assert.deepEqual(await pages(Sandbox.listSnapshots()), [[snapshotId]])
  await far.kill()
  const options = { ...lasting, idempotencyKey: 'once' }
  far = await Sandbox.create(snapshotId, options)
  assert.equal((await Sandbox.create(snapshotId, { ...options, ...direct })).sandboxId, far.sandboxId)
  assert.equal(await far.files.read('site/index.html'), 'hello')
  assert(await Sandbox.deleteSnapshot(snapshotId))
})

// replicas-built.js sees what has come of it.
test('a build is started through the replica that is about to be lost', async () => {
  fs.writeFileSync('copied', randomBytes(1_200_000))
  const template = Template({ fileContextPath: process.cwd() }).fromTemplate('base').copy('copied', '/copied')
  const options = { ...patient, ...direct, apiKey: process.env.BUILDER_KEY, cpuCount: 1, memoryMB: 192 }
  const info = await Template.buildInBackground(template, 'app', options)
  assert.match(info.buildId, /000$/)
  fs.writeFileSync('build.json', JSON.stringify(info))
})

test('a replica that hangs, or has gone, is not taken for an empty one', async () => {
  const unavailable = () =>
    Promise.all(
      [Sandbox.list(hasty).nextItems(), Sandbox.getInfo(far.sandboxId, hasty), Sandbox.kill(far.sandboxId, hasty), far.isRunning(), far.commands.run('true')].map(
        (attempt) => assert.rejects(attempt, lost),
      ),
    )
  const sleeper = await far.commands.run('sleep 1000', { background: true, timeoutMs: 0 })
  const broken = assert.rejects(sleeper.wait(), { name: 'SandboxError' }) // and no SandboxNotRunningError
  process.kill(farPid, 'SIGSTOP')
  await unavailable()
  process.kill(farPid, 'SIGKILL')
  await broken
  await unavailable()
  assert.equal(await output(near, 'echo alive'), 'alive')
})
