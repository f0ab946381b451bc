/* The requests that look names up and forget nodes, and the entries that the guest gets. */
#pragma once

#include "fs/ops/place.h"

fs_handler fs_op_lookup, fs_op_forget, fs_op_batch_forget;

/* Makes the entry for what is in a place, and counts it as looked up by the guest. */
int fs_entry_look_up(struct fs_server *server, const struct fs_place *place,
		     struct fuse_entry_out *out);

/* Does the same for a bind source, as its superblock's synthetic directory lists it. */
int fs_entry_of_bind_source(struct fs_server *server, struct fs_node *node,
			    struct fuse_entry_out *out);

/* Does the same for a file that is open. The place's name is NULL if the file has none. */
int fs_entry_from_fd(struct fs_server *server, const struct fs_place *place, int fd,
		     struct fuse_entry_out *out);

/* Locked. Records from each request's result whether its thread is retrying after ESTALE. */
void fs_note_retry(struct fs_server *server, const struct fs_request *request, int result);
