plain_programs_dep = declare_dependency(
  sources: files('programs.c'),
  link_args: '-Wl,--wrap=programs_find',
)
unit_tests += [['diff-format', files('diff.c'), [diff_dep, plain_programs_dep]]]
