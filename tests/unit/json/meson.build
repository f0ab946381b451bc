json_sample_proto = custom_target(
  input: 'sample.proto',
  output: ['sample.pb-c.c', 'sample.pb-c.h'],
  command: [protoc[0], '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@INPUT@'],
)

unit_tests += [['json-codec', [files('json.c'), json_sample_proto], oci_dep]]
