unit_tests += [
  ['front-exchange', files('exchange.c', 'stage.c'), front_dep],
  ['front-server', files('server.c', 'stage.c'), front_dep],
]
