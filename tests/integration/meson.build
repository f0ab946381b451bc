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
