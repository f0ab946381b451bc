gate_uses = [
  jail_dep,
  policy_dep,
  relay_dep,
  dependency('libnghttp2'),
  dependency('openssl', version: '>= 3.0'),
]
gate_dep = declare_dependency(
  include_directories: '.',
  link_with: static_library(
    'gate',
    'authority.c',
    'channel.c',
    'connection.c',
    'decide.c',
    'dns.c',
    'headers.c',
    'http.c',
    'http2.c',
    'java.c',
    'names.c',
    'proxy.c',
    'responses.c',
    'route.c',
    'seed.c',
    'serve.c',
    'sniff.c',
    'tls.c',
    dependencies: gate_uses,
  ),
  dependencies: gate_uses,
)

executable('bulkhead-gate', 'main.c', dependencies: gate_dep, install: true, install_dir: libexec_dir)
