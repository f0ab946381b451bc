named_uses = [copy_dep, disk_dep, image_dep, store_dep, supervisor_dep]
named_dep = declare_dependency(
  link_with: static_library(
    'named',
    'agreement.c',
    'blank.c',
    'copy.c',
    'create.c',
    'exec.c',
    'input.c',
    'named.c',
    'snapshot.c',
    'spec.c',
    'start.c',
    'visit.c',
    dependencies: named_uses,
  ),
  dependencies: named_uses,
)
