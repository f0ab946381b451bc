foreach name : ['file', 'iov', 'loop', 'path', 'spawn', 'text']
  unit_tests += [['base-' + name, files(name + '.c'), base_dep]]
endforeach
