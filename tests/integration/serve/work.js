// Commands, files and ports in one sandbox, with the newest SDK and with an old one.
const { createHash, randomBytes } = require('node:crypto')
const { after, before, describe, test } = require('node:test')
const { assert, fetchPort, lasting, once, output, requestPort, until } = require('./common')

let first

before(async () => {
  first = await require('e2b').Sandbox.create({ ...lasting, envs: { OF_SANDBOX: 'a "b"\n' } })
  assert.equal(await output(first, 'id -un'), 'root')
  await first.commands.run('echo user:x:1000:1000::/home/user:/bin/sh >>/etc/passwd; echo user:x:1000: >>/etc/group; mkdir -p /home/user; chown user /home/user')
})

after(async () => {
  const old = await require('e2b-old').Sandbox.connect(first.sandboxId, lasting)
  const sleepers = await Promise.all([first, old].map((box) => box.commands.run('sleep 1000', { background: true })))
  assert(await first.kill())
  for (const sleeper of sleepers) await assert.rejects(sleeper.wait(), /sandbox was killed or reached its end of life/)
})

for (const name of ['e2b', 'e2b-old']) {
  const sdk = require(name)

  describe(name, () => {
    let box

    before(async () => (box = await sdk.Sandbox.connect(first.sandboxId, lasting)))

    test('a command has its user, folder and variables, and its status', async () => {
      const script = 'echo "$USER $PWD $OF_SANDBOX$OWN $E2B_SANDBOX_ID"; echo é >&2; exit 3'
      await assert.rejects(box.commands.run(script, { envs: { OWN: 'c' } }), (error) => {
        assert(error instanceof sdk.CommandExitError)
        assert.deepEqual(
          [error.exitCode, error.stdout, error.stderr, error.error],
          [3, `user /home/user a "b"\nc ${box.sandboxId}\n`, 'é\n', 'exit status 3'],
        )
        return true
      })
      assert.equal(await output(box, 'id -u; pwd', { user: 'root', cwd: '/tmp' }), '0\n/tmp')
      await assert.rejects(box.commands.run('true', { user: 'stranger' }), sdk.AuthenticationError)
      await assert.rejects(box.commands.run('true', { cwd: '/missing' }), sdk.InvalidArgumentError)
      await assert.rejects(box.commands.run('sleep 1000', { timeoutMs: 1500 }), sdk.TimeoutError)
    })

    test('a command outlives its connection, and takes input and signals', async () => {
      const cat = await box.commands.run('cat', { background: true, stdin: true })
      await cat.disconnect()
      assert((await box.commands.list()).some(({ pid, args }) => pid === cat.pid && args.includes('cat')))
      const again = await box.commands.connect(cat.pid)
      await box.commands.sendStdin(cat.pid, 'one ')
      if (name === 'e2b') {
        const input = box.commands.streamInput(cat.pid)
        await input.send('two ')
        await until(() => again.stdout === 'one two ')
        await input.close()
      }
      await box.commands.closeStdin(cat.pid)
      assert.match((await again.wait()).stdout, /^one (two )?$/)

      const sleeper = await box.commands.run('sleep 1000', { background: true })
      assert(await sleeper.kill())
      await assert.rejects(sleeper.wait(), { exitCode: -1, error: 'signal: killed' })
      assert.equal(await box.commands.kill(sleeper.pid), false)
    })

    test('a terminal has a size that can change', async () => {
      let screen = ''
      const shell = await box.pty.create({ cols: 80, rows: 24, onData: (data) => void (screen += Buffer.from(data)) })
      await box.pty.resize(shell.pid, { cols: 101, rows: 37 })
      await box.pty.sendInput(shell.pid, Buffer.from('stty size; exit 5\n'))
      await assert.rejects(shell.wait(), { exitCode: 5 })
      assert.match(screen, /37 101/)
    })

    test('files are written, listed, moved and removed', async () => {
      const bytes = randomBytes(300_000)
      const odd = `${name}/a "b" é%41.txt`
      await box.files.write([{ path: odd, data: 'odd' }, { path: `${name}/deep/empty`, data: '' }])
      await box.files.write(`${name}/plain`, new Blob([bytes]), { metadata: { Colour: 'red' } })
      await box.files.write(`${name}/zipped`, new Blob([bytes]), { gzip: true })
      for (const file of ['plain', 'zipped'])
        assert(bytes.equals(await box.files.read(`${name}/${file}`, { format: 'bytes' })))
      assert.equal(await box.files.read(`~/${odd}`), 'odd')
      assert.equal(await box.files.read(`${name}/deep/empty`), '')
      assert.match(await box.files.read('/proc/version'), /^Linux/)

      const info = await box.files.getInfo(`${name}/plain`)
      assert.deepEqual(
        [info.path, info.type, info.size, info.mode, info.permissions, info.owner, info.metadata],
        [`/home/user/${name}/plain`, 'file', bytes.length, 0o644, '-rw-r--r--', 'user', { colour: 'red' }],
      )
      await box.files.rename(`${name}/zipped`, `${name}/new/moved`)
      const listed = await box.files.list(name, { depth: 2 })
      assert.deepEqual(listed.map((entry) => entry.name), ['a "b" é%41.txt', 'deep', 'empty', 'new', 'moved', 'plain'])
      assert.equal(await box.files.makeDir(`${name}/new`), false)
      await assert.rejects(box.files.read(name), sdk.InvalidArgumentError)
      await box.files.remove(name)
      assert.equal(await box.files.exists(name), false)
      await assert.rejects(box.files.read(odd), sdk.FileNotFoundError)
    })

    test('a watch reports changes at any depth', async () => {
      const events = []
      await box.files.makeDir(`/tmp/${name}/sub`)
      const watch = await box.files.watchDir(`/tmp/${name}`, (event) => events.push(`${event.type} ${event.name}`), { recursive: true })
      await box.commands.run(`cd /tmp/${name}/sub; echo a >f; rm f`)
      await until(() => events.length === 3)
      assert.deepEqual(events, ['create sub/f', 'write sub/f', 'remove sub/f'])
      await watch.stop()
    })
  })
}

