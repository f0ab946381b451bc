unit_tests += [['ttrpc-ttrpc', files('ttrpc.c'), [protocol_dep, ttrpc_dep]]]
unit_tests += [['ttrpc-status', files('status.c'), ttrpc_dep]]
threaded_tests += 'ttrpc-ttrpc'
