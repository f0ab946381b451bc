/* A process's terminal, from the container's own /dev/pts. */
#pragma once

#include "base/err.h"
#include "oci/oci.pb-c.h"

/* Makes a new terminal our stdio and our session's own. Returns its master. */
int terminal_open(const Oci__Process *process, bool bare_newlines, struct bh_err *err);

/* Binds that terminal on /dev/console. */
int terminal_bind_console(struct bh_err *err);

int terminal_resize(int master_fd, uint32_t rows, uint32_t columns, struct bh_err *err);
