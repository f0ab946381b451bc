// E2B's SDK, talking straight to the interpreter that serve-interpreter.bats has started.
const { Sandbox } = require('@e2b/code-interpreter')
const { lasting } = require('./common')

const box = new Sandbox({ sandboxId: 'direct', envdVersion: '0.6.4' })
const run = (code, options) => box.runCode(code, { ...lasting, ...options })
const printed = async (code, options) => (await run(code, options)).logs.stdout.join('')

module.exports = { box, printed, run }
