foreach name : ['control', 'mitigations', 'snapshot', 'template']
  unit_tests += [['vm-' + name, files(name + '.c'), vm_dep]]
endforeach
