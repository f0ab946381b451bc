unit_tests += [['store-entries', files('store.c'), store_dep]]
