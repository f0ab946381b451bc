unit_tests += [['enforce-audit', files('audit.c'), enforce_dep]]
