unit_tests += [['network-errors', files('errors.c'), network_dep]]
