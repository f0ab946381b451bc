vmm_snapshot_dep = declare_dependency(
  link_with: static_library(
    'vmm-snapshot',
    'page_map.c',
    'pages.c',
    'snapshot.c',
    dependencies: [virtio_dep, protocol_dep],
  ),
  dependencies: [virtio_dep, protocol_dep],
)
