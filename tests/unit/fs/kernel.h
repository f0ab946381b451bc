/*
 * Plays a guest kernel to a file server. The share is a tmpfs in a mount namespace of the test's
 * own. Beside it lies "outside", which holds the file "secret".
 */
#pragma once

#include <linux/fuse.h>

#include "fs/server.h"
#include "protocol/fs_feed.h"

#define ROOT FUSE_ROOT_ID
/* What stands for the error of a request that has not been answered. */
#define PARKED 1

struct reply {
	int error; /* 0, -errno or PARKED */
	size_t size;
	struct fuse_out_header header;
	union {
		struct {
			struct fuse_entry_out entry;
			struct fuse_open_out created;
		};
		struct fuse_attr_out attr;
		struct fuse_open_out opened;
		struct fuse_lk_out lock;
		struct {
			struct fuse_ioctl_out ioctl;
			struct fs_feed_change change;
		};
		char text[16384];
	};
};

struct request {
	uint32_t opcode;
	uint64_t node;
	const void *args;
	size_t args_size;
	const char *name, *name2;
	const void *data;
	size_t data_size;
	uint32_t uid, gid, pid;
};

#define ARGS(type, ...)                                    \
	.args = &(struct fuse_##type##_in){ __VA_ARGS__ }, \
	.args_size = sizeof(struct fuse_##type##_in)

extern struct fs_server *server;

/* cmocka fixtures. Each aborts on failure. */
int kernel_start(void **unused);
int kernel_stop(void **unused);
#define kernel_test(name) cmocka_unit_test_setup_teardown(name, kernel_start, kernel_stop)

/* Sends FUSE_INIT. */
void kernel_mount(void);

/* Runs a script in the share as another process. True if it succeeds. */
bool host(const char *script);

/* The reply lasts until the thread has sent 16 more requests. */
struct reply *send_request(const struct request *request);
#define ask(...) send_request(&(struct request){ __VA_ARGS__ })

/* Waits until a parked request is answered, and returns its error. PARKED after timeout_ms. */
int await_reply(struct reply *reply, int timeout_ms);

/* Looks up each part of a path from the root. 0 if one is missing. */
uint64_t walk(const char *path);

/* These return the reply's error. */
int forget(uint64_t node);
int open_node(uint64_t node, uint32_t flags, uint64_t *handle);
int release(uint64_t node, uint64_t handle);
int write_text(uint64_t node, uint64_t handle, const char *text);
int move(uint64_t from_dir, const char *from, uint64_t to_dir, const char *to);

/* Opens, reads and releases. NULL on failure. */
const char *read_text(uint64_t node);

size_t count_descriptors(void);
