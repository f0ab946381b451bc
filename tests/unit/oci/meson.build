oci_sample_proto = custom_target(
  input: 'sample.proto',
  output: ['sample.pb-c.c', 'sample.pb-c.h'],
  command: [protoc[0], '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@INPUT@'],
)

unit_tests += [
  ['oci-json', [files('json.c'), oci_sample_proto], oci_dep],
  ['oci-mount', files('mount.c'), oci_dep],
  ['oci-names', files('names.c'), oci_dep],
  ['oci-seccomp', files('seccomp.c'), oci_dep],
  ['oci-spec', files('spec.c'), oci_dep],
]
