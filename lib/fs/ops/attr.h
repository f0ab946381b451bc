/*
 * Attributes and names as the guest gets them, and for how long it may keep them: for long where
 * the host's changes are reported to it, and otherwise briefly.
 */
#pragma once

#include "fs/core/fd.h"
#include "fs/protect/protect.h"
#include "fs/request/request.h"

#define FS_BRIEF_TIMEOUT_MS 500
#define FS_LONG_TIMEOUT_S (24 * 60 * 60)

/*
 * Locked. The host's number, unless the file is on another device than its superblock stands for,
 * as in an overlay whose layers are on several. Then only the low 32 bits, which git keeps, are.
 */
uint64_t fs_inode_number(struct fs_server *server, const struct fs_mount *mount, uint32_t device,
			 uint64_t ino);
void fs_inode_numbers_clear(struct fs_server *server);

/* Locked. */
void fs_attr_fill(struct fs_server *server, struct fs_node *node, const struct statx *stat,
		  struct fuse_attr_out *out);

int fs_reply_attr(struct fs_request *request, const struct statx *stat);

/* A sum of what changes with a file's content. Never 0. */
uint32_t fs_content_version(const struct statx *stat);

/* A name in a directory that is open. */
struct fs_place {
	struct fs_node *dir;
	struct fs_fd *fd;
	const char *name;
};

static inline void fs_place_close(struct fs_place *place)
{
	fs_fd_put(place->fd);
}

/* Takes the request's next argument as a name in dir. */
int fs_place_open(struct fs_request *request, struct fs_node *dir, struct fs_place *out);

/* Looks at what is in a place, and counts it as looked up by the guest. */
int fs_entry_look_up(struct fs_server *server, const struct fs_place *place,
		     struct fuse_entry_out *out);

/* The same for an anchor, in its superblock's made-up directory. */
int fs_entry_of_bind_source(struct fs_server *server, struct fs_node *node,
			    struct fuse_entry_out *out);

/* The same for a file that is open. With no name in place, it has none. */
int fs_entry_from_fd(struct fs_server *server, const struct fs_place *place, int fd,
		     struct fuse_entry_out *out);

/*
 * Every change that the guest makes, but a rename, starts at one of these two, which refuse what is
 * protected: a change to a name, or to a node. A handle can write only if it was opened through
 * them.
 */
int fs_place_open_to_change(struct fs_request *request, struct fs_node *dir, mode_t type,
			    struct fs_place *out);
int fs_open_to_change(struct fs_request *request, struct fs_fd **out);
