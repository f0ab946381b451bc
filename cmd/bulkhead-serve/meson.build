serve_uses = [jail_dep, named_dep, net_dep, ttrpc_dep, dependency('libcrypto', version: '>= 3.0')]
serve_dep = declare_dependency(
  include_directories: '.',
  link_with: static_library(
    'serve',
    'capacity.c',
    'create.c',
    'front.c',
    'keys.c',
    'life.c',
    'listing.c',
    'metrics.c',
    'page.c',
    'rules.c',
    'service.c',
    'snapshots.c',
    'table.c',
    'templates.c',
    'traffic.c',
    dependencies: serve_uses,
  ),
  dependencies: serve_uses,
)

executable('bulkhead-serve', 'main.c', dependencies: serve_dep, install: true, install_dir: libexec_dir)

install_data(
  'templates/kernel.js',
  'templates/kernel.py',
  'templates/make-image',
  'templates/server.py',
  install_dir: get_option('datadir') / 'bulkhead/templates',
)
