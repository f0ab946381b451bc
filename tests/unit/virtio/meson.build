unit_tests += [
  ['virtio-fs', files('fs.c'), virtio_dep],
  ['virtio-queue', files('queue.c'), virtio_dep],
  ['virtio-vhost-user', files('vhost_user.c'), virtio_dep],
  ['virtio-vsock', files('vsock.c'), virtio_dep],
  ['virtio-net', files('net.c'), virtio_dep],
  ['virtio-mmio', files('mmio.c'), virtio_dep],
  ['virtio-memory-devices', files('memory_devices.c'), virtio_dep],
]
