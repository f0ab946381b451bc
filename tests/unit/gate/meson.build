foreach name : ['authority', 'dns', 'http', 'http2', 'proxy', 'route', 'tls']
  unit_tests += [['gate-' + name, files(name + '.c'), gate_dep]]
endforeach
