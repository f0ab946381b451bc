unit_tests += [
  ['qemu-code-cache', files('qemu_code_cache.c'), vm_serve_dep],
  ['qemu-state-stream', files('qemu_state_stream.c'), vm_serve_dep],
  ['vm-clock-model', files('clock_model.c'), vm_dep],
  ['vm-clock-sync', files('clock_sync.c'), vm_dep],
  ['vm-cmdline', files('cmdline.c'), vm_dep],
  ['vm-confine', files('confine.c'), vm_serve_dep],
  ['vm-control', files('control.c'), vm_dep],
  ['vm-cpu-flags', files('cpu_flags.c'), agent_dep],
  ['vm-template', files('template.c'), vm_dep],
]
foreach part : ['acpi', 'cpuid', 'extents', 'hosts', 'msr', 'prefetch', 'ram', 'serial', 'slots', 'vmlinux']
  unit_tests += [['kvm-' + part, files('kvm_@0@.c'.format(part)), kvm_dep]]
endforeach
