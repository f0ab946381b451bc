/*
 * Keeps one folder of the host out of a container's tree. It is known by its file system and its
 * place in that, so it is found under whatever path a mount shows it.
 */
#pragma once

#include "base/mountinfo.h"
#include "vm/vm.h"

/* Starts as { 0 }, which hides nothing. */
struct private_folder {
	char *device;
	char *path; /* from the top of its file system */
	ino_t inode;
};

/* path may be NULL, or missing. thread_fd is the caller's folder in /proc. */
int private_folder_find(const char *path, int thread_fd, struct private_folder *out,
			struct bh_err *err);

/* Mounts an empty, read-only folder wherever the tree at root_path shows it, or a part of it. */
int private_folder_hide(const struct private_folder *folder, struct vm *vm, int root_fd,
			const char *root_path, const struct bh_mounts *mounts, struct bh_err *err);

/* Suits bh_auto. */
void private_folder_free(struct private_folder *folder);
