unit_tests += [['sandbox-formats', files('formats.c'), [runc_dep, store_dep]]]
foreach name : ['container', 'hostile', 'process', 'races', 'sandbox']
  unit_tests += [['sandbox-' + name, files('fixture.c', name + '.c'), [fake_host_dep, sandbox_dep]]]
  threaded_tests += 'sandbox-' + name
endforeach
unit_tests += [['sandbox-gate-key', files('gate_key.c'), sandbox_dep]]
