foreach name : ['client', 'clock_model', 'clock_sync']
  unit_tests += [['guest-' + name, files(name + '.c'), guest_dep]]
endforeach
