unit_tests += [
  ['shim-requests', files('requests.c'), shim_dep],
]
