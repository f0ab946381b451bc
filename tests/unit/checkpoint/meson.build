unit_tests += [['checkpoint-folder', files('folder.c'), checkpoint_dep]]
