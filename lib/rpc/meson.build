rpc_headers = []
rpc_protos = []
foreach name : [
  'agent',
  'clock',
  'gate',
  'memory',
  'network',
  'ttrpc',
  'volume',
  'writeback',
]
  proto = custom_target(
    input: name + '.proto',
    output: [name + '.pb-c.c', name + '.pb-c.h'],
    command: protoc,
  )
  rpc_protos += proto
  rpc_headers += proto[1]
endforeach

rpc_dep = declare_dependency(
  sources: rpc_headers,
  link_with: static_library(
    'rpc',
    'client.c',
    'dispatch.c',
    'server.c',
    'wire.c',
    rpc_protos,
    dependencies: oci_dep,
  ),
  dependencies: oci_dep,
)
