criu_proto = custom_target(
  input: 'criu.proto',
  output: ['criu.pb-c.c', 'criu.pb-c.h'],
  command: [protoc[0], '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@INPUT@'],
)
