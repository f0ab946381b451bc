/* A folder as the guest sees it. The functions that can fail return 0 or -errno. */
#pragma once

#include <dirent.h>
#include <limits.h>

#include "fs/hold/hold.h"
#include "fs/nodes/types.h"

/* It starts as { 0 }. */
struct fs_folder {
	struct fs_holding *holding;
	struct fs_tree *tree; /* is NULL if the guest sees just what the host has */
	struct fs_fd *fd;
	struct fs_fd *store; /* is NULL while nothing in the folder is held */
	char *path;	     /* in the tree, as the guest sees it */
	bool stored;	     /* it lies in a store, so the guest made all that it has */
	bool locked;	     /* it has the change lock until it is closed */
};

enum fs_layer {
	FS_LAYER_FOLDER, /* the folder itself */
	FS_LAYER_NEW,
	FS_LAYER_OWN,
};

/* What a name in a folder stands for. A type is 0 if there is no such file. */
struct fs_entry {
	const char *name;
	enum fs_layer layer;
	mode_t type;	   /* of the file that the guest sees */
	mode_t under_type; /* of the file that the folder itself has */
	bool hidden;	   /* that file is hidden */
	bool gone;	   /* the store records its removal */
};

/* A file's true place, as the *at system calls take one. It lasts as long as its folder's store. */
struct fs_site {
	int dir_fd;
	char name[NAME_MAX + sizeof(".gone")];
};

enum fs_folder_use {
	FS_FOLDER_TO_READ,
	FS_FOLDER_TO_CHANGE,
};

/* Opens the folder that fd has open. node is its node, or NULL. */
int fs_folder_open(struct fs_holding *holding, struct fs_node *node, struct fs_fd *fd,
		   enum fs_folder_use use, struct fs_folder *out);

/* Opens a folder that the guest sees in another. */
int fs_folder_enter(const struct fs_folder *parent, const struct fs_entry *entry,
		    struct fs_folder *out);
void fs_folder_close(struct fs_folder *folder);

/* Returns a name's path in the tree. The caller frees it. */
char *fs_folder_path(const struct fs_folder *folder, const char *name);

/* Whether a file of a type may not be changed or made under a name in the folder itself. */
bool fs_folder_holds(const struct fs_folder *folder, const char *name, mode_t type);
bool fs_folder_hides(const struct fs_folder *folder, const char *name, mode_t type);

/* Whether a name is kept for stores. The guest can neither see nor make it. */
bool fs_is_reserved(const char *name);

int fs_folder_find(const struct fs_folder *folder, const char *name, struct fs_entry *out);

/* These give the site of a name in a layer, and of the file that the guest sees under a name. */
struct fs_site fs_folder_site(const struct fs_folder *folder, const char *name,
			      enum fs_layer layer);
int fs_folder_resolve(const struct fs_folder *folder, const char *name, struct fs_site *out);

/* Appends a struct dirent64 for each name that the guest sees, with "." and "..". */
int fs_folder_list(const struct fs_folder *folder, struct bh_buf *records);

/* Does the same for the names that a directory really has. */
int fs_read_records(int dir_fd, struct bh_buf *records);

/* Steps through such records, without "." and "..". *at starts at 0, and NULL ends them. */
const struct dirent64 *fs_next_record(const struct bh_buf *records, size_t *at);
