/* What the file server's transport gives it: descriptors, callbacks and each request's buffers. */
#pragma once

#include <stdint.h>
#include <sys/uio.h>

/* The server takes the descriptors, even if it fails to start. */
struct fs_config {
	int root_fd;
	/* A detached clone of the process's /proc/self/fd, to reopen O_PATH descriptors through. */
	int proc_fds_fd;
	/* /proc/self/mountinfo, opened while root_fd was the root directory. */
	int mountinfo_fd;
	/* A group from fs_new_watch_group. Unless it is above 0, the server makes its own. */
	int watch_group_fd;

	/*
	 * Ends a request that fs_server_handle parked. It is called on any thread, perhaps before
	 * that call has returned, and must not call the server.
	 */
	void (*finish)(void *context, uint64_t token, size_t reply_size);
	void *context;

	/* Shows a warning to the user, or is NULL. It must not call the server or block long. */
	void (*notice)(const char *text);
};

/* A journal of the guest's changes, in the format of journal/format.h. */
struct fs_journal_config {
	int fd, contents_fd; /* the server takes them; only the header has been written */
	uint64_t contents_max;
	/* For each mount, its path in the share, and then on the host or "" to leave it out. NULL
	 * ends them. */
	const char *const *paths;
};

/* One request and the room for its reply. The arrays are needed only during the call. */
struct fs_buffers {
	const struct iovec *in;
	size_t in_count;
	const struct iovec *out;
	size_t out_count;
	uint64_t token; /* is passed to finish */
};

/* This reply size says that the request waits for a lock or a change, without holding a thread. */
#define FS_PARKED SIZE_MAX
