subdir('snapshot')
subdir('kvm')

vmm_dep = declare_dependency(
  link_with: static_library(
    'vmm',
    'cmdline.c',
    'deferred_close.c',
    'jail.c',
    'qemu/code_cache.c',
    'qemu/command.c',
    'qemu/engine.c',
    'qemu/exec.c',
    'qemu/monitor.c',
    'qemu/ram.c',
    'qemu/snapshot.c',
    'qemu/state_stream.c',
    'qemu/version.c',
    'qemu/x86/board.c',
    'qemu/x86/pci.c',
    'serve.c',
    'x86/cmdline.c',
    'x86/tsc.c',
    dependencies: kvm_dep,
  ),
  dependencies: kvm_dep,
)
