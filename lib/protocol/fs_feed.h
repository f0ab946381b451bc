/*
 * The change feed, between the file server and the agent. virtio-fs has no way to tell a guest that
 * the host changed a file. So the agent asks, with ioctls on the share's root, and acts each change
 * out with an ordinary system call. The server knows those calls, and answers them without touching
 * the host. The guest kernel then updates its caches, and raises inotify events, as for any change.
 */
#pragma once

#include <linux/ioctl.h>
#include <linux/limits.h>
#include <stdint.h>

enum fs_feed_kind {
	FS_FEED_REFRESH, /* what the guest knows of a name may be wrong */
	FS_FEED_CREATE,
	FS_FEED_REMOVE,
	FS_FEED_MOVE,
	FS_FEED_WRITE,
	FS_FEED_LOST,	       /* changes were missed: drop all that is not in use */
	FS_FEED_WAITERS,       /* these threads wait for a lock, and may have been signalled */
	FS_FEED_OVERFLOW,      /* those who watch these nodes have missed events */
	FS_FEED_SEEK_WATCHERS, /* answered by FS_FEED_WATCHING, if there are any */
	FS_FEED_MOUNT,	       /* a thread has met a mount that its container lacks */
};

enum fs_feed_flags {
	FS_FEED_DIR = 1 << 0,
	/* These four are for FS_FEED_WRITE. */
	FS_FEED_DATA = 1 << 1, /* cached pages are wrong */
	FS_FEED_MODIFY = 1 << 2,
	FS_FEED_ATTRIB = 1 << 3,
	FS_FEED_CLOSE = 1 << 4,
	FS_FEED_CYCLE = 1 << 8, /* of FS_FEED_WAITERS: they may be deadlocked */
};

#define FS_FEED_WAITERS_MAX 1024
#define FS_FEED_NODES_MAX 512

struct fs_feed_mount {
	uint32_t pid;
	uint32_t flags; /* of the host's mount, as from statfs */
	/* Strings: the path in the share to bind it from, and its path in the container. */
	char paths[2 * PATH_MAX];
};

struct fs_feed_change {
	uint32_t kind;
	uint32_t flags;
	union {
		/* Strings: a directory in the share and a name in it. A move has two such pairs. */
		char text[2 * (PATH_MAX + NAME_MAX + 1)];
		struct fs_feed_mount mount;
		uint32_t pids[FS_FEED_WAITERS_MAX + 1]; /* 0 ends them */
		uint64_t nodes[FS_FEED_NODES_MAX + 1];	/* likewise; none stands for all */
	};
};

/* Says that the last change has been acted out, and waits for another. */
#define FS_FEED_NEXT _IOR('b', 0xf0, struct fs_feed_change)
/* Waits until all that the host has changed so far has been acted out. */
#define FS_FEED_CATCH_UP _IO('b', 0xf1)
/* Ends a thread's wait for a lock. */
#define FS_FEED_INTERRUPT _IOW('b', 0xf2, uint32_t)
/* Says that a thread waits in F_SETLKW, which can deadlock, and not in F_OFD_SETLKW. */
#define FS_FEED_POSIX_WAIT _IOW('b', 0xe0, uint32_t)
/* Says that a process watches one of the share's files with inotify. */
#define FS_FEED_WATCHING _IO('b', 0xe1)

/* The process that calls FS_FEED_NEXT says by its file system group what it means by a call. */
#define FS_FEED_GID_ACT 0xfffffff0     /* the change itself */
#define FS_FEED_GID_REFRESH 0xfffffff1 /* a mknod that fails, but only after a lookup */
