settings_proto = custom_target(
  input: 'settings.proto',
  output: ['settings.pb-c.c', 'settings.pb-c.h'],
  command: protoc,
)

settings_dep = declare_dependency(
  sources: settings_proto[1],
  link_with: static_library(
    'settings',
    'programs.c',
    'settings.c',
    settings_proto,
    dependencies: vm_dep,
  ),
  dependencies: vm_dep,
)
