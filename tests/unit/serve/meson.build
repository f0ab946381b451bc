unit_tests += [['serve-broker', files('broker.c'), serve_dep]]
unit_tests += [['serve-peers', files('peers.c'), serve_dep]]
