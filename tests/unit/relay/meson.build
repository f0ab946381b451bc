foreach name : ['ends', 'relay']
  unit_tests += [['relay-' + name, files(name + '.c'), relay_dep]]
endforeach
