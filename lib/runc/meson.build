runc_proto = custom_target(
  input: 'state.proto',
  output: ['state.pb-c.c', 'state.pb-c.h'],
  command: protoc,
)

runc_dep = declare_dependency(
  sources: runc_proto[1],
  link_with: static_library(
    'runc',
    'container.c',
    'hooks.c',
    'mates.c',
    'observe.c',
    'process.c',
    'standin.c',
    'state.c',
    'wording.c',
    runc_proto,
    dependencies: sandbox_dep,
  ),
  dependencies: sandbox_dep,
)
