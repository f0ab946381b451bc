unit_tests += [['ttrpc-ttrpc', files('ttrpc.c'), [protocol_dep, ttrpc_dep]]]
