unit_tests += [
  ['agent-checkpoint', files('checkpoint.c'), agent_dep],
  ['agent-cpu-flags', files('cpu_flags.c'), agent_dep],
  ['agent-device-filter', files('device_filter.c'), agent_dep],
  ['agent-events', files('events.c'), agent_dep],
  ['agent-headroom', files('headroom.c'), agent_dep],
  ['agent-lookup', files('lookup.c'), agent_dep],
  ['agent-stream', files('stream.c'), agent_dep],
  ['agent-user', files('user.c'), agent_dep],
]
