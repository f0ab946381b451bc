/*
 * A FUSE server for one directory tree and the mounts beneath it. It knows no transport. Every
 * request comes from a hostile kernel, which can rewrite it while we look.
 *
 * A thread that serves requests gets a working directory and a umask of its own, and changes its
 * file system ids, which clears its parent-death signal.
 */
#pragma once

#include <sys/uio.h>

#include "jail/jail.h"
#include "protocol/fs_write_back.h"

struct fs_server;

/* Returns a fanotify group of the kind that a server needs, or -1 with errno. */
int fs_new_watch_group(void);

/* The server takes the descriptors, even on failure. */
struct fs_config {
	int root_fd;
	/* A detached clone of the process's /proc/self/fd, to reopen O_PATH descriptors through. */
	int proc_fds_fd;
	/* /proc/self/mountinfo, opened while root_fd was the root directory. */
	int mountinfo_fd;
	/* Optional, above 0: from fs_new_watch_group. Without it the server makes its own. */
	int watch_group_fd;

	/*
	 * Ends a request that fs_server_handle parked. Called on any thread, perhaps before that
	 * call has returned. It must not call the server.
	 */
	void (*finish)(void *context, uint64_t token, size_t reply_size);
	void *context;

	/* Optional: shows a warning to the user. It must not call the server, nor block for long.
	 */
	void (*notice)(const char *text);
};

/* Sizes its use of descriptors by RLIMIT_NOFILE. Its own thread starts with the guest's mount. */
int fs_server_new(const struct fs_config *config, struct fs_server **out, struct bh_err *err);

/* For both, no call of fs_server_handle may be running. Parked requests are never finished. */
void fs_server_reset(struct fs_server *server);
void fs_server_free(struct fs_server *server);
BH_DEFINE_AUTO(struct fs_server *, fs_server_free)

/*
 * From now on, refuses changes to what the patterns of policy/pattern.h match beneath top, a mount
 * point in the share that shows the host's host_top. NULL ends the patterns. These three touch no
 * file, and any thread may call them.
 */
void fs_server_protect(struct fs_server *server, const char *top, const char *host_top,
		       const char *const *patterns);

/* Forgets what was protected beneath a folder that has left the share. */
void fs_server_unprotect(struct fs_server *server, const char *folder);

/* Takes a SOCK_SEQPACKET socket, which gets the path of each refusal as one packet. */
void fs_server_report_refusals(struct fs_server *server, int socket_fd);

/* The failures are those in files that this container has used. Any thread may call it. */
void fs_server_write_back_status(struct fs_server *server, uint32_t container,
				 struct fs_write_back_status *out);

/* One request and the room for its reply. The arrays are needed only during the call. */
struct fs_buffers {
	const struct iovec *in;
	size_t in_count;
	const struct iovec *out;
	size_t out_count;
	uint64_t token; /* for finish */
};

/* The request waits for a lock or a change, and holds no thread meanwhile. */
#define FS_PARKED SIZE_MAX

/* Serves a request, and returns the size of its reply or FS_PARKED. It may block. Thread-safe. */
size_t fs_server_handle(struct fs_server *server, const struct fs_buffers *buffers);

/* What fs_server_handle needs, beyond the basic and the thread system calls. */
extern const struct jail_syscall fs_server_syscalls[];
