jail_dep = declare_dependency(
  link_with: static_library(
    'jail',
    'identity.c',
    'root.c',
    'syscalls.c',
    dependencies: [base_dep, libcap, libseccomp],
  ),
  dependencies: base_dep,
)
