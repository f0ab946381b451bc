foreach name : ['dns', 'http', 'tls']
  unit_tests += [['gate-' + name, files(name + '.c'), gate_dep]]
endforeach
