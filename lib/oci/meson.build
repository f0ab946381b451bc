oci_proto = custom_target(
  input: 'oci.proto',
  output: ['oci.pb-c.c', 'oci.pb-c.h'],
  command: protoc,
)

# A program loads libseccomp and yajl only if it calls the files that use them.
oci_dep = declare_dependency(
  sources: oci_proto[1],
  link_with: static_library(
    'oci',
    oci_proto,
    'check_linux.c',
    'check_process.c',
    'check_resources.c',
    'documents.c',
    'hook.c',
    'id_map.c',
    'json_decode.c',
    'json_encode.c',
    'json_value.c',
    'lookup.c',
    'mount.c',
    'names.c',
    'seccomp.c',
    'seccomp_cache.c',
    'spec.c',
    'sysctl.c',
    dependencies: [base_dep, libseccomp, libyajl],
    implicit_include_directories: false, # or our seccomp.h would hide libseccomp's
  ),
  dependencies: base_dep,
)
