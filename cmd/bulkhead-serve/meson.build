serve_uses = [cgroup_dep, jail_dep, named_dep, net_dep, ttrpc_dep, dependency('libcrypto', version: '>= 3.0')]
serve_dep = declare_dependency(
  include_directories: '.',
  link_with: static_library(
    'serve',
    'builder.c',
    'builds.c',
    'capacity.c',
    'claims.c',
    'create.c',
    'envd.c',
    'fetch.c',
    'front.c',
    'keys.c',
    'life.c',
    'listing.c',
    'mcp.c',
    'metrics.c',
    'peers.c',
    'peers_file.c',
    'preparer.c',
    'rules.c',
    'service.c',
    'shield.c',
    'snapshots.c',
    'spares.c',
    'table.c',
    'tags.c',
    'templates.c',
    'traffic.c',
    'transforms.c',
    'uploads.c',
    dependencies: serve_uses,
  ),
  dependencies: serve_uses,
)

executable(
  'bulkhead-serve',
  'main.c',
  dependencies: [serve_dep, dependency('libsystemd')],
  install: true,
  install_dir: libexec_dir,
)
install_data('bulkhead-serve.service', install_dir: 'lib/systemd/system')

templates_dir = get_option('datadir') / 'bulkhead/templates'
install_data('templates/make-image', install_dir: templates_dir)
install_data(
  'templates/interpreter/charts.py',
  'templates/interpreter/context.py',
  'templates/interpreter/kernel.js',
  'templates/interpreter/kernel.py',
  'templates/interpreter/modules.js',
  'templates/interpreter/results.py',
  'templates/interpreter/server.py',
  install_dir: templates_dir / 'interpreter',
)
