/* What the VM process has in its root, and so what the guest can reach. */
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

/* Shows a folder of the host, read-only. */
int share_read_only(struct vm *vm, const char *host_path, const char *path, struct bh_err *err);

/* Makes an empty folder in the share, with its parents. */
int share_make_folder(struct vm *vm, const char *path, struct bh_err *err);

/* Removes one, and with it whatever is mounted there. */
bool share_remove_folder(struct vm *vm, const char *path);

/* For a thread of namespace_run: makes the share its root. */
int share_enter(struct vm *vm, struct bh_err *err);
