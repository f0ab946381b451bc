/*
 * Held changes and hidden files. The guest sees each folder as the host has it, less what is hidden
 * and overlaid with the folder's store, whose form protocol/held.h gives. So it reads back what it
 * wrote, while the host keeps its own version of each protected file.
 *
 * Like the refusals in protect/, this goes by the paths that the host's kernel gives. The stores
 * are the only state, and every step leaves them consistent, so a kill loses nothing.
 */
#pragma once

#include "fs/hold/tree.h"
#include "fs/journal/recorder.h"

/* It outlasts a reset. */
struct fs_holding {
	struct fs_core *core;
	const struct fs_recorder *recorder;
	/*
	 * Says that the guest's file is now the one that fd has open, as after a copy. With -1, a
	 * folder is gone for the guest although the host keeps it.
	 */
	void (*replaced)(void *context, const struct statx *old, int fd);
	void *context;

	atomic_bool active;    /* stays set */
	struct fs_tree *trees; /* the server's lock guards the list */
	/*
	 * Is held from the verdict on a change until its system call has returned. It is recursive,
	 * and is taken after a claim of protect/ and before every other lock.
	 */
	pthread_mutex_t change_lock;
};

/* The caller sets replaced and context. */
void fs_holding_init(struct fs_holding *holding, struct fs_core *core,
		     const struct fs_recorder *recorder);
void fs_holding_destroy(struct fs_holding *holding);

/* These two do the work of fs_server_protect and _unprotect. */
void fs_holding_add(struct fs_holding *holding, const Policy__Tree *description);
void fs_holding_remove(struct fs_holding *holding, const char *folder);

/* Returns the innermost tree that has a path of the share, with a reference, or NULL. */
struct fs_tree *fs_holding_find(struct fs_holding *holding, const char *path);
