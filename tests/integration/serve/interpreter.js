// The code interpreter's languages and contexts.
const { test } = require('node:test')
const { assert, until } = require('./common')
const { box, printed, run } = require('./direct')

const js = { language: 'js' }
const ts = { language: 'ts' }
const bash = { language: 'bash' }

// Hangs up once the code has printed something. The SDK does that only at a time that is set in advance.
async function abandon(code, options) {
  const response = await fetch(`${process.env.E2B_API_URL}/execute`, { method: 'POST', body: JSON.stringify({ code, ...options }) })
  let heard = ''
  for await (const piece of response.body) if ((heard += Buffer.from(piece)).includes('"stdout"')) return
  assert.fail(heard)
}

test('Python keeps its variables, counts its runs, and reports output and errors', async () => {
  assert.deepEqual((await box.listCodeContexts()).map(({ language, cwd }) => `${language} ${cwd}`), ['python /home/user', 'javascript /home/user'])
  assert((await fetch(`${process.env.E2B_API_URL}/rehearse`, { method: 'POST' })).ok)
  const first = await run('assert "table" not in dir() and not Out\nimport os, sys\nx = 6\nprint("é")\nos.system("echo child >&2")\nos.getcwd()')
  assert.deepEqual([first.logs, first.text, first.executionCount], [{ stdout: ['é\n'], stderr: ['child\n'] }, '/home/user', 1])
  assert.equal((await run('\n    import asyncio\n    await asyncio.sleep(0, x * 7)\n    ')).text, '42')
  const { error, executionCount } = await run('1 / 0')
  assert.deepEqual([error.name, error.value, executionCount], ['ZeroDivisionError', 'division by zero', 3])
  assert.match(error.traceback, /1 \/ 0/)
  assert.equal((await run('def (')).error.name, 'SyntaxError')
  assert.equal((await printed('!pwd')).trim(), '/home/user')
  assert.equal((await printed('print("x" * 3_000_000)')).length, 3_000_001)
  assert.equal((await run('open("charts.py", "w").write("own = 1")\nimport charts\ncharts.own')).text, '1')
})

test('what is displayed comes back as images, tables and JSON', async () => {
  const [table] = (await run('import pandas as pd\ndisplay(pd.DataFrame({"a": [1, None], "b": pd.to_datetime(["2020-01-02", None])}))')).results
  assert.deepEqual([table.data, table.isMainResult], [{ a: [1, null], b: ['2020-01-02T00:00:00', null] }, false])
  assert.match(table.html, /<table/)
  assert.deepEqual((await run('import numpy\n{"a": [numpy.int64(1), float("nan")]}')).results[0].json, { a: [1, null] })
  assert.deepEqual((await run('display({"text/latex": "a"}, raw=True)')).results[0].formats(), ['latex'])
  await run('from PIL import Image\nimage = Image.new("RGB", (2, 2))')
  for (const code of ['image', 'image.show()', 'image.save("a.jpg")'])
    assert.deepEqual((await run(code)).results.map(({ png }) => png.slice(0, 11)), ['iVBORw0KGgo'], code)
})

test("each language has the sandbox's variables, and a run's own for that run", async () => {
  for (const [language, code] of Object.entries({
    python: 'print(os.environ["LASTING"], os.environ.get("ONCE", "none"))',
    js: 'console.log(process.env.LASTING, process.env.ONCE ?? "none")',
    bash: 'echo "$LASTING ${ONCE-none}"',
  })) {
    assert.equal(await printed(code, { language, envs: { ONCE: "'c\n", LASTING: 'd' } }), "d 'c\n\n", language)
    assert.equal(await printed(code, { language }), 'a b none\n', language)
  }
  await assert.rejects(run('1', { envs: { 'A=B': '' } }), /is not a name/)
  for (const language of ['r', 'java']) await assert.rejects(run('1', { language }), new RegExp(`400.*language ${language}`))
})

test('JavaScript awaits, imports, and declares a name again', async () => {
  await run('const n = await Promise.resolve(2); const m = 3', js)
  assert.equal((await run('const m = 4; [n * m]', js)).text, '[ 8 ]')
  assert.equal((await run('null.a', js)).error.name, 'TypeError')
  await run('import fs, { writeFileSync as write } from "fs"\nwrite("own.mjs", "export const a = 1; export default 2")', js)
  assert.equal((await run('import two, * as own from "./own.mjs"; export const sum = two + own.a + (await import("./own.mjs")).a; sum', js)).text, '4')
  assert.equal((await run('typeof fs.open + " import(a)"', js)).text, 'function import(a)')
  assert.match((await run('import { b } from "./own.mjs"', js)).error.value, /no export named 'b'/)
  assert.equal((await run('import "nowhere"', js)).error.name, 'Error')
})

test('TypeScript loses its types', async () => {
  await run('import { EOL } from "os"\nenum Size { Small = 3 }\ninterface Box { size: Size }', ts)
  assert.equal((await run('const box: Box = { size: await Size.Small }; box.size + EOL.length', ts)).text, '4')
  assert.equal((await run('const a: = 1', ts)).error.name, 'TypeScriptCompilerError')
})

test('bash keeps what it declares, and reports a status', async () => {
  await run('declare n=2; twice() { echo $(($1 * 2)); }; cd /tmp', bash)
  assert.equal(await printed('twice $n; pwd', bash), '4\n/tmp\n')
  assert.equal((await run('(exit $n)', bash)).error.value, '2')
  assert.equal((await run('if "', bash)).error.name, 'ExitStatus')
})

test('a run that is abandoned is interrupted, and its context lives on', async () => {
  await abandon('print(1)\nwhile True: pass')
  assert.equal((await run('x')).text, '6')
  await abandon('echo; while :; do :; done', bash)
  await abandon('sh -c "echo; exec sleep 10000"; n=3', bash)
  assert.equal(await printed('echo $n', bash), '2\n')
  await abandon('console.log(); for (;;);', js)
  await abandon('setTimeout(console.log); await new Promise(() => {})', js)
  assert.equal((await run('n', js)).text, '2')
})

test('a background job prints on between runs', async () => {
  await run('(until [ -e go ]; do sleep 0.05; done; head -c 1000000 /dev/zero; touch done) &', bash)
  await run('open("/tmp/go", "w")')
  await until(async () => (await run('os.path.exists("/tmp/done")')).text === 'True')
})

test('a context is apart from the others, and is replaced when it ends', async () => {
  const context = await box.createCodeContext({ cwd: '/tmp/new', language: 'bash' })
  assert.deepEqual((await box.listCodeContexts()).at(-1), context)
  assert.equal(await printed('echo "$PWD $n"; n=5', { context }), '/tmp/new \n')
  await box.restartCodeContext(context)
  const restarted = await run('echo "$n"', { context })
  assert.deepEqual([restarted.logs.stdout, restarted.executionCount], [['\n'], 1])
  assert.match((await run('exit 3', { context })).error.value, /ended with status 3/)
  assert.equal(await printed('echo again', { context }), 'again\n')
  const removed = await run('echo; sleep 10000', { context, onStdout: () => box.removeCodeContext(context) })
  assert.equal(removed.error.name, 'ContextEnded')
  await assert.rejects(run('1', { context }), /was not found/)
  await assert.rejects(box.createCodeContext({ cwd: '/dev/null' }), /cwd is not a folder/)
})
