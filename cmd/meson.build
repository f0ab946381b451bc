subdir('bulkhead')
subdir('bulkhead-gate')
subdir('bulkhead-vm')
