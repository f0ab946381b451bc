executable(
  'bulkhead-vm',
  'main.c',
  dependencies: vm_serve_dep,
  install: true,
  install_dir: libexec_dir,
)
