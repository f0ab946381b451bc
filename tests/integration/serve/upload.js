// Usage: upload.js BYTES. Uploads that much, in pieces that each start with their number.
const { randomBytes } = require('node:crypto')
const { test } = require('node:test')
const { Sandbox } = require('e2b')
const { assert, lasting } = require('./common')

const PIECE = 1_000_000
const count = Math.ceil(Number(process.argv[2]) / PIECE)
const filler = randomBytes(PIECE)

function piece(number) {
  const bytes = Buffer.from(filler)
  bytes.writeUInt32BE(number)
  return bytes
}

function* pieces() {
  for (let number = 0; number < count; number++) yield piece(number)
}

test(`${count} MB arrive, each in its place`, async () => {
  const box = await Sandbox.create(lasting)
  await box.files.write('/large', ReadableStream.from(pieces()), { requestTimeoutMs: 0 })
  assert.equal((await box.files.getInfo('/large')).size, count * PIECE)
  const url = await box.downloadUrl('/large')
  for (let tenth = 0; tenth <= 10; tenth++) {
    const number = Math.floor(((count - 1) * tenth) / 10)
    const response = await fetch(url, { headers: { Range: `bytes=${number * PIECE}-${(number + 1) * PIECE - 1}` } })
    assert(piece(number).equals(await response.bytes()), `piece ${number}`)
  }
})
