/* The jail of bulkhead-vm, which closes in two steps. */
#pragma once

#include "base/fd.h"
#include "fs/server.h"
#include "vmm/engine.h"

/*
 * Leaves the process with an empty share as its root, and with what serving files needs. handles
 * gets the mount namespace and the writable share: send them on, and close them. If namespace_fd is
 * not -1, the process takes it, enters the share that is there, and gets no handles. pagemap_fd,
 * unless it is NULL, gets the process's own pagemap.
 */
int vmm_jail_process(struct fs_config *files, int namespace_fd, struct bh_fds *handles,
		     int *pagemap_fd, struct bh_err *err);

/* Leaves the event loop's thread with what its devices and its engine need, and no more. */
int vmm_jail_loop(const struct engine_ops *ops, const struct engine_machine *machine,
		  struct bh_err *err);
