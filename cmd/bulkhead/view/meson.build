view_dep = declare_dependency(
  include_directories: '..',
  link_with: static_library(
    'view',
    'credentials.c',
    'etc.c',
    'git.c',
    'layouts.c',
    'outside.c',
    'repository.c',
    'tools.c',
    'view.c',
    include_directories: '..',
    dependencies: [confined_dep, policy_dep],
  ),
  dependencies: [confined_dep, policy_dep],
)
