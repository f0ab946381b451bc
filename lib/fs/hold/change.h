/*
 * The guest's changes, steered past the host's protected and hidden files. A folder must be open to
 * change, and need not lie in a tree. The functions return 0 or -errno, and keep the journal.
 */
#pragma once

#include "fs/hold/folder.h"

/* Gives the site at which to make a file of a type. If the name is taken, so is the site. */
int fs_hold_prepare(struct fs_folder *folder, const char *name, mode_t type, struct fs_site *out);

/* These two do what mkdirat and unlinkat do. The first applies the umask that it is given. */
int fs_hold_make_dir(struct fs_folder *folder, const char *name, mode_t mode, mode_t mask);
int fs_hold_remove(struct fs_folder *folder, const char *name, int flags);

/* Returns the layer in which a file of a type must be put, to take the place of an entry. */
enum fs_layer fs_hold_layer(const struct fs_folder *folder, const struct fs_entry *entry,
			    mode_t type);

/* Makes that layer ready for the file, and gives its site. */
int fs_hold_clear_way(struct fs_folder *folder, const struct fs_entry *entry, mode_t type,
		      struct fs_site *out);

/* Whether the file that fd has open must stay as it is. It is true if that cannot be told. */
bool fs_hold_covers(struct fs_holding *holding, int fd);

/*
 * Gives the guest a copy in place of such a file. Fails with -EPERM for a folder, and with -ESTALE
 * if the guest no longer sees the file.
 */
int fs_hold_copy(struct fs_holding *holding, int fd);
