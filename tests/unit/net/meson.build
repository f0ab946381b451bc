foreach name : ['flows', 'packet', 'publication']
  unit_tests += [['net-' + name, files(name + '.c'), net_dep]]
endforeach
