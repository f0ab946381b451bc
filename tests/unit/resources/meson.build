foreach name : ['quota', 'sizing']
  unit_tests += [['resources-' + name, files(name + '.c'), resources_dep]]
endforeach
