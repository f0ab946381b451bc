/* What the caller of create, run or exec gets: a stand-in, its pid, and perhaps a terminal. */
#pragma once

#include "cli.h"
#include "protocol/agent.pb-c.h"
#include "runc/standin.h"
#include "runc/state.h"
#include "terminal.h"

struct caller_args {
	bool detach;
	const char *console_socket;
	const char *pid_file;
	const char *pidfd_socket;
	int64_t preserve_fds;
};

/* For the option table of a command whose arguments hold a struct caller_args named caller. */
#define CALLER_OPTIONS(type)                                                     \
	CLI_STRING("console-socket", 0, type, caller.console_socket, "PATH",     \
		   "send the terminal's master to this unix socket"),            \
		CLI_STRING("pid-file", 0, type, caller.pid_file, "FILE",         \
			   "write the stand-in's pid here"),                     \
		CLI_STRING("pidfd-socket", 0, type, caller.pidfd_socket, "PATH", \
			   "send a pidfd of the stand-in to this unix socket"),  \
		CLI_INTEGER("preserve-fds", 0, type, caller.preserve_fds, "N",   \
			    "must be 0: descriptors cannot enter a virtual machine")

/* What the shell's job control stops and continues along with us. */
enum caller_job {
	CALLER_JOB_CONTAINER, /* every process of the container */
	CALLER_JOB_EXEC,      /* an exec's process group */
};

struct caller {
	const struct caller_args *args;
	struct standin standin;
	int master_fd; /* of the terminal that is to be sent */
	struct terminal terminal;
	Agent__ProcessOptions options; /* for the request, once the stand-in is started */

	/* In the foreground. */
	int signal_fd;
	const struct state *state;
	enum caller_job job;
};
#define CALLER_NONE                                                \
	((struct caller){ .standin = STANDIN_NONE,                 \
			  .master_fd = -1,                         \
			  .terminal = TERMINAL_NONE,               \
			  .options = AGENT__PROCESS_OPTIONS__INIT, \
			  .signal_fd = -1 })

/* Starts the stand-in. In the foreground, process gets the size of our terminal. */
int caller_open(struct caller *caller, const struct caller_args *args, Oci__Process *process,
		struct bh_err *err);

/* Once the process exists: hands over the terminal, the pidfd and the pid. */
int caller_announce(struct caller *caller, struct bh_err *err);

/* From now on signals are kept for the process, and our terminal is raw. Nothing if detached. */
int caller_take_foreground(struct caller *caller, const struct state *state, enum caller_job job,
			   struct bh_err *err);

/* Passes signals and typing on until the stand-in ends. Returns its status, or 0 if detached. */
int caller_wait(struct caller *caller, struct bh_err *err);

/* Restores our terminal. The stand-in lives on. Suits bh_auto. */
void caller_close(struct caller *caller);
