foreach name : ['quota', 'sizing', 'vcpus']
  unit_tests += [['resources-' + name, files(name + '.c'), resources_dep]]
endforeach
unit_tests += [['resources-members', files('members.c'), [resources_dep, fake_dep]]]
