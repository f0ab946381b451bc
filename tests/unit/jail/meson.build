unit_tests += [['jail-steps', files('jail.c'), jail_dep]]
