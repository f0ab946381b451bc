foreach name : ['control', 'mitigations', 'template']
  unit_tests += [['vm-' + name, files(name + '.c'), vm_dep]]
endforeach
