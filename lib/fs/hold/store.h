/*
 * A folder's store, and the records and copies in it. But for the first, the functions need a
 * folder that is open to change. They return 0 or -errno, and keep the journal.
 */
#pragma once

#include "fs/hold/folder.h"

/* Sets folder->store, if there is one. */
int fs_store_open(struct fs_folder *folder);

/* Makes it if there is none. Fails with -EPERM in a tree that can hold nothing. */
int fs_store_make(struct fs_folder *folder);

/* Removes it if it is empty, and likewise each store that it lies in. */
void fs_store_prune(struct fs_folder *folder);

/* These record that the guest has removed the host's file, and take that back. */
int fs_store_mark_gone(struct fs_folder *folder, const char *name);
int fs_store_unmark(struct fs_folder *folder, const char *name);

/* Makes a copy of the host's file its new version, which the guest sees from then on. */
int fs_store_copy(struct fs_folder *folder, const char *name);

/* These are mkdirat, unlinkat and renameat2. */
int fs_site_make_dir(const struct fs_holding *holding, const struct fs_site *site, mode_t mode);
int fs_site_remove(const struct fs_holding *holding, const struct fs_site *site, int flags);
int fs_site_move(const struct fs_holding *holding, const struct fs_site *from,
		 const struct fs_site *to, unsigned flags);

/* Gives a file that we made the owner, mode and times of another. */
int fs_site_copy_attributes(const struct fs_site *site, const struct statx *stat);
