foreach name : ['controllers', 'host', 'room']
  unit_tests += [['cgroup-' + name, files(name + '.c'), cgroup_dep]]
endforeach
