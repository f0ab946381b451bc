subdir('kvm')

vmm_dep = declare_dependency(
  link_with: static_library(
    'vmm',
    'deferred_close.c',
    'jail.c',
    'qemu/code_cache.c',
    'qemu/command.c',
    'qemu/engine.c',
    'qemu/exec.c',
    'qemu/monitor.c',
    'qemu/ram.c',
    'qemu/state_stream.c',
    'serve.c',
    'tsc.c',
    dependencies: kvm_dep,
  ),
  dependencies: kvm_dep,
)
