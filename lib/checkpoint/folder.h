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

#define CHECKPOINT_FILES_MAX 65536

/* In criu/: the mount point of the parent's criu/. */
#define CHECKPOINT_PARENT_NAME "parent"

struct checkpoint_size {
	uint64_t bytes, files;
};

struct checkpoint_folder {
	char *path;
	int folder_fd, own_fd, files_fd; /* path, bulkhead/ or the draft, and criu/ */
	Checkpoint__Manifest *manifest;
	bool draft;
	bool in_memory; /* a draft on a tmpfs, whose pages count against the writer's cgroup */
	struct checkpoint_folder *parent;
};

/* Opens an image and its ancestors. With verify, it reads every byte of them too. */
int checkpoint_folder_open(const char *path, bool verify, struct checkpoint_folder **out,
			   struct bh_err *err);

/* Starts a draft, making the folder if need be. parent_path may be NULL. */
int checkpoint_folder_draft(const char *path, const char *parent_path,
			    struct checkpoint_folder **out, struct bh_err *err);

/*
 * Returns the size of the draft at a path, or zero if there is none. It stops counting well past
 * any limit.
 */
struct checkpoint_size checkpoint_folder_draft_size(const char *path);

int checkpoint_folder_check_size(struct checkpoint_size size, struct checkpoint_size limit,
				 struct bh_err *err);

/*
 * Checks a draft, makes it durable, and puts it in place. Call it once nothing can write to the
 * draft. One that is in memory counts against the caller's cgroup from then on.
 */
int checkpoint_folder_commit(struct checkpoint_folder *image, struct checkpoint_size limit,
			     struct bh_err *err);

/* Closes an image and its ancestors, and removes a draft that was not committed. */
void checkpoint_folder_close(struct checkpoint_folder *image);
BH_DEFINE_AUTO(struct checkpoint_folder *, checkpoint_folder_close)