test('a signed URL is good for one file, one operation and its time', async () => {
  const form = new FormData()
  form.append('file', new Blob(['signed']))
  const upload = await first.uploadUrl('a+b c', { useSignatureExpiration: 1000 })
  const download = await first.downloadUrl('a+b c')
  assert.equal((await fetch(upload, { method: 'POST', body: form })).status, 200)
  assert.equal(await (await fetch(download)).text(), 'signed')
  for (const wrong of [upload, download.replace('path=a', 'path=b'), `${download}&username=root`])
    assert.equal((await fetch(wrong)).status, 401)
  const expired = new URL(await first.downloadUrl('a+b c', { useSignatureExpiration: -10 }))
  for (const late of [await (await fetch(expired)).text(), (await fetchPort(first, 49983, { path: `/files${expired.search}` })).text])
    assert.deepEqual(JSON.parse(late), { code: 401, message: 'signature is already expired' })
  assert.equal((await fetchPort(first, 49983, { path: '/files?path=/etc/passwd' })).status, 401)
})

test('a download has ranges and a version, unless the kernel makes the file up', async () => {
  const get = async (path, headers) => {
    const response = await fetch(await first.downloadUrl(path), { headers })
    return [response.status, await response.text(), response.headers.get('Content-Range'), response.headers.get('ETag')]
  }
  await first.files.write('digits.txt', '0123456789')
  const [, , , tag] = await get('digits.txt')
  assert.deepEqual(await get('digits.txt', { Range: 'bytes=2-4' }), [206, '234', 'bytes 2-4/10', tag])
  assert.deepEqual(await get('digits.txt', { Range: 'bytes=-3' }), [206, '789', 'bytes 7-9/10', tag])
  assert.deepEqual(await get('digits.txt', { Range: 'bytes=11-' }), [416, '', 'bytes */10', tag])
  assert.deepEqual(await get('digits.txt', { 'If-None-Match': tag }), [304, '', null, tag])
  assert.deepEqual(await get('/proc/sys/kernel/ostype', { Range: 'bytes=1-2' }), [200, 'Linux\n', null, null])
  assert.deepEqual(await get('/sys/class/net/lo/mtu'), [200, '65536\n', null, null])
})

