confined_dep = declare_dependency(
  link_with: static_library('confined', 'confined.c', dependencies: settings_dep),
  dependencies: settings_dep,
)
