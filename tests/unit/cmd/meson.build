unit_tests += [
  ['check-advice', files('advice.c', '../../../cmd/bulkhead/check/advice.c'), base_dep],
]
