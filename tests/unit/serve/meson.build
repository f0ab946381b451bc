unit_tests += [['serve-broker', files('broker.c'), serve_dep]]
