/* The regular files that the guest has open. Directories need no handle. */
#pragma once

#include "fs/core/core.h"
#include "fs/core/ranges.h"
#include "fs/nodes/types.h"

struct fs_handle {
	uint64_t id;
	struct fs_node *node; /* holds a reference */
	struct fs_fd *fd;
	bool writable;
	bool mappable;	/* the guest can map it for writing */
	uint32_t mount; /* the number of the mount that it was opened through */
	struct fs_handle *prev, *next;

	/* These belong to locks/. */
	struct fs_owner *owners; /* of the record locks that were taken through it */
	struct fs_ranges flock;
	uint64_t last_tester; /* the owner that last sent F_GETLK through it */
	bool tried_guard;     /* it has tried for an exclusive lock on a database's guard byte */
	bool in_lease;	      /* it takes part in its node's lease */
};

/* The server's lock guards it, and every handle. */
struct fs_handles {
	struct fs_core *core;
	struct fs_ids ids;
	unsigned open_count, open_max; /* count the descriptors of handles, owners and leases */
};

void fs_handles_init(struct fs_handles *handles, struct fs_core *core, unsigned open_max);
void fs_handles_destroy(struct fs_handles *handles);

/* Returns -ENFILE if one more descriptor would leave too few for the rest of the process. */
int fs_handle_check_room(struct fs_handles *handles);

/* Locked. Makes a handle, which takes fd and a reference to the node. flags are the guest's. */
struct fs_handle *fs_handle_add(struct fs_handles *handles, struct fs_node *node, int fd,
				uint32_t flags);

/* Locked. Takes a handle out of the table and its node's list, for the caller to free. */
void fs_handle_remove(struct fs_handles *handles, struct fs_handle *handle);

/* Locked. Returns a handle by its id, or NULL unless it is a handle of that node. */
struct fs_handle *fs_handle_find(struct fs_handles *handles, const struct fs_node *node,
				 uint64_t id);

/* Gives a handle's descriptor with a reference, or returns -EBADF. */
int fs_handle_fd(struct fs_handles *handles, const struct fs_node *node, uint64_t id,
		 struct fs_fd **out);
