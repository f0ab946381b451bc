/*
 * A checkpoint on disk. In the folder that the user names:
 *
 *   bulkhead/manifest.json   ours
 *   bulkhead/criu/           the guest's: all that it is ever shown
 *   inventory.img            a link into that, by which Podman knows a checkpoint
 *
 * An image is written as a draft beside these, and takes the place of bulkhead/ in one step. What
 * the guest writes is not trusted, and nor is a stored image.
 */
#pragma once

#include "base/err.h"
#include "protocol/checkpoint.pb-c.h"

#define IMAGE_FILES_MAX 65536

/* In criu/: the mount point of the parent's criu/. */
#define IMAGE_PARENT_NAME "parent"

struct image_size {
	uint64_t bytes, files;
};

struct image {
	char *path;
	int folder_fd, own_fd, files_fd; /* path, bulkhead/ or the draft, and criu/ */
	Checkpoint__Manifest *manifest;
	bool draft;
	struct image *parent;
};

/* Opens an image and its ancestors. With verify, it reads every byte of them too. */
int image_open(const char *path, bool verify, struct image **out, struct bh_err *err);

/* Starts a draft, making the folder if need be. parent_path may be NULL. */
int image_draft(const char *path, const char *parent_path, struct image **out, struct bh_err *err);

/* Of the draft at a path, or nothing if there is none. It stops counting well past any limit. */
struct image_size image_draft_size(const char *path);

int image_check_size(struct image_size size, struct image_size limit, struct bh_err *err);

/* Once nothing can write to the draft: checks it, makes it durable, and puts it in place. */
int image_commit(struct image *image, struct image_size limit, struct bh_err *err);

/* A draft that was not committed is removed. */
void image_close(struct image *image);
BH_DEFINE_AUTO(struct image *, image_close)
