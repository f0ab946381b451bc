// The kernels of JavaScript and TypeScript. context.py says what a kernel is.
const { Session } = require('node:inspector')
const { createRequire } = require('node:module')
const { Socket } = require('node:net')
const { createInterface } = require('node:readline')
const { inspect } = require('node:util')
const { Script } = require('node:vm')
const { toScript } = require('./modules')

const isTyped = process.argv[2] === 'typescript'
const channel = new Socket({ fd: Number(process.argv[3]) })
const send = (event) => channel.write(`${JSON.stringify(event)}\n`)
const session = new Session()
const starter = new Script('globalThis[Symbol.for("start")]()')
let interrupt = () => {}

function post(method, parameters) {
  return new Promise((resolve, reject) => session.post(method, parameters, (error, answer) => (error ? reject(error) : resolve(answer))))
}

// Turns the inspector's description of a value into the value.
async function valueOf({ objectId, value, unserializableValue }) {
  const global = await post('Runtime.evaluate', { expression: 'globalThis', objectGroup: 'run' })
  await post('Runtime.callFunctionOn', {
    objectId: global.result.objectId,
    functionDeclaration: 'function (value) { this[Symbol.for("last value")] = value }',
    arguments: [{ objectId, value, unserializableValue }],
  })
  return globalThis[Symbol.for('last value')]
}

// The inspector's mode for consoles allows await, and declaring a name again.
async function evaluate(expression) {
  const { result, exceptionDetails } = await post('Runtime.evaluate', { expression, replMode: true, objectGroup: 'run' })
  const value = await valueOf(exceptionDetails?.exception ?? result)
  await post('Runtime.releaseObjectGroup', { objectGroup: 'run' })
  if (exceptionDetails) throw value
  return value
}

// SIGINT ends the part before the first await, or else our waiting for the rest.
function evaluateUntilInterrupt(expression) {
  return new Promise((resolve, reject) => {
    interrupt = reject
    globalThis[Symbol.for('start')] = () => {
      send({ type: 'started' })
      evaluate(expression).then(resolve, reject)
    }
    starter.runInThisContext({ breakOnSigint: true })
  })
}

async function run(code) {
  try {
    const value = await evaluateUntilInterrupt(toScript(code, isTyped))
    if (value !== undefined) send({ type: 'result', is_main_result: true, text: typeof value === 'string' ? value : inspect(value) })
  } catch (error) {
    const value = error?.message ?? (typeof error === 'string' ? error : inspect(error))
    send({ type: 'error', name: String(error?.name ?? 'Error'), value: String(value), traceback: String(error?.stack ?? '') })
  }
}

async function main() {
  let known = {}
  for await (const line of createInterface({ input: channel })) {
    const { code, lasting, variables } = JSON.parse(line)
    for (const name in lasting) if (lasting[name] !== known[name]) process.env[name] = lasting[name]
    known = lasting
    const before = { ...process.env }
    Object.assign(process.env, variables)
    await run(code)
    for (const name in variables) name in before ? (process.env[name] = before[name]) : delete process.env[name]
    send({ type: 'done' })
  }
  process.exit()
}

globalThis.require = createRequire(`${process.cwd()}/`)
for (const stream of [process.stdout, process.stderr]) stream._handle.setBlocking(true)
for (const event of ['uncaughtException', 'unhandledRejection']) process.on(event, (error) => console.error(error))
process.on('SIGINT', () => interrupt(new Error('interrupted')))
session.connect()
main()
