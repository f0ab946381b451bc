oci_proto = custom_target(
  input: 'oci.proto',
  output: ['oci.pb-c.c', 'oci.pb-c.h'],
  command: protoc,
)

# A program loads libseccomp only if it calls the files that use it.
oci_dep = declare_dependency(
  sources: oci_proto[1],
  link_with: static_library(
    'oci',
    oci_proto,
    'cgroup_files.c',
    'check_linux.c',
    'check_process.c',
    'check_resources.c',
    'documents.c',
    'edit.c',
    'hook.c',
    'id_map.c',
    'lookup.c',
    'mount.c',
    'names.c',
    'seccomp.c',
    'seccomp_cache.c',
    'spec.c',
    'sysctl.c',
    'x86/arch.c',
    dependencies: [json_dep, libseccomp],
    implicit_include_directories: false, # or our seccomp.h would hide libseccomp's
  ),
  dependencies: json_dep,
)
