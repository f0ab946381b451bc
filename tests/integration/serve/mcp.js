// The tools on stdio and over HTTP, beside each other on one data folder.
const { after, before, test } = require('node:test')
const { execFileSync } = require('node:child_process')
const fs = require('node:fs')
const { createServer } = require('node:http')
const { assert, until } = require('./common')
const { endpoint, field, overHttp, overStdio, statelessOverHttp, statelessOverStdio } = require('./mcp-client')

const FLAGS = ['--no-templates', '--audit', 'audit.log']
const bearer = { Authorization: `Bearer ${process.env.E2B_API_KEY}` }

const create = async (mcp) => field(await mcp.works('create_sandbox', { template: 'base' }), 'sandbox_id')
const isStored = (id) => fs.existsSync(`/var/lib/bulkhead/sandboxes/${id}`)
const curl = (url) => execFileSync('curl', ['-sS', url], { encoding: 'utf8' })

// A sandbox of each transport's. Its calls get its id.
async function open(mcp) {
  const id = await create(mcp)
  const inside = (method) => (name, args, options) => mcp[method](name, { sandbox_id: id, ...args }, options)
  return { mcp, id, call: inside('call'), works: inside('works'), fails: inside('fails') }
}

const boxes = {}
before(async () => {
  boxes.stdio = await open(await overStdio(FLAGS))
  boxes.http = await open(await overHttp(bearer))
})
after(() => Promise.all(Object.values(boxes).map((box) => box.mcp.client.close())))

