// Fills the memory of a server whose sandboxes have 256 MiB each.
const { Sandbox } = require('e2b')
const { assert, lasting, output, patient, until } = require('./common')

const BURST = 32
const HELD = 160 << 20
const slow = { ...patient, timeoutMs: 0 }

// Returns a new sandbox, or nothing if the host is full. The SDK would try again by itself.
async function create() {
  const response = await fetch(`${process.env.E2B_API_URL}/v2/sandboxes`, {
    method: 'POST',
    headers: { 'X-API-Key': process.env.E2B_API_KEY },
    body: JSON.stringify({ templateID: 'base', timeout: 3600 }),
  })
  const answer = await response.json()
  if (response.ok) return Sandbox.connect(answer.sandboxID, lasting)
  assert.equal(response.status, 503)
  assert.match(answer.message, /try again later/)
}

// A tmpfs keeps its file only while the guest lives.
async function occupy(sandbox) {
  await output(sandbox, `head -c ${HELD} /dev/zero >/dev/shm/zeros`, slow)
  return sandbox
}

async function main() {
  const tenants = []
  for (let sandbox; (sandbox = await create()); ) tenants.push(await occupy(sandbox))
  assert(tenants.length > 1)
  const admitted = (await Promise.all(Array.from({ length: BURST }, create))).filter(Boolean)
  assert(admitted.length < BURST)
  console.log(`# ${tenants.length} sandboxes filled the host, and ${BURST - admitted.length} of ${BURST} more were refused`)

  for (const sandbox of tenants) assert.equal(await output(sandbox, 'stat -c %s /dev/shm/zeros', slow), `${HELD}`)
  for (const sandbox of [...admitted, ...tenants.slice(0, 2)]) assert(await sandbox.kill(patient))
  await until(create)
}

main()
