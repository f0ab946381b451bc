selftest_sources = files('cpus.c', 'data.c', 'main.c', 'x86/identity.c', 'x86/vectors.c')

executable(
  'bulkhead-selftest',
  selftest_sources,
  dependencies: base_dep,
  install: true,
  install_dir: libexec_dir,
)
