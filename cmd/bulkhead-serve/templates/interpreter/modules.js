// Turns TypeScript and modules into scripts, which are all that a console can run.
const { spawnSync } = require('node:child_process')
const { Module } = require('node:module')

const LOAD = 'globalThis[Symbol.for("import")]'

// Imports as a module in the current folder would, and checks for the names that are wanted.
globalThis[Symbol.for('import')] = (names) => async (specifier, options) => {
  const here = new Module('')
  here._compile('module.exports = (specifier, options) => import(specifier, options)', `${process.cwd()}/[code].js`)
  const loaded = await here.exports(specifier, options)
  for (const name of names) if (!(name in loaded)) throw new SyntaxError(`The module '${specifier}' has no export named '${name}'`)
  return loaded
}

// Takes the types away, and checks none. An import stays even if only a later run uses it.
function stripTypes(code) {
  const settings = JSON.stringify({ compilerOptions: { preserveValueImports: true } })
  const options = ['--loader=ts', '--log-level=error', '--charset=utf8', `--tsconfig-raw=${settings}`]
  const { error, status, stdout, stderr } = spawnSync('esbuild', options, { input: code, encoding: 'utf8', maxBuffer: Infinity })
  if (error || status !== 0) throw error ?? Object.assign(new Error(stderr.trim()), { name: 'TypeScriptCompilerError' })
  return stdout
}

function* walk(node) {
  if (node.type) yield node
  for (const child of Object.values(node)) if (child && typeof child === 'object') yield* walk(child)
}

function spellImport({ source, specifiers }, isTyped) {
  const whole = specifiers.find(({ type }) => type === 'ImportNamespaceSpecifier')
  const parts = specifiers.filter((each) => each !== whole).map(({ imported, local }) => [imported?.name ?? imported?.value ?? 'default', local.name])
  const load = `await ${LOAD}(${JSON.stringify(isTyped ? [] : parts.map(([name]) => name))})(${source.raw})`
  const pattern = `{ ${parts.map(([name, local]) => `${JSON.stringify(name)}: ${local}`).join(', ')} }`
  return whole ? `const ${whole.local.name} = ${load}, ${pattern} = ${whole.local.name};` : `const ${pattern} = ${load};`
}

// Returns where the text to replace ends, and what takes its place.
function editFor(node, code, isTyped) {
  switch (node.type) {
    case 'ImportDeclaration':
      return [node.end, spellImport(node, isTyped)]
    case 'ImportExpression':
      return [node.start + 'import'.length, `${LOAD}([])`]
    case 'ExportNamedDeclaration':
    case 'ExportDefaultDeclaration':
      return [node.declaration ? node.start + code.slice(node.start).match(/^export(\s+default\b)?/)[0].length : node.end, ';']
  }
}

// Each line keeps its number.
function toScript(code, isTyped) {
  if (isTyped) code = stripTypes(code)
  if (!/\b(import|export)\b/.test(code)) return code
  const options = { ecmaVersion: 'latest', allowAwaitOutsideFunction: true, allowImportExportEverywhere: true }
  for (const node of [...walk(require('acorn').parse(code, options))].sort((a, b) => b.start - a.start)) {
    const [end, text] = editFor(node, code, isTyped) ?? []
    if (end) code = code.slice(0, node.start) + text + code.slice(node.start, end).replace(/[^\n]/g, '') + code.slice(end)
  }
  return code
}

module.exports = { toScript }
