// An HTTPS server for prepare_site of lib/serve.bash. It never repeats a header to its client.
const { readFileSync } = require('node:fs')
const { createServer } = require('node:https')
const { after } = require('node:test')

// Each request's X-Key, and the port that it came from.
const seen = []

const site = createServer({ key: readFileSync('site.key'), cert: readFileSync('site.crt') }, (request, response) => {
  seen.push({ key: request.headers['x-key'], port: request.socket.remotePort })
  response.end()
}).listen(443, '192.0.2.1')
site.keepAliveTimeout = 0
after(() => site.close().closeAllConnections())

const rule = (value) => [{ transform: { headers: { 'X-Key': value } } }]

module.exports = { rule, seen }
