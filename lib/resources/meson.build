resources_uses = [cgroup_dep, vm_dep]
resources_dep = declare_dependency(
  link_with: static_library(
    'resources',
    'memory.c',
    'quota.c',
    'resources.c',
    'saved.c',
    'sizing.c',
    'vcpus.c',
    dependencies: resources_uses,
  ),
  dependencies: resources_uses,
)
