unit_tests += [['guest-client', files('client.c'), fake_dep]]
foreach name : ['clock_model', 'clock_sync']
  unit_tests += [['guest-' + name, files(name + '.c'), guest_dep]]
endforeach
threaded_tests += ['guest-client', 'guest-clock_sync']
