foreach name : ['mount', 'names', 'seccomp', 'spec']
  unit_tests += [['oci-' + name, files(name + '.c'), oci_dep]]
endforeach
