snapshot_proto = custom_target(
  input: 'snapshot.proto',
  output: ['snapshot.pb-c.c', 'snapshot.pb-c.h'],
  command: protoc,
)
