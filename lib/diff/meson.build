diff_dep = declare_dependency(
  link_with: static_library('diff', 'diff.c', 'escape.c', dependencies: confined_dep),
  dependencies: confined_dep,
)
