foreach name : ['file', 'loop', 'path', 'text']
  unit_tests += [['base-' + name, files(name + '.c'), base_dep]]
endforeach
