/*
 * The owners of files, for a guest that works as one user of the host. Every file that the guest
 * makes is that user's on the host. The guest can still give a file to somebody else, as tar does
 * under sudo, but only the server remembers that. Until fs_owners_set, ids pass unchanged.
 */
#pragma once

#include "fs/request/request.h"
#include "protocol/fs_owner.h"

/* Starts as { 0 }. The server's lock guards the table. */
struct fs_owners {
	atomic_bool mapped;
	struct fs_owner user; /* constant once mapped is set */
	struct fs_given_file *given;
};

void fs_owners_destroy(struct fs_owners *owners);

/* Only the first call counts. */
void fs_owners_set(struct fs_owners *owners, const struct fs_owner *user);

/* Puts the host's ids in a request that comes from the user. */
void fs_owners_translate(const struct fs_owners *owners, struct fuse_in_header *header);

/* Makes this thread act as whoever is to own the request's new files. */
void fs_owners_act_for(const struct fs_owners *owners, const struct fuse_in_header *header);

/* Locked. Sets the owner and the group that the guest sees. */
void fs_owners_show(const struct fs_owners *owners, const struct fs_node *node,
		    const struct statx *stat, struct fuse_attr *out);

/* Gives the request's file, open as fd, to the guest's ids. -1 keeps one. Returns 0 or -errno. */
int fs_owners_change(struct fs_owners *owners, const struct fs_request *request, int fd,
		     uint32_t uid, uint32_t gid);

/* Notes who has just made a file, which is name in dir_fd, and corrects the reply's attr. */
void fs_owners_note_new(struct fs_owners *owners, const struct fs_request *request, int dir_fd,
			const char *name, struct fuse_attr *attr);
