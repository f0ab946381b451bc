foreach name : ['cmdline', 'control', 'template']
  unit_tests += [['vm-' + name, files(name + '.c'), vm_dep]]
endforeach
