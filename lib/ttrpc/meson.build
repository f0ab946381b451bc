ttrpc_proto = custom_target(
  input: 'ttrpc.proto',
  output: ['ttrpc.pb-c.c', 'ttrpc.pb-c.h'],
  command: protoc,
)

ttrpc_dep = declare_dependency(
  sources: ttrpc_proto[1],
  link_with: static_library(
    'ttrpc',
    'client.c',
    'dispatch.c',
    'server.c',
    'wire.c',
    ttrpc_proto,
    dependencies: base_dep,
  ),
  dependencies: base_dep,
)
