unit_tests += [
  [
    'virtio-blk',
    files('blk.c'),
    [virtio_dep, declare_dependency(link_args: '-Wl,--wrap=pwritev64')],
  ],
  ['virtio-fs', files('fs.c'), virtio_dep],
  ['virtio-queue', files('queue.c'), virtio_dep],
  ['virtio-vhost-user', files('vhost_user.c'), virtio_dep],
  ['virtio-vsock', files('vsock.c'), virtio_dep],
  ['virtio-net', files('net.c'), virtio_dep],
  ['virtio-mmio', files('mmio.c'), virtio_dep],
  ['virtio-memory-devices', files('memory_devices.c'), virtio_dep],
]
