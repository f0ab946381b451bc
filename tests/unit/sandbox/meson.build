unit_tests += [['sandbox-formats', files('formats.c'), sandbox_dep]]
