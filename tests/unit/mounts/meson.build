unit_tests += [['mounts-overlay', files('overlay.c'), mounts_dep]]
