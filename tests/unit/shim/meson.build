unit_tests += [
  ['shim-requests', files('requests.c'), shim_dep],
]
foreach name : ['races', 'service']
  unit_tests += [['shim-' + name, files('fixture.c', name + '.c'), [fake_host_dep, shim_dep]]]
  threaded_tests += 'shim-' + name
endforeach
