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
# The script's bytes, as the numbers of a C array.
steps_script = custom_target(
  input: 'builds/steps.sh',
  output: 'steps.sh.inc',
  command: ['sh', '-c', 'od -An -v -td1 "$0" | sed "s/[0-9][0-9]*/&,/g"', '@INPUT@'],
  capture: true,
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
    'builds/api.c',
    'builds/build.c',
    'builds/job.c',
    'builds/log.c',
    'builds/steps.c',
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
    steps_script,
    dependencies: front_uses,
  ),
  dependencies: front_uses,
)

executable('bulkhead-front', 'main.c', dependencies: front_dep, install: true, install_dir: libexec_dir)
