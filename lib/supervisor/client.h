/*
 * Starts bulkhead-supervisor, and calls it. Each supervisor serves one sandbox, on a socket in that
 * sandbox's folder, with the services of protocol/sandbox.proto and protocol/supervisor.proto.
 */
#pragma once

#include <sys/types.h>

#include "base/err.h"
#include "base/fd.h"
#include "base/spawn.h"
#include "protocol/sandbox.pb-c.h"
#include "protocol/supervisor.pb-c.h"

/*
 * Spawns a supervisor that listens in a folder, logs where we do, and waits for its first call.
 * Returns its pidfd; we are its parent. No other supervisor may be using the folder. Unless we are
 * root, it is the root of a user namespace of its own.
 */
int supervisor_spawn(int dir_fd, const char *id, struct bh_err *err);

/* Starts any program in that way: as root, or as the root of a new user namespace. */
int supervisor_spawn_as_root(struct bh_program program, int *pidfd, struct bh_err *err);

/*
 * Each calls a method, of Sandbox or of Supervisor. message, fds and reply may be NULL. -ESRCH if
 * the supervisor has ended.
 */
int supervisor_call_sandbox(int dir_fd, const char *method, const void *message,
			    const struct bh_fds *fds, void *reply, struct bh_err *err);
int supervisor_call(int dir_fd, const char *method, const void *message, const struct bh_fds *fds,
		    void *reply, struct bh_err *err);

/* Calls a method of Sandbox that waits for the guest, and gives up after timeout_ms. */
int supervisor_ask(int dir_fd, const char *method, const void *message, int timeout_ms, void *reply,
		   struct bh_err *err);

/* Calls Join, with a new socket in the mate's folder. standin is its link and its pidfd. */
int supervisor_join(int wanted_dir_fd, int dir_fd, const Supervisor__V1__CreateRequest *request,
		    struct bh_fds standin, struct bh_err *err);

/* A process that we have asked a supervisor for. */
struct supervised {
	uint32_t number;
	struct bh_fds streams; /* sockets: stdin, stdout, and stderr unless that shares stdout */
	int lease_fd;
};
#define SUPERVISED_NONE ((struct supervised){ .lease_fd = -1 })

int supervisor_create(int dir_fd, const Sandbox__V1__CreateRequest *request,
		      struct supervised *init, struct bh_err *err);
int supervisor_exec(int dir_fd, const Sandbox__V1__ExecRequest *request, struct supervised *out,
		    struct bh_err *err);
int supervisor_attach(int dir_fd, uint32_t number, struct supervised *out, struct bh_err *err);

/* Closes the streams and ends the lease. Suits bh_auto. */
void supervised_close(struct supervised *process);

/* Stops the folder's sandbox, if it has one, and cleans up after it, even if it does not answer. */
int supervisor_stop(int dir_fd, struct bh_err *err);

/* Calls Processes or Stats, or its counterpart if the container is a shim's. */
int supervisor_observe(int dir_fd, const char *id, const char *method, void *reply,
		       struct bh_err *err);
