/* One FUSE request: a private copy of its arguments, and the guest's buffers for its reply. */
#pragma once

#include <linux/fuse.h>

#include "base/buffer.h"
#include "fs/core/core.h"
#include "fs/nodes/types.h"

/* One request reads or writes at most this many bytes, in at most this many buffers. */
#define FS_IO_MAX BH_MIB
#define FS_IOV_MAX 1024

struct fs_request {
	struct fs_core *core;
	const struct fs_buffers *buffers;
	struct fuse_in_header header;

	const void *args;      /* the opcode's fixed arguments, whose size has been checked */
	struct bh_reader rest; /* what follows them, except for the data of a write */
	struct fs_node *node;  /* the node that the header names */
	struct fs_node *other; /* a second node, which is released with the request */

	/* These belong to protect/, and name the folders in which no other may change a name. */
	uint64_t claimed[2];
	struct fs_request *next_claimant;
	bool has_claim;

	size_t room; /* for the reply, after its header */
	size_t reply_size;
};

/* A handler returns 0, -errno, or this once it has parked the request. */
#define FS_LATER 1

/* Copies the header and measures the buffers. Returns false if there is nothing to answer. */
bool fs_request_init(struct fs_request *request);

/* Copies size bytes from after the header. The caller frees them. */
void *fs_request_copy(const struct fs_request *request, size_t size);

/* Reads the next argument, which must be one component of a path and neither "." nor "..". */
int fs_request_name(struct fs_request *request, const char **out);

/* Appends to the reply. Returns 0, or -EINVAL if there is no room. */
int fs_reply(struct fs_request *request, const void *data, size_t size);

/* Writes the reply's header, and returns the size of the whole reply. */
size_t fs_request_end(struct fs_request *request, int result);

/* A request that will be answered later. The functions on it are Locked. */
struct fs_parked;

/*
 * How many requests may be parked. They must not fill the guest's queue of 1,024, or no unlock
 * could get through. A kind of request that ends the others' waits has a higher limit than they.
 */
enum fs_park_limit {
	FS_PARK_WAITERS = 1000,
	FS_PARK_BARRIERS = 1016,
	FS_PARK_FEED,
};

/* Parks a request. Returns NULL if as many as the limit are parked already. */
struct fs_parked *fs_park(struct fs_request *request, enum fs_park_limit limit);
void fs_parked_finish(struct fs_parked *parked, int result, const void *reply, size_t size);

/* Frees a parked request without touching the guest's buffers, as at a reset. Accepts NULL. */
void fs_parked_abandon(struct fs_parked *parked);
