unit_tests += [
  ['check-advice', files('advice.c', '../../../cmd/bulkhead/check/x86/advice.c'), base_dep],
]
