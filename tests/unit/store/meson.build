unit_tests += [
  ['store-entries', files('store.c'), store_dep],
  ['store-formats', files('formats.c'), [disk_dep, store_dep, vm_dep]],
]
