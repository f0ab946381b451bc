subdir('bulkhead')
subdir('bulkhead-gate')
subdir('bulkhead-selftest')
subdir('bulkhead-vm')
