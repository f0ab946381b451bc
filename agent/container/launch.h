/*
 * The life of a new process, from its clone to its execve. It tells the agent how it is doing over
 * a SOCK_SEQPACKET socket, which closes when the program starts.
 */
#pragma once

#include "base/err.h"
#include "protocol/agent.pb-c.h"

#define LAUNCH_NAMESPACES_MAX 8

struct launch_namespace {
	int type; /* CLONE_NEW* */
	int pidfd;
};

struct launch {
	Agent__CreateRequest *container;
	const Oci__Process *process;
	const Agent__ProcessOptions *options; /* may be NULL */
	bool is_init;			      /* then it builds the container */

	int cgroup_fd;
	int new_namespaces; /* CLONE_NEW* */
	struct launch_namespace joined[LAUNCH_NAMESPACES_MAX];
	size_t joined_count;

	int control_fd;
	int door_fd;	  /* see net/claims.h; or -1 */
	int stdio_fds[3]; /* -1 with a terminal */
};

struct launch_report {
	enum {
		LAUNCH_FORKED,	 /* pid, whose pidfd is attached, goes on once it is sent a byte */
		LAUNCH_TERMINAL, /* the master is attached */
		LAUNCH_READY,	 /* an init goes on once it is sent a byte */
		LAUNCH_FAILED,
	} kind;
	pid_t pid;
	struct bh_err err;
};

/* Clones a process into its cgroup, and returns its pid. */
pid_t launch_start(const struct launch *launch, int *pidfd, struct bh_err *err);
