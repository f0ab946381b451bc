foreach name : ['audit', 'refusals', 'trust']
  unit_tests += [['enforce-' + name, files(name + '.c'), enforce_dep]]
endforeach
