unit_tests += [
  ['front-exchange', files('exchange.c', 'stage.c'), front_dep],
  ['front-peer', files('peer.c'), front_dep],
  ['front-route', files('route.c'), front_dep],
  ['front-mcp', files('mcp.c', 'stage.c'), front_dep],
  ['front-server', files('server.c', 'stage.c'), front_dep],
]
