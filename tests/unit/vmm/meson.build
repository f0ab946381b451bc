foreach name : [
  'cmdline',
  'jail',
  'kvm_acpi',
  'kvm_cpuid',
  'kvm_extents',
  'kvm_hosts',
  'kvm_msr',
  'kvm_msr_hosts',
  'kvm_prefetch',
  'kvm_ram',
  'kvm_serial',
  'kvm_slots',
  'kvm_vmlinux',
  'qemu_code_cache',
  'qemu_state_stream',
  'qemu_version',
  'snapshot_pages',
]
  unit_tests += [['vmm-' + name, files(name + '.c'), vmm_dep]]
endforeach
