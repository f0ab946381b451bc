virtio_dep = declare_dependency(
  link_with: static_library(
    'virtio',
    'balloon.c',
    'device.c',
    'fs.c',
    'mem.c',
    'memory.c',
    'mmio.c',
    'net.c',
    'queue.c',
    'vhost_user.c',
    'vsock.c',
    'vsock_stream.c',
    dependencies: [base_dep, fs_dep, jail_dep, net_dep],
  ),
  dependencies: [base_dep, fs_dep, jail_dep, net_dep],
)
