// Template builds, from the image "busybox". "build" leaves one running, and "restarted" follows a kill.
const fs = require('node:fs')
const { randomBytes } = require('node:crypto')
const { test } = require('node:test')
const { Sandbox, Template, waitForFile } = require('e2b')
const old = require('e2b-old')
const { assert, lasting, output, patient, until } = require('./common')

const small = { ...patient, cpuCount: 1, memoryMB: 192 }
const stranger = { apiKey: 'e2b_0b' }
const context = { fileContextPath: `${process.cwd()}/context` }
const tagsOf = async (name) => (await Template.getTags(name)).map(({ tag }) => tag).sort()

async function failureOf(template) {
  const info = await Template.buildInBackground(template, 'failed', small)
  await until(async () => (await Template.getBuildStatus(info)).status === 'error')
  return (await Template.getBuildStatus(info)).reason
}

function makeContext() {
  fs.mkdirSync('context/src/sub', { recursive: true })
  fs.writeFileSync('context/src/sub/large', randomBytes(1_200_000))
  fs.writeFileSync('context/src/.hidden', 'hidden')
  fs.symlinkSync('nowhere', 'context/src/link')
  fs.writeFileSync('context/run it.sh', 'echo "$GREETING" >started; exec sleep 100000')
}

function build() {
  test('every kind of step, and a start command that runs in each sandbox', async () => {
    makeContext()
    const template = Template(context)
      .fromImage('docker.io/library/busybox:latest')
      .setEnvs({ SECRET: 'hush' })
      .setEnvs({ GREETING: '"$SECRET" `id` $(id)', PATH: '/app/bin:$PATH' })
      .runCmd('echo built by $USER in $PWD; sleep 99999 >/dev/null 2>&1 &')
      .setUser('worker')
      .setWorkdir('/app')
      .copy('src/*', '.')
      .copy('run it.sh', 'bin/', { mode: 0o750, user: 'root:worker', gzip: false })
      .setStartCmd('"run it.sh"', waitForFile('started'))
    const log = []
    const onBuildLogs = ({ message }) => log.push(message)
    const info = await Template.build(template, 'app', { ...small, tags: ['default', 'v1'], onBuildLogs })
    assert.equal(log.filter((line) => line === 'built by user in /home/user').length, 1, log.join('\n'))
    assert(!log.join().includes('hush'))

    const sandbox = await Sandbox.create(info.templateId, lasting)
    assert.equal((await sandbox.getInfo()).memoryMB, 192)
    const shown = await output(
      sandbox,
      `echo $USER $PWD "[$SECRET]"; cat started; stat -c '%n %U %a' . .hidden link bin/*; wc -c <sub/large; ps -o args | grep ^sleep`,
    )
    assert.deepEqual(shown.split('\n'), [
      'worker /app []',
      '"hush" `id` $(id)',
      '. worker 755',
      '.hidden worker 644',
      'link worker 777',
      'bin/run it.sh root 750',
      '1200000',
      'sleep 100000',
    ])
    await sandbox.kill()
  })

  test("a template and its tags are one key's", async () => {
    const { buildId } = await Template.assignTags('app:v1', ['stable', 'app:old'])
    await Template.removeTags('app', 'old')
    assert.deepEqual(await tagsOf('app'), ['default', 'stable', 'v1'])
    assert.equal((await Template.getBuildStatus({ templateId: 'app', buildId })).status, 'ready')
    await assert.rejects(Template.assignTags('app:v1', 'app:'), /not a tag/)
    assert(await Template.exists('app'))
    assert(!(await Template.exists('app', stranger)))
    await assert.rejects(Template.getBuildStatus({ templateId: 'app', buildId }, stranger), /not found/)
    await assert.rejects(Template.assignTags('app:v1', 'mine', stranger), /no template/)
    await assert.rejects(Template.build(Template().fromTemplate('app'), 'mine', { ...small, ...stranger }), /not found/)
    assert.deepEqual(await Sandbox.listSnapshots().nextItems(), [])
  })

  test('what cannot be built is refused by name', async () => {
    await assert.rejects(Template.build(Template().fromImage('busybox'), 'large', { memoryMB: 512, cpuCount: 1 }), /--memory/)
    const reason = await failureOf(Template().fromImage('docker-archive:image.tar'))
    assert.deepEqual([reason.step, /not the name of an image/.test(reason.message)], ['base', true])
    const amazon = { accessKeyId: 'a', secretAccessKey: 'b', region: 'c' }
    assert.match((await failureOf(Template().fromAWSRegistry('busybox', amazon))).message, /fromAWSRegistry/)
    assert(!(await Template.exists('failed')))
  })

  test('the older SDK builds on a template, in the background', async () => {
    const template = old.Template(context).fromTemplate('app:stable').copy('src/.hidden', 'copy')
    const info = await old.Template.buildInBackground(template.runCmd('echo $SECRET $PWD $(cat copy); sleep 99999'), 'cut', small)
    await until(async () => {
      const { status, logs, reason } = await old.Template.getBuildStatus(info)
      assert.equal(status, 'building', reason?.message)
      return logs.includes('hush /app hidden')
    })
    assert.deepEqual(await Sandbox.list().nextItems(), [])
    fs.writeFileSync('cut.json', JSON.stringify(info))
  })
}

function restarted() {
  test('a build that was cut off has failed, and left no template', async () => {
    const { status, reason } = await Template.getBuildStatus(JSON.parse(fs.readFileSync('cut.json')))
    assert.deepEqual([status, /server has stopped/.test(reason.message)], ['error', true])
    assert(!(await Template.exists('cut')))
  })

  test('a failure names its step, and leaves the tags as they were', async () => {
    const before = await Template.getTags('app')
    const template = Template().fromTemplate('app').setEnvs({ A: 'b' }).runCmd('whoami', { user: 'root123' })
    const info = await Template.buildInBackground(template, 'app', small)
    await until(async () => (await Template.getBuildStatus(info)).status === 'error')
    const { reason } = await Template.getBuildStatus(info)
    assert.equal(reason.step, '2')
    assert.match(reason.message, /^failed to run command 'whoami': command failed: unauthenticated: invalid username: 'root123'/)
    assert.deepEqual(await Template.getTags('app'), before)
  })

  test('deleting a template takes all of its tags', async () => {
    assert(!(await Sandbox.deleteSnapshot('app', stranger)))
    assert(await Sandbox.deleteSnapshot('app'))
    assert(!(await Template.exists('app')))
  })
}

function fetched() {
  const login = { username: 'user', password: 'secret' }

  test('an image that is fetched becomes a template, and a registry that is not allowed is named', async () => {
    await Template.build(Template().fromImage(`${process.env.REGISTRY}/private:1`, login).runCmd('echo built >/tmp/note'), 'own', small)
    const sandbox = await Sandbox.create('own', lasting)
    assert.equal(await sandbox.files.read('/tmp/note'), 'built\n')
    assert((await sandbox.kill()) && (await Sandbox.deleteSnapshot('own')))

    const log = []
    const onBuildLogs = ({ message }) => log.push(message)
    await assert.rejects(Template.build(Template().fromImage('closed.test/private:1', login), 'own', { ...small, onBuildLogs }), /could not be fetched/)
    assert.match(log.join(), /add --allow closed\.test/)
    assert.doesNotMatch(log.join(), /\/var\/lib/)
  })
}

;({ build, fetched, restarted })[process.argv[2]]()
