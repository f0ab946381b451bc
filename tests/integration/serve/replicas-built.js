// Follows replicas.js. The SDK now talks to replica 1, which is back, and replica 0 has the build.
const fs = require('node:fs')
const { test } = require('node:test')
const { Sandbox, Template } = require('e2b')
const { assert, lasting, until } = require('./common')

const builder = { ...lasting, apiKey: process.env.BUILDER_KEY }

test('a build outlives the replica that took its requests, and its template serves through any', async () => {
  const report = () => Template.getBuildStatus(JSON.parse(fs.readFileSync('build.json')), builder)
  await until(async () => (await report()).status !== 'building')
  assert.equal((await report()).status, 'ready', JSON.stringify(await report()))
  const sandbox = await Sandbox.create('app', builder)
  assert(fs.readFileSync('copied').equals(await sandbox.files.read('/copied', { format: 'bytes' })))
  await sandbox.kill()
})