test("a watcher is polled as Python's SDK does it", async () => {
  const call = async (method, request) => {
    const headers = { 'X-Access-Token': first.envdAccessToken, 'Content-Type': 'application/json' }
    const { text } = await fetchPort(first, 49983, { method: 'POST', path: `/filesystem.Filesystem/${method}`, headers, body: [JSON.stringify(request)] })
    return JSON.parse(text)
  }
  await first.files.makeDir('polled')
  const watcher = await call('CreateWatcher', { path: 'polled', recursive: true })
  const events = async () => (await call('GetWatcherEvents', watcher)).events.map(({ type, name }) => `${type.slice(11)} ${name}`)
  await first.files.write('polled/f', 'new')
  assert.deepEqual(await events(), ['CREATE f', 'CHMOD f', 'WRITE f'])
  await first.files.write('polled/f', 'again')
  assert.equal((await events())[0], 'WRITE f')
  assert.deepEqual(await events(), [])
  await call('RemoveWatcher', watcher)
  assert.equal((await call('GetWatcherEvents', watcher)).code, 'not_found')
})

test('a stream of input reports a missing process, and its timeout', async () => {
  const { NotFoundError, TimeoutError } = require('e2b')
  await assert.rejects(first.commands.streamInput(999_999).close(), NotFoundError)
  const cat = await first.commands.run('cat', { background: true, stdin: true })
  const input = first.commands.streamInput(cat.pid, { timeoutMs: 200 })
  await until(() => input.send('x').then(() => false, () => true))
  await assert.rejects(input.close(), TimeoutError)
  assert(await cat.kill())
})

test('a large upload arrives whole, and a full disk is reported', async () => {
  const piece = randomBytes(1 << 20)
  const pieces = Array(24).fill(piece)
  const sum = pieces.reduce((hash, each) => hash.update(each), createHash('md5')).digest('hex')
  await first.files.write('/large', ReadableStream.from(pieces), { requestTimeoutMs: 0 })
  assert.equal(await output(first, 'md5sum </large', { timeoutMs: 0 }), `${sum}  -`)
  await first.commands.run('rm /large; mkdir /small; mount -t tmpfs -o size=64k small /small', { user: 'root' })
  await assert.rejects(first.files.write('/small/file', new Blob([piece])), require('e2b').NotEnoughSpaceError)
})

test("a tenant's port takes requests and upgrades", async () => {
  await first.files.write([
    { path: 'site/index.html', data: 'hello' },
    { path: 'site/cgi-bin/echo', data: '#!/bin/sh\nprintf "X-Host: $HTTP_HOST\\r\\n\\r\\n%s " "$QUERY_STRING"; cat' },
    { path: 'socket', data: '#!/bin/sh\nwhile read -r line && [ ${#line} -gt 1 ]; do :; done\nprintf "HTTP/1.1 101 OK\\r\\nUpgrade: websocket\\r\\n\\r\\nhi "; exec head -c 4' },
  ])
  await first.commands.run('chmod +x socket site/cgi-bin/echo; httpd -p 8000 -h site; httpd -p 49999 -h site')
  await first.commands.run('while :; do nc -l -p 8001 -e ./socket; done', { background: true, timeoutMs: 0 }).then((job) => job.disconnect())

  assert.equal((await fetchPort(first, 8000)).text, 'hello')
  const echoed = await fetchPort(first, 8000, { method: 'POST', path: '/cgi-bin/echo?a=%2F', headers: { 'Content-Length': 4 }, body: ['bo', 'dy'] })
  assert.deepEqual([echoed.text, echoed.headers['x-host']], ['a=%2F body', first.getHost(8000)])
  const closed = await fetchPort(first, 8002)
  assert.deepEqual([closed.status, JSON.parse(closed.text).message], [502, 'The sandbox is running but port is not open'])
  assert.equal((await fetchPort(first, 49999)).status, 403)
  assert.equal((await fetchPort(first, 49999, { headers: { 'E2B-Traffic-Access-Token': first.trafficAccessToken } })).text, 'hello')

  await until(async () => (await output(first, 'netstat -ltn')).includes(':8001'))
  const request = requestPort(first, 8001, { headers: { Connection: 'Upgrade', Upgrade: 'websocket' } })
  const [, socket, early] = await once(request.end(), 'upgrade')
  socket.write('ping')
  assert.equal(Buffer.concat([early, ...(await socket.toArray())]).toString(), 'hi ping')
})

test('envd comes back after root has killed it, and metrics follow the guest', async () => {
  await assert.rejects(first.commands.run('kill -9 $PPID; sleep 1000', { user: 'root' }))
  assert.equal(await output(first, 'echo back'), 'back')
  const [metric] = await first.getMetrics()
  assert.deepEqual([metric.cpuCount, metric.memTotal], [1, 256 << 20])
  assert(metric.memUsed > 0 && metric.diskUsed > 0 && metric.diskUsed < metric.diskTotal && metric.cpuUsedPct > 0)
})
