// What the programs in this folder share. They run under lib/serve.bash.
const assert = require('node:assert/strict')
const { once } = require('node:events')
const { setTimeout: sleep } = require('node:timers/promises')

const url = new URL(process.env.E2B_API_URL)
const http = require(url.protocol.slice(0, -1))

// Long enough for a guest under emulation on a busy machine.
const patient = { requestTimeoutMs: 300_000 }
const lasting = { ...patient, timeoutMs: 1_800_000 }

async function until(condition) {
  for (const deadline = Date.now() + 240_000; !(await condition()); await sleep(100))
    assert(Date.now() < deadline, `gave up waiting for ${condition}`)
}

async function output(sandbox, command, options) {
  return (await sandbox.commands.run(command, options)).stdout.trim()
}

// Asks our server for a sandbox's port by its name, with no DNS.
function requestPort(sandbox, port, { headers, ...options } = {}) {
  return http.request(url, { ...options, servername: '', headers: { Host: sandbox.getHost(port), ...headers } })
}

async function fetchPort(sandbox, port, { body = [], ...options } = {}) {
  const request = requestPort(sandbox, port, options)
  body.forEach((piece) => request.write(piece))
  const [response] = await once(request.end(), 'response')
  const text = Buffer.concat(await response.toArray()).toString()
  return { status: response.statusCode, headers: response.headers, text }
}

module.exports = { assert, fetchPort, lasting, once, output, patient, requestPort, until }
