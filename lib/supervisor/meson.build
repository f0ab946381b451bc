supervisor_dep = declare_dependency(
  link_with: static_library(
    'supervisor',
    'client.c',
    dependencies: sandbox_dep,
  ),
  dependencies: sandbox_dep,
)
