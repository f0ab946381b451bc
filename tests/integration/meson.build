executable(
  'lying-agent',
  'liar/liar.c',
  meson.project_source_root() / 'agent/main.c',
  dependencies: agent_dep,
  link_args: '-Wl,--wrap=ttrpc_server_register',
  build_by_default: get_option('b_sanitize') == 'none',
)

executable(
  'insider',
  'jail/insider.c',
  dependencies: base_dep,
  build_by_default: get_option('b_sanitize') == 'none',
)

executable(
  'on-disk',
  'disk/on_disk.c',
  dependencies: supervisor_dep,
  build_by_default: get_option('b_sanitize') == 'none',
)

faulty_link_args = []
foreach name : ['bh_write_all', 'clock_gettime', 'mmap64', 'pthread_barrier_wait', 'pthread_join', 'sched_getcpu']
  faulty_link_args += '-Wl,--wrap=' + name
endforeach
executable(
  'faulty-selftest',
  'check/faults.c',
  selftest_sources,
  dependencies: base_dep,
  link_args: faulty_link_args,
  build_by_default: get_option('b_sanitize') == 'none',
)

executable(
  'machine-driver',
  'machine/driver.c',
  dependencies: [mounts_dep, settings_dep, json_dep],
  build_by_default: get_option('b_sanitize') == 'none',
)
