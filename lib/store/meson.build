store_proto = custom_target(
  input: 'store.proto',
  output: ['store.pb-c.c', 'store.pb-c.h'],
  command: protoc,
)

store_dep = declare_dependency(
  sources: store_proto[1],
  link_with: static_library('store', 'record.c', 'secret.c',
    'store.c', store_proto, dependencies: protocol_dep),
  dependencies: protocol_dep,
)
