/* Becomes QEMU, in a jail of its own: no user, no capability, no file but the system's libraries.
 */
#pragma once

#include "protocol/vm_control.h"

/*
 * Jails a process that has one thread and new namespaces, and makes it QEMU. Returns only on
 * failure.
 */
int qemu_exec(const char *qemu_path, const struct launch *launch, struct bh_err *err);
