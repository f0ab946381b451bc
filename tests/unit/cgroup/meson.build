unit_tests += [
  ['cgroup-host', files('host.c'), cgroup_dep],
  ['cgroup-settings', files('settings.c'), cgroup_dep],
]
