mounts_uses = [policy_dep, vm_dep]
mounts_dep = declare_dependency(
  link_with: static_library(
    'mounts',
    'describe.c',
    'flags.c',
    'inner_bind.c',
    'overlay.c',
    'overmount.c',
    'pod_volume.c',
    'private_folder.c',
    'share.c',
    'share_check.c',
    'source.c',
    'staging.c',
    'tree.c',
    dependencies: mounts_uses,
  ),
  dependencies: mounts_uses,
)
