/* Starts other programs, and turns a process into a daemon. */
#pragma once

#include <sys/types.h>

#include "base/err.h"

/* In a list of descriptors, this stands for /dev/null. */
#define BH_FD_NULL (-1)

struct bh_program {
	const char *path;
	char *const *argv;
	char *const *envp; /* NULL for an empty environment */

	/* These become its descriptors 0, 1, 2 and so on, and it gets no others. They stay ours. */
	const int *fds;
	size_t fd_count; /* from 3 to BH_FDS_MAX */

	uint64_t namespaces;   /* CLONE_NEW* flags */
	bool new_session;      /* signals from our terminal do not reach it */
	bool dies_with_thread; /* it is killed when the calling thread ends */
	bool signals_blocked;  /* it starts with all blocked, and not with none */

	/*
	 * Optional. Runs first in the child, which still has our descriptors and shares our memory,
	 * so it may only make system calls. Returns -1, with errno, on failure.
	 */
	int (*prepare)(const void *context);
	const void *context;
};

/*
 * Starts a program, with every signal's default action. Safe in a process with threads, and copies
 * no memory. Returns its pid once the exec has succeeded. After a failure no child is left.
 */
pid_t bh_spawn_program(const struct bh_program *program, int *pidfd, struct bh_err *err);

/*
 * Makes fds this process's descriptors 0, 1, 2 and so on, and closes all others. It makes only
 * system calls, so it suits a child of bh_clone. Returns 0 or -errno.
 */
int bh_install_fds(const int *fds, size_t count);

/*
 * Detaches this process from its caller, who may be reading our output to its end. stdin and stdout
 * become /dev/null, stderr becomes log_fd, which may be BH_FD_NULL, and all descriptors but those
 * in keep are closed. The process gets its own session, / as its directory, default signal actions
 * but for an ignored SIGPIPE, and the highest limit on descriptors. It does not fork.
 */
int bh_daemonize(int log_fd, const int *keep, size_t keep_count, struct bh_err *err);
