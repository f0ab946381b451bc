checkpoint_dep = declare_dependency(
  link_with: static_library(
    'checkpoint',
    'folder.c',
    dependencies: protocol_dep,
  ),
  dependencies: protocol_dep,
)
