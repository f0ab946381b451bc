foreach name : ['runc_service', 'sandbox_service']
  unit_tests += [['supervisor-' + name, files('fixture.c', name + '.c'), [fake_host_dep, supervisor_dep, supervisor_program_dep]]]
  threaded_tests += 'supervisor-' + name
endforeach
