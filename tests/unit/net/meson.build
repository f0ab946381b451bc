foreach name : ['dns', 'http', 'packet', 'relay', 'tls']
  unit_tests += [['net-' + name, files(name + '.c'), net_dep]]
endforeach
