unit_tests += [
  ['disk-stack', files('stack.c'), disk_dep],
  [
    'disk-crash',
    files('crash.c'),
    [disk_dep, declare_dependency(link_args: '-Wl,--wrap=fdatasync')],
  ],
  ['disk-loan', files('loan.c'), disk_dep],
]
