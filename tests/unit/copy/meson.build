unit_tests += [['copy-trees', files('copy.c'), copy_dep]]
