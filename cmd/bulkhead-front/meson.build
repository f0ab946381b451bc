front_proto = custom_target(
  input: 'rpc.proto',
  output: ['rpc.pb-c.c', 'rpc.pb-c.h'],
  command: [
    protoc[0],
    '--proto_path=@CURRENT_SOURCE_DIR@',
    '--proto_path=@SOURCE_ROOT@/lib',
    '--c_out=@OUTDIR@',
    '@INPUT@',
  ],
)
front_uses = [
  jail_dep,
  net_dep,
  ttrpc_dep,
  dependency('gnutls', version: '>= 3.7'),
  dependency('libmicrohttpd', version: '>= 0.9.75'),
  dependency('nettle'),
  dependency('zlib'),
]
front_dep = declare_dependency(
  include_directories: '.',
  link_with: static_library(
    'front',
    'answer.c',
    'broker.c',
    'control.c',
    'cors.c',
    'download.c',
    'exchange.c',
    'files.c',
    'guest.c',
    'link.c',
    'multipart.c',
    'peer.c',
    'peer_server.c',
    'port.c',
    'present.c',
    'route.c',
    'rpc.c',
    'server.c',
    'shapes.c',
    'survey.c',
    'text.c',
    'tunnel.c',
    front_proto,
    dependencies: front_uses,
  ),
  dependencies: front_uses,
)

executable('bulkhead-front', 'main.c', dependencies: front_dep, install: true, install_dir: libexec_dir)
