executable(
  'bulkhead-vm',
  'main.c',
  dependencies: vmm_dep,
  install: true,
  install_dir: libexec_dir,
)
