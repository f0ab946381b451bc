copy_dep = declare_dependency(
  link_with: static_library('copy', 'receive.c', 'send.c', dependencies: base_dep),
  dependencies: base_dep,
)
