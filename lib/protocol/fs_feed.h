/*
 * The change feed tells a guest what the host has changed in the share, which virtio-fs cannot do.
 * The agent fetches each change with an ioctl on the share's root, and replays it with an ordinary
 * system call. The file server recognizes that call, and answers it without touching the host. The
 * guest's kernel then updates its caches and raises inotify events. See docs/file-cache.md.
 */
#pragma once

#include <linux/ioctl.h>
#include <linux/limits.h>
#include <stdint.h>

enum fs_feed_kind {
	FS_FEED_REFRESH, /* the guest must look a name up again */
	FS_FEED_CREATE,
	FS_FEED_REMOVE,
	FS_FEED_MOVE,
	FS_FEED_WRITE,
	FS_FEED_LOST,	       /* changes were skipped: drop each cache entry that is unused */
	FS_FEED_WAITERS,       /* these threads wait for a lock, and may have been signalled */
	FS_FEED_OVERFLOW,      /* the watchers of these nodes have missed events */
	FS_FEED_SEEK_WATCHERS, /* send FS_FEED_WATCHING if any process uses inotify */
	FS_FEED_MOUNT,	       /* a thread has reached a mount that its container lacks */
};

enum fs_feed_flags {
	FS_FEED_DIR = 1 << 0,
	/* These four are for FS_FEED_WRITE. */
	FS_FEED_DATA = 1 << 1, /* the guest's cached pages are out of date */
	FS_FEED_MODIFY = 1 << 2,
	FS_FEED_ATTRIB = 1 << 3,
	FS_FEED_CLOSE = 1 << 4,
	FS_FEED_CYCLE = 1 << 8, /* for FS_FEED_WAITERS: the threads may be deadlocked */
};

#define FS_FEED_WAITERS_MAX 1024
#define FS_FEED_NODES_MAX 512

struct fs_feed_mount {
	uint32_t pid;
	uint32_t flags; /* the flags that statfs gives for the host's mount */
	/* Two strings: the path in the share to bind from, and the path in the container. */
	char paths[2 * PATH_MAX];
};

struct fs_feed_change {
	uint32_t kind;
	uint32_t flags;
	union {
		/* Two strings: a directory in the share, and a name in it. A move has four. */
		char text[2 * (PATH_MAX + NAME_MAX + 1)];
		struct fs_feed_mount mount;
		uint32_t pids[FS_FEED_WAITERS_MAX + 1]; /* 0 ends the list */
		uint64_t nodes[FS_FEED_NODES_MAX + 1];	/* likewise; an empty list means all */
	};
};

/* Says that the last change has been replayed, and waits for the next. */
#define FS_FEED_NEXT _IOR('b', 0xf0, struct fs_feed_change)
/* Waits until all that the host has changed so far has been replayed. */
#define FS_FEED_CATCH_UP _IO('b', 0xf1)
/* Ends a thread's wait for a lock. */
#define FS_FEED_INTERRUPT _IOW('b', 0xf2, uint32_t)
/* Says that a thread waits in F_SETLKW, which can deadlock, and not in F_OFD_SETLKW. */
#define FS_FEED_POSIX_WAIT _IOW('b', 0xe0, uint32_t)
/* Says that a process watches one of the share's files with inotify. */
#define FS_FEED_WATCHING _IO('b', 0xe1)

/* The process that calls FS_FEED_NEXT marks its other calls with these file system groups. */
#define FS_FEED_GID_REPLAY 0xfffffff0  /* the call replays the change */
#define FS_FEED_GID_REFRESH 0xfffffff1 /* the call is a mknod that only forces a lookup */
