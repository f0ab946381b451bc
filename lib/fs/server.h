/*
 * A FUSE server for one directory tree and the mounts beneath it. It knows no transport. Every
 * request comes from a hostile kernel, which can rewrite it while we look. This is the only header
 * that code outside lib/fs includes, and ops/state.h lists the parts behind it.
 *
 * A thread that serves requests gets a working directory and a umask of its own, and changes its
 * file system ids, which clears its parent-death signal.
 */
#pragma once

#include "fs/core/config.h"
#include "jail/jail.h"
#include "policy/policy.pb-c.h"
#include "protocol/fs_owner.h"
#include "protocol/fs_write_back.h"

struct fs_server;

/* Returns a fanotify group of the kind that a server needs, or -1 with errno. */
int fs_new_watch_group(void);

/* Makes a server, sized by RLIMIT_NOFILE. Its background thread starts with the guest's mount. */
int fs_server_new(const struct fs_config *config, struct fs_server **out, struct bh_err *err);

/* These two abandon the parked requests. No call of fs_server_handle may be running. */
void fs_server_reset(struct fs_server *server);
void fs_server_free(struct fs_server *server);
BH_DEFINE_AUTO(struct fs_server *, fs_server_free)

/* Serves a request, and returns the size of its reply or FS_PARKED. It may block. Thread-safe. */
size_t fs_server_handle(struct fs_server *server, const struct fs_buffers *buffers);

/* The next functions touch no file, and any thread may call them. */

/* Guesses whether a request is one that the host's caches answer at once. */
bool fs_server_is_quick(struct fs_server *server, const struct fs_buffers *buffers);

/* Calls run while no parked request can be finished. It must not call the server. */
void fs_server_run_locked(struct fs_server *server, void (*run)(void *), void *argument);

/* Refuses, holds and hides in a tree from now on, as its description says. */
void fs_server_protect(struct fs_server *server, const Policy__Tree *tree);

/* Forgets what was protected beneath a folder that has left the share. */
void fs_server_unprotect(struct fs_server *server, const char *folder);

/* Takes a SOCK_SEQPACKET socket, which gets the path of each refusal as one packet. */
void fs_server_report_refusals(struct fs_server *server, int socket_fd);

/* Takes the socket of protocol/fs_bridge.h. With only_named, it is not used for sockets. */
void fs_server_bridge(struct fs_server *server, int socket_fd, bool only_named);

/* Records the guest's changes from now on. Call it at most once. */
void fs_server_keep_journal(struct fs_server *server, const struct fs_journal_config *config);

/* Hides what others may not read in the share's folder with this number: see nodes/public.h. */
void fs_server_show_only_public(struct fs_server *server, uint32_t tree);

/* Makes every new file one user's, as request/owners.h describes. Only the first call counts. */
void fs_server_set_owner(struct fs_server *server, const struct fs_owner *owner);

/* Reports on write-backs, with the failures in the files that one container has used. */
void fs_server_write_back_status(struct fs_server *server, uint32_t container,
				 struct fs_write_back_status *out);

/* The system calls that fs_server_handle needs, beyond the basic ones and those for threads. */
extern const struct jail_syscall fs_server_syscalls[];
