unit_tests += [
  ['named-agreement', files('agreement.c'), named_dep],
  ['named-input', files('input.c'), named_dep],
]
