foreach name : ['decisions', 'file', 'pattern', 'rule']
  unit_tests += [['policy-' + name, files(name + '.c'), policy_dep]]
endforeach
