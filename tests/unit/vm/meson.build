unit_tests += [
  ['vm-cmdline', files('cmdline.c'), vm_dep],
  ['vm-confine', files('confine.c'), vm_serve_dep],
  ['vm-control', files('control.c'), vm_dep],
  ['vm-template', files('template.c'), vm_dep],
]
foreach part : ['acpi', 'cpuid', 'extents', 'prefetch', 'serial', 'vmlinux']
  unit_tests += [['kvm-' + part, files('kvm_@0@.c'.format(part)), kvm_dep]]
endforeach
