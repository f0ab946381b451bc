runc_dep = declare_dependency(
  link_with: static_library('runc', 'wording.c', dependencies: base_dep),
  dependencies: base_dep,
)
