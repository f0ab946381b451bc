// Creates, uses and kills sandboxes. The arguments say how many, and how many at a time.
const { Sandbox } = require('e2b')
const { assert, lasting, output, patient } = require('./common')

// Sandboxes of "base" are kept ready, and those of the snapshot "saved" are restored.
async function live(number) {
  const sandbox = await Sandbox.create(number % 4 ? 'saved' : 'base', { ...lasting, envs: { NUMBER: `${number}` } })
  if (number % 3 === 1) assert.equal(await output(sandbox, 'echo $NUMBER $E2B_SANDBOX_ID', patient), `${number} ${sandbox.sandboxId}`)
  if (number % 9 === 2) await sandbox.commands.run('sleep 1d', { ...patient, background: true, timeoutMs: 0 })
  assert(await sandbox.kill(patient))
}

async function main(count, jobs) {
  const started = Date.now()
  let next = 0
  const work = async () => {
    while (next < count) await live(next++)
  }
  await Promise.all(Array.from({ length: jobs }, work))
  console.log(`# ${count} sandboxes, ${jobs} at a time, in ${Math.round((Date.now() - started) / 1000)} s`)
}

main(...process.argv.slice(2).map(Number))
