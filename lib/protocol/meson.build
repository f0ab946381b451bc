protocol_headers = []
protocol_protos = []
foreach name : [
  'agent',
  'build',
  'checkpoint',
  'clock',
  'cpus',
  'disk',
  'envd',
  'gate',
  'image_defaults',
  'machine',
  'memory',
  'network',
  'root',
  'sandbox',
  'serve',
  'served',
  'supervisor',
  'unpacker',
  'volume',
  'writeback',
]
  proto = custom_target(
    input: name + '.proto',
    output: [name + '.pb-c.c', name + '.pb-c.h'],
    command: protoc,
  )
  protocol_protos += proto
  protocol_headers += proto[1]
endforeach

protocol_dep = declare_dependency(
  sources: protocol_headers,
  link_with: static_library(
    'protocol',
    'envd_frame.c',
    'gate_channel.c',
    'serve_page.c',
    'standin.c',
    'vm_control.c',
    protocol_protos,
    dependencies: policy_dep,
  ),
  dependencies: policy_dep,
)
