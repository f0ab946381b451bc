// network.rules. The server allows api.test, *.wild.test and operators.test, and has a secret for the last.
const { readdirSync, readFileSync } = require('node:fs')
const { test } = require('node:test')
const { Sandbox } = require('@e2b/code-interpreter')
const { assert, fetchPort, lasting, patient, until } = require('./common')
const { rule, seen } = require('./site')

// Has client.py ask a host. Returns the key that arrived there, or else the client's error.
async function keyAt(sandbox, host) {
  const { text } = await fetchPort(sandbox, 8000, { path: `/${host}` })
  return text === '200' ? seen.at(-1).key : text
}

function fromTheStart() {
  let box

  test('rules reach a program that runs, and its open connections', async () => {
    box = await Sandbox.create('python', { ...lasting, network: { httpsPorts: [8443, 8444] } })
    await box.files.write('/client.py', readFileSync(`${__dirname}/client.py`, 'utf8'), patient)
    await box.commands.run('python3 -IS /client.py', { background: true, timeoutMs: 0 })
    await until(async () => (await keyAt(box, 'api.test')) === 'guests')

    await box.updateNetwork({ rules: { 'API.test': rule('hush-1') } })
    assert.equal(await keyAt(box, 'api.test'), 'hush-1')
    const rules = { 'api.test': rule('hush-2'), '*.test': rule('hush-wide') }
    await box.updateNetwork({ rules })
    assert.equal(await keyAt(box, 'api.test'), 'hush-2')
    assert.equal(seen.at(-1).port, seen.at(-2).port)
    assert.equal(await keyAt(box, 'a.wild.test'), 'hush-wide')
    assert.deepEqual((await box.getInfo()).network.rules, rules)
  })

  test('the ports that httpsPorts named at the start are reached over TLS', async () => {
    await box.files.write('/own.pem', readFileSync('site.key', 'utf8') + readFileSync('site.crt', 'utf8'))
    await box.files.write('/secure.py', readFileSync(`${__dirname}/secure.py`, 'utf8'))
    await box.commands.run('python3 -IS /secure.py', { background: true, timeoutMs: 0 })
    await until(async () => (await fetchPort(box, 8443)).text === 'TLSv1.3')
    const plain = await fetchPort(box, 8444)
    assert.equal(plain.status, 502)
    assert.match(plain.text, /port 8444 is in httpsPorts, but TLS has failed/)
    assert.deepEqual((await box.getInfo()).network.httpsPorts, [8443, 8444])
  })

  test("a rule allows no host, replaces no secret of the server's, and is its key's alone", async () => {
    assert.equal(await keyAt(box, 'closed.test'), 'gaierror')
    assert.equal(await keyAt(box, 'operators.test'), 'operators-own')
    await assert.rejects(box.updateNetwork({ rules: { 'operators.test': rule('hush-3') } }), /own policy sets X-Key/)
    await assert.rejects(box.updateNetwork({ rules: { 'api.test': rule('hush-3\r\nA: b') } }), /line break/)
    await assert.rejects(Sandbox.create({ network: { rules: { 'api.test': rule('${e2b.secrets.a}') } } }), /stored secrets/)
    await assert.rejects(Sandbox.updateNetwork(box.sandboxId, {}, { apiKey: process.env.OTHER_KEY }), /not found/)
    assert.equal(await keyAt(box, 'api.test'), 'hush-2')
  })

  test("a fork has the rules, and a snapshot's copy has only its own", async () => {
    const [child] = await box.fork(lasting)
    assert.equal(await keyAt(child, 'api.test'), 'hush-2')
    await child.updateNetwork({})
    assert.equal(await keyAt(child, 'api.test'), 'guests')
    await child.kill()

    const { snapshotId } = await box.createSnapshot(patient)
    const copy = await Sandbox.create(snapshotId, { ...lasting, network: { rules: { '*.wild.test': rule('hush-copy') } } })
    assert.equal(await keyAt(copy, 'api.test'), 'guests')
    assert.equal(await keyAt(copy, 'a.wild.test'), 'hush-copy')
    await copy.kill()
    await box.pause(patient)
  })
}

function afterARestart() {
  let box

  test('a paused sandbox has its rules under the next server', async () => {
    const [{ sandboxId }] = await Sandbox.list().nextItems()
    box = await Sandbox.connect(sandboxId, lasting)
    assert.equal(await keyAt(box, 'api.test'), 'hush-2')
  })

  test('an interpreter that is not running is started, and its port needs a token', async () => {
    const folder = `${__dirname}/../../../cmd/bulkhead-serve/templates/interpreter`
    const names = readdirSync(folder).filter((name) => name.includes('.'))
    await box.files.write(names.map((name) => ({ path: `/opt/interpreter/${name}`, data: readFileSync(`${folder}/${name}`, 'utf8') })))
    assert.equal((await fetchPort(box, 49999, { path: '/contexts' })).status, 403)
    await assert.rejects(box.runCode('1', { ...lasting, language: 'r' }), /does not support the language r/)
    assert.deepEqual((await box.listCodeContexts()).map(({ language }) => language), ['python', 'javascript'])
  })
}

process.argv[2] === 'resume' ? afterARestart() : fromTheStart()
