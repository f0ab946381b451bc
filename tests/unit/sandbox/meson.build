unit_tests += [['sandbox-formats', files('formats.c'), runc_dep]]
