/*
 * How the file server has the supervisor join a socket or a FIFO in a volume to the guest's. A
 * guest thread waits meanwhile. Each request is one packet on a SOCK_SEQPACKET socket, and is
 * answered with one byte. The supervisor does not trust it.
 */
#pragma once

#include <inttypes.h>

#include "base/macro.h"

enum fs_bridge_op {
	/* With the file: the thread may be about to open it, or to connect. */
	FS_BRIDGE_USE,
	/*
	 * The thread is making a socket's file. If it is binding, a socket comes with the answer.
	 */
	FS_BRIDGE_MAKE,
	/* With the file, and with that socket, which is now bound to it. */
	FS_BRIDGE_MADE,
};

struct fs_bridge_request {
	uint32_t op;
	uint32_t thread;
	uint64_t superblock, node;
};

/* A synthetic directory's name is this prefix and then its id in hexadecimal. */
#define FS_SYNTHETIC_PREFIX "@"

/*
 * Binding to a name with this prefix there makes no file, but binds to the node whose id follows.
 */
#define FS_BIND_PREFIX "s"

/*
 * Where the agent finds such a node in the share. It takes the superblock, a prefix and the node.
 */
#define FS_BRIDGE_PATH "/" FS_SYNTHETIC_PREFIX "%" PRIx64 "/%s%" PRIx64
