// MCP's own clients, for the programs whose names start with "mcp".
const assert = require('node:assert/strict')
const { Client } = require('@modelcontextprotocol/sdk/client/index.js')
const { StdioClientTransport } = require('@modelcontextprotocol/sdk/client/stdio.js')
const { StreamableHTTPClientTransport } = require('@modelcontextprotocol/sdk/client/streamableHttp.js')
const newer = require('@modelcontextprotocol/client')
const newerStdio = require('@modelcontextprotocol/client/stdio')

const identity = { name: 'test', version: '1' }
const endpoint = new URL('/mcp', process.env.E2B_API_URL)
const patient = { timeout: 300_000 }

function launching(args, env) {
  return { command: process.env.RUNTIME, args: ['mcp', '--cpus', '1', '--memory', '256m', ...args], env }
}

// Anything on stdout that is not a message is an error to the client, and fails the program.
async function connect(client, transport, options) {
  await client.connect(transport)
  client.onerror = (error) => assert.fail(error)
  const call = (name, args, more) => client.callTool({ name, arguments: args }, ...options, { ...patient, ...more })
  const expecting = (isError) => async (name, args) => {
    const result = await call(name, args)
    const text = result.content.map((block) => block.text ?? '').join('')
    assert.equal(result.isError, isError, text)
    return text
  }
  return { client, transport, call, works: expecting(false), fails: expecting(true) }
}

const stateless = () => new newer.Client(identity, { versionNegotiation: { mode: { pin: '2026-07-28' } } })

module.exports = {
  endpoint,
  field: (text, name) => text.match(new RegExp(`^${name}: (\\S+?),?(\\s|$)`, 'm'))[1],
  overStdio: (args, env) => connect(new Client(identity), new StdioClientTransport(launching(args, env)), [undefined]),
  overHttp: (headers) =>
    connect(new Client(identity), new StreamableHTTPClientTransport(endpoint, { requestInit: { headers } }), [undefined]),
  statelessOverStdio: (args) => connect(stateless(), new newerStdio.StdioClientTransport(launching(args)), []),
  statelessOverHttp: (headers) =>
    connect(stateless(), new newer.StreamableHTTPClientTransport(endpoint, { requestInit: { headers } }), []),
}
