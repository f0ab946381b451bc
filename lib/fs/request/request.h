/* One FUSE request: a private copy of its arguments, and the guest's buffers for its reply. */
#pragma once

#include <linux/fuse.h>

#include "base/buffer.h"
#include "fs/nodes/node.h"

/* The most that one request reads or writes. */
#define FS_IO_MAX BH_MIB
#define FS_IOV_MAX 1024

struct fs_request {
	struct fs_server *server;
	const struct fs_buffers *buffers;
	struct fuse_in_header header;

	const void *args;      /* the opcode's fixed arguments, all there */
	struct bh_reader rest; /* what follows them, but for the data of a write */
	struct fs_node *node;  /* the header's */
	struct fs_node *other; /* see fs_request_other */

	/* The folders in which no other request may change a name. See protect.c. */
	uint64_t claimed[2];
	struct fs_request *next_claimant;
	bool has_claim;

	size_t room; /* for the reply, after its header */
	size_t reply_size;
};

/* A handler returns 0, -errno, or this once it has parked the request. */
#define FS_LATER 1

/* Copies the header and measures the buffers. False if there is nothing to answer. */
bool fs_request_init(struct fs_request *request);

/* Copies size bytes from after the header. The caller frees them. */
void *fs_request_copy(const struct fs_request *request, size_t size);

/* The next argument, which must be one part of a path and neither "." nor "..". */
int fs_request_name(struct fs_request *request, const char **out);

/* Finds the second node that a request names. */
int fs_request_other(struct fs_request *request, uint64_t id);

/* Describes size bytes of iov from an offset, or as many as there are. Returns the count. */
int fs_slice(const struct iovec *iov, size_t count, size_t offset, size_t size,
	     struct iovec out[static FS_IOV_MAX]);

/* Copies those bytes. */
void fs_gather(const struct iovec *iov, size_t count, size_t offset, void *out, size_t size);

/* Adds to the reply. Returns 0, or -EINVAL if there is no room. */
int fs_reply(struct fs_request *request, const void *data, size_t size);

/* Writes the reply's header, and returns the size of it all. */
size_t fs_request_end(struct fs_request *request, int result);

/* A request that will be answered later. The three are Locked. */
struct fs_parked;

/*
 * Parked requests must not fill the guest's queue of 1,024, or no unlock could get through. Those
 * that end the others' waits go further.
 */
enum fs_park_limit {
	FS_PARK_WAITERS = 1000,
	FS_PARK_BARRIERS = 1016,
	FS_PARK_FEED,
};

/* NULL if that many are parked already. */
struct fs_parked *fs_park(struct fs_request *request, enum fs_park_limit limit);
void fs_parked_finish(struct fs_parked *parked, int result, const void *reply, size_t size);
/* For a reset: the guest's buffers are not touched. Accepts NULL. */
void fs_parked_abandon(struct fs_parked *parked);
