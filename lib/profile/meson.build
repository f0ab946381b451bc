profile_proto = custom_target(
  input: 'profile.proto',
  output: ['profile.pb-c.c', 'profile.pb-c.h'],
  command: protoc,
)

profile_dep = declare_dependency(
  sources: profile_proto[1],
  link_with: static_library(
    'profile',
    'file.c',
    profile_proto,
    dependencies: [policy_dep, settings_dep],
  ),
  dependencies: [policy_dep, settings_dep],
)

install_data(
  'shipped/claude.json',
  'shipped/codex.json',
  'shipped/packages.json',
  install_dir: get_option('datadir') / 'bulkhead/profiles',
)
