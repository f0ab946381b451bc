disk_dep = declare_dependency(
  link_with: static_library(
    'disk',
    'disk.c',
    'layer.c',
    'loan.c',
    'stack.c',
    dependencies: [base_dep, jail_dep],
  ),
  dependencies: [base_dep, jail_dep],
)