for (const transport of ['stdio', 'http']) {
  test(`${transport}: commands give their status, and bounded output`, async () => {
    const { works, fails } = boxes[transport]
    const failed = await fails('run_command', { command: 'pwd; echo é >&2; exit 3', cwd: '/etc' })
    assert.equal(failed, 'exit_code: 3\nstdout:\n/etc\nstderr:\né\n')
    const long = await works('run_command', { command: 'seq 30000; printf "\\377"' })
    assert.match(long, /^exit_code: 0\nstdout:\n1\n[^]*\[cut: \d+ of 168895 bytes[^]*30000\n\ufffd\n\[1 bytes that are not/)
    assert(long.length < 25_000)
    assert.match(await fails('run_code', { code: '1' }), /no interpreter runs in this sandbox/)
  })

  test(`${transport}: a call runs beside others, and its cancellation ends its command`, async () => {
    const { call, works } = boxes[transport]
    const abort = new AbortController()
    const slow = call('run_command', { command: 'sleep 987; :', timeout_seconds: 900 }, { signal: abort.signal })
    const sleeps = async () => (await works('run_command', { command: 'pidof sleep; :' })).includes('stdout')
    await until(sleeps)
    abort.abort()
    await assert.rejects(slow)
    await until(async () => !(await sleeps()))
  })

  test(`${transport}: a port's URL leads to a server in the sandbox`, async () => {
    const { works } = boxes[transport]
    assert.match(await works('get_port_url', { port: 8000 }), /Nothing listens/)
    await works('write_file', { path: '/www/index.html', content: `${transport} é` })
    await works('start_command', { command: 'httpd -f -p 127.0.0.1:8000 -h /www' })
    await until(async () => !/Nothing listens/.test(await works('get_port_url', { port: 8000 })))
    assert.equal(curl(field(await works('get_port_url', { port: 8000 }), 'url')), `${transport} é`)
  })
}

test('files keep every byte, and a long one is read in pieces', async () => {
  const { call, works, fails } = boxes.stdio
  const bytes = require('node:crypto').randomBytes(70_000).fill(0, 0, 1)
  await works('write_file', { path: 'a b/data', content: bytes.toString('base64'), encoding: 'base64' })
  const pieces = []
  for (let offset = '0'; offset; ) {
    const { content } = await call('read_file', { path: '~/a b/data', offset: Number(offset) })
    pieces.push(content[1].text)
    offset = content[0].text.match(/Read on with offset (\d+)/)?.[1]
  }
  assert.deepEqual(Buffer.from(pieces.join(''), 'base64'), bytes)
  assert.equal(await works('list_files', { depth: 2 }), 'folder /root/a b\nfile 70000 /root/a b/data\n')
  assert.match(await fails('read_file', { path: '/none' }), /does not exist/)
  await assert.rejects(call('write_file', { path: 'a', content: 'x'.repeat(17 << 20) }), /at most 16 MiB/)
})

test('a job keeps its output between polls, goes into a fork, and can be stopped', async () => {
  const { mcp, works, fails } = boxes.stdio
  const command = 'mkfifo /go; echo one $#; (read line </go; seq 30000 >&2) & exit 4'
  const job_id = field(await works('start_command', { command }), 'job_id')
  const running = 'state: running\nnext_offset: 6\noutput:\none 0\n'
  await until(async () => (await works('poll_command', { job_id, wait_seconds: 0 })) === running)

  const sandbox_id = field(await works('fork_sandbox'), 'sandbox_id')
  await mcp.works('run_command', { sandbox_id, command: 'echo >/go' })
  const ended = await mcp.works('poll_command', { sandbox_id, job_id, offset: 6, wait_seconds: 50 })
  assert.match(ended, /^state: exited\nexit_code: 4\nnext_offset: 168900\noutput:\n1\n[^]*\[cut: 144318 of[^]*\n30000\n$/)
  await mcp.works('kill_sandbox', { sandbox_id })
  assert(!isStored(sandbox_id))

  assert.equal(await works('poll_command', { job_id, offset: 6, stop: true }), 'state: killed\nnext_offset: 6\n')
  assert.match(await fails('poll_command', { job_id: 'abc' }), /has no job/)
  assert.match(await fails('run_command', { command: 'sleep 900', timeout_seconds: 1 }), /killed at its timeout/)
})

test('a sandbox reaches only what the flags allow, and the audit log has the calls', async (t) => {
  const site = createServer((request, response) => response.end('reached')).listen(8080, '10.9.0.1')
  t.after(() => site.close())
  const allowed = await open(await overStdio([...FLAGS, '--allow', '10.9.0.1:8080']))
  t.after(() => allowed.mcp.client.close())
  const command = 'wget -qO- 10.9.0.1:8080'
  assert.equal(await allowed.works('run_command', { command }), 'exit_code: 0\nstdout:\nreached\n')

  const { id, fails } = boxes.stdio
  await fails('run_command', { command })
  await fails('run_command', { command: 'nslookup closed.test' })
  const events = fs.readFileSync('audit.log', 'utf8').trim().split('\n').map(JSON.parse)
  assert(events.some((event) => event.event === 'lookup_refused' && event.sandbox === id))
  assert(events.some((event) => event.args?.[0] === 'nslookup closed.test' && event.sandbox === id))
  for (const box of Object.values(boxes))
    assert(events.some((event) => event.action === 'mcp get_port_url' && event.sandbox === box.id))
})

test('HTTP needs the key, and refuses a foreign origin', async () => {
  const post = (headers) => fetch(endpoint, { method: 'POST', headers, body: '{}' })
  assert.equal((await post({})).status, 401)
  assert.equal((await post({ ...bearer, Origin: 'https://foreign.test' })).status, 403)
  assert.equal((await fetch(endpoint, { headers: bearer })).status, 405)
})

test('the stateless revision has the same tools, and each server shows only its own sandboxes', async (t) => {
  const http = await statelessOverHttp({ 'X-API-Key': process.env.E2B_API_KEY })
  t.after(() => http.client.close())
  const stdio = await statelessOverStdio(FLAGS)
  t.after(() => stdio.client.close())
  const names = async (mcp) => (await mcp.client.listTools()).tools.map((tool) => tool.name)
  assert.equal((await names(boxes.stdio.mcp)).length, 12)
  for (const mcp of [http, stdio]) {
    assert.deepEqual(await names(mcp), await names(boxes.stdio.mcp))
    assert.match(await mcp.fails('kill_sandbox', { sandbox_id: boxes.stdio.id }), /there is no sandbox/)
  }
  assert.deepEqual((await http.works('list_sandboxes')).match(/i[a-z0-9]{23,}/g), [boxes.http.id])
  assert.equal(await stdio.works('list_sandboxes'), 'There are no sandboxes.\n')
})

test('sandboxes end with their server, at the end of its input, a signal or a kill', async (t) => {
  const ends = { input: (mcp) => mcp.transport._process.stdin.end(), SIGINT: null, SIGKILL: null }
  for (const [how, end] of Object.entries(ends)) {
    const mcp = await overStdio(FLAGS)
    t.after(() => mcp.client.close())
    const id = await create(mcp)
    const closed = new Promise((resolve) => (mcp.client.onclose = resolve))
    end ? end(mcp) : process.kill(mcp.transport.pid, how)
    await closed
    if (how === 'SIGKILL') await until(() => !isStored(id))
    assert(!isStored(id), how)
  }
  for (const box of Object.values(boxes)) await box.works('run_command', { command: ':' })
  await boxes.http.works('kill_sandbox')
})
