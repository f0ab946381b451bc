unit_tests += [['git-config', files('config.c'), [git_dep, plain_programs_dep]]]
