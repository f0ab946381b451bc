supervisor_program_dep = declare_dependency(
  include_directories: '.',
  link_with: static_library(
    'supervisor_program',
    'expiry.c',
    'members.c',
    'notify.c',
    'runc_service.c',
    'sandbox_service.c',
    'saving.c',
    'supervisor.c',
    'visits.c',
    dependencies: [runc_dep, store_dep],
  ),
  dependencies: [runc_dep, store_dep],
)

executable(
  'bulkhead-supervisor',
  'main.c',
  dependencies: supervisor_program_dep,
  install: true,
  install_dir: libexec_dir,
)
