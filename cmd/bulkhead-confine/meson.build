executable(
  'bulkhead-confine',
  'main.c',
  dependencies: jail_dep,
  install: true,
  install_dir: libexec_dir,
)
