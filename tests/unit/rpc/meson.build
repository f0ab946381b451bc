unit_tests += [['ttrpc', files('ttrpc.c'), rpc_dep]]
