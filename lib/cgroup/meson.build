cgroup_proto = custom_target(
  input: 'cgroup.proto',
  output: ['cgroup.pb-c.c', 'cgroup.pb-c.h'],
  command: protoc,
)

cgroup_dep = declare_dependency(
  sources: cgroup_proto[1],
  link_with: static_library(
    'cgroup',
    cgroup_proto,
    'attach_queue.c',
    'cgroup.c',
    'hierarchy.c',
    'oom.c',
    'room.c',
    'systemd.c',
    dependencies: [oci_dep, dependency('libsystemd').partial_dependency(compile_args: true)],
  ),
  dependencies: oci_dep,
)
