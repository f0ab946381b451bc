foreach name : ['dns', 'flows', 'http', 'packet', 'relay', 'relay_ends', 'tls']
  unit_tests += [['net-' + name, files(name + '.c'), net_dep]]
endforeach
