/*
 * The share: the root folder of the VM's process, which holds all of the host's files that the
 * guest can reach.
 */
#pragma once

#include "base/err.h"
#include "vm/vm.h"

/* A detached mount, and its place in the share. */
struct share_part {
	char *path;
	int fd;
};

/* Mounts each part at its place, and closes its descriptor. */
int share_publish(struct vm *vm, struct share_part *parts, size_t count, struct bh_err *err);

/* Adds a folder of the host to the share, read-only. */
int share_read_only(struct vm *vm, const char *host_path, const char *path, struct bh_err *err);

/* Makes an empty folder in the share, with its parents. */
int share_make_folder(struct vm *vm, const char *path, struct bh_err *err);

/* Removes a folder from the share, and with it whatever is mounted there. */
bool share_remove_folder(struct vm *vm, const char *path);

/* Makes the share the calling thread's root. Call it only under namespace_run. */
int share_enter(struct vm *vm, struct bh_err *err);
