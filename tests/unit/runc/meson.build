unit_tests += [['runc-wording', files('wording.c'), runc_dep]]
