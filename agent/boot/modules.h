/* Kernel modules: those in the initramfs at boot, and the rest from the share on demand. */
#pragma once

#include "base/err.h"

#define MODULES_ORDER "/modules/order"

/* The name under which the kernel runs this program to ask for a module. */
#define MODULES_HELPER "/modprobe"

int modules_boot(struct bh_err *err);

/* Loads one file, named relative to dir_fd. */
typedef int module_load_fn(int dir_fd, const char *path, struct bh_err *err);

/*
 * Calls load for every module that has this name or alias, after those that it needs, going by the
 * modules.dep and modules.alias in dir_fd. -ENOENT if there is none.
 */
int modules_resolve(int dir_fd, const char *name, module_load_fn *load, struct bh_err *err);
