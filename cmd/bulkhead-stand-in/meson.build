executable(
  'bulkhead-stand-in',
  'main.c',
  'output.c',
  dependencies: [jail_dep, protocol_dep],
  install: true,
  install_dir: libexec_dir,
)
