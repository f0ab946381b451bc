foreach name : ['flows', 'packet', 'publication']
  unit_tests += [['net-' + name, files(name + '.c'), net_dep]]
endforeach
unit_tests += [['net-gate', files('gate.c'), network_dep]]
