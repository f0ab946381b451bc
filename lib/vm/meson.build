subdir('snapshot')

vm_dep = declare_dependency(
  sources: snapshot_proto[1],
  link_with: static_library(
    'vm',
    'activity.c',
    'console.c',
    'fallback.c',
    'mitigations.c',
    'probe.c',
    'reaper.c',
    'snapshot/file.c',
    'snapshot/layer.c',
    'snapshot/restore.c',
    'snapshot/save.c',
    snapshot_proto,
    'spawn.c',
    'template/cache.c',
    'template/list.c',
    'template/manifest.c',
    'template/trial.c',
    'timeouts.c',
    'vm.c',
    'x86/host.c',
    dependencies: [disk_dep, guest_dep],
  ),
  dependencies: [disk_dep, guest_dep],
)
