shim_headers = []
shim_protos = []
foreach name : ['metrics', 'task']
  proto = custom_target(
    input: name + '.proto',
    output: [name + '.pb-c.c', name + '.pb-c.h'],
    command: [protoc[0], '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@INPUT@'],
  )
  shim_protos += proto
  shim_headers += proto[1]
endforeach

shim_dep = declare_dependency(
  sources: shim_headers,
  include_directories: '.',
  link_with: static_library(
    'shim',
    'address.c',
    'checkpoint.c',
    'cleanup.c',
    'daemon.c',
    'exec.c',
    'idmap.c',
    'logger.c',
    'metrics.c',
    'observers.c',
    'options.c',
    'pod.c',
    'proc.c',
    'publisher.c',
    'rootfs.c',
    'service.c',
    'streams.c',
    'task.c',
    'task_list.c',
    'uri.c',
    shim_protos,
    dependencies: runc_dep,
  ),
  dependencies: runc_dep,
)

executable('containerd-shim-bulkhead-v2', 'main.c', dependencies: shim_dep, install: true)
