unpacker_proto = custom_target(
  input: 'unpacker.proto',
  output: ['unpacker.pb-c.c', 'unpacker.pb-c.h'],
  command: protoc,
)

image_dep = declare_dependency(
  sources: unpacker_proto[1],
  link_with: static_library(
    'image',
    'pull.c',
    'skopeo.c',
    'source.c',
    'unpacker.c',
    unpacker_proto,
    dependencies: store_dep,
  ),
  dependencies: store_dep,
)
