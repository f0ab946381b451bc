/*
 * Runs criu, from the guest image's extras. These calls block, so the agent's own process never
 * makes them.
 */
#pragma once

#include "agent/checkpoint/criu.pb-c.h"
#include "base/buffer.h"
#include "base/err.h"
#include "protocol/agent.pb-c.h"

/* Sets an optional scalar of a protobuf message. */
#define CRIU_SET(message, field, value) ((message)->has_##field = true, (message)->field = (value))

struct criu_run {
	uint32_t container;
	Criu__Options *options; /* never freed: the process that runs criu ends with it */
	int cancel_fd;		/* -1, or a socket whose end makes criu fail at its next write */

	/*
	 * Optional. Called at each stage, while criu waits; a failure aborts the run. *fd is -1, or
	 * a descriptor that it may take.
	 */
	int (*notified)(const struct criu_run *run, const Criu__Notice *notice, int *fd,
			struct bh_err *err);
	void *context;
};

/* Opens the image, and fills in the options that a dump and a restore share. */
int criu_prepare(struct criu_run *run, const Agent__Image *image, struct bh_err *err);

/* Gives a restore fd in place of what the image calls key. fd must stay open across exec. */
void criu_inherit_fd(struct criu_run *run, const char *key, int fd);

/*
 * Skips the low pids of the guest's own pid namespace. Processes are restored under their old pids,
 * which must not be among those that a guest gives to its kernel, its agent and criu.
 */
void criu_skip_early_pids(void);

/* Runs criu. Returns the pid of a restored process, or 0. An error quotes criu's reason. */
pid_t criu_perform(const struct criu_run *run, Criu__Type type, struct bh_err *err);

/* These two save criu's probes of this kernel in an image, and load them from one. */
void criu_save_probes(int images_fd);
void criu_load_probes(int images_fd);

/* Our own files in an image: the names of the first process's stdio, a line each, and the CPU. */
#define CRIU_STDIO_FILE "stdio"
#define CRIU_CPU_FILE "cpu"

/* Appends the end of the last run's log for a container, and removes the log. Does not block. */
void criu_take_log(uint32_t container, struct bh_buf *out);

/* Appends the first few errors in a log, on one line. */
void criu_summarize(const char *log, struct bh_buf *out);
