# The supervisor's side.
vm_dep = declare_dependency(
  link_with: static_library(
    'vm',
    'activity.c',
    'clock_model.c',
    'clock_sync.c',
    'cmdline.c',
    'console.c',
    'control.c',
    'fallback.c',
    'keeper.c',
    'linger.c',
    'manifest.c',
    'patience.c',
    'probe.c',
    'rehearsal.c',
    'spawn.c',
    'template.c',
    'template_list.c',
    'vm.c',
    dependencies: [base_dep, oci_dep, rpc_dep],
  ),
  dependencies: [base_dep, rpc_dep],
)

subdir('kvm')

# What runs inside bulkhead-vm.
vm_serve_dep = declare_dependency(
  link_with: static_library(
    'vm_serve',
    'confine.c',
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
