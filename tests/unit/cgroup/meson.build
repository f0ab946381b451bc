foreach name : ['controllers', 'host']
  unit_tests += [['cgroup-' + name, files(name + '.c'), cgroup_dep]]
endforeach
