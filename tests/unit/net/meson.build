foreach name : ['flows', 'packet']
  unit_tests += [['net-' + name, files(name + '.c'), net_dep]]
endforeach
