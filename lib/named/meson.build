named_uses = [copy_dep, disk_dep, store_dep, supervisor_dep]
named_dep = declare_dependency(
  link_with: static_library(
    'named',
    'copy.c',
    'create.c',
    'exec.c',
    'named.c',
    'snapshot.c',
    'spec.c',
    'start.c',
    dependencies: named_uses,
  ),
  dependencies: named_uses,
)
