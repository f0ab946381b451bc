unit_tests += [['diff-format', files('diff.c'), [diff_dep, plain_programs_dep]]]
