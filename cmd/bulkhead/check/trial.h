/*
 * The place where check runs its containers: a child process with a mount and a network namespace
 * of its own, whose working directory is a tmpfs. It runs bulkhead's commands as a user would.
 * However its parent ends, the child deletes the containers and removes the folder.
 */
#pragma once

#include "cli.h"
#include "settings/settings.h"

#define TRIAL_ROOTFS "rootfs"
#define TRIAL_PROGRAM "bulkhead-selftest"

struct trial {
	const struct globals *globals;
	const struct settings *settings;
	enum vm_engine engine;
	char *dir;
	int parent_fd; /* reaches its end when the trial is to stop */
};

/*
 * Calls work in that child, and returns its result as an exit status. After a signal that ends a
 * program, it waits for the child to clean up, and then dies of that signal.
 */
int trial_run(struct trial *trial, int (*work)(struct trial *trial, void *context), void *context,
	      struct bh_err *err);

bool trial_is_cancelled(const struct trial *trial);

/* Waits for poll events, for as long as a start may take. -ECANCELED if the trial is to stop. */
int trial_wait(const struct trial *trial, int fd, short events, struct bh_err *err);

/* A running command. Its stdin and stdout are pipes, and its stderr is kept. */
struct trial_command {
	int pidfd, input_fd, output_fd, log_fd;
};
#define TRIAL_COMMAND_NONE ((struct trial_command){ -1, -1, -1, -1 })

#define TRIAL_WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

int trial_start(const struct trial *trial, const char *const *words, struct trial_command *out,
		struct bh_err *err);

/* Ends its input and waits for it. If it fails, err has what it said. */
int trial_finish(const struct trial *trial, struct trial_command *command, struct bh_err *err);

/* Starts a command and waits for it. */
int trial_do(const struct trial *trial, const char *const *words, struct bh_err *err);

/* Returns the first warning that a command has logged, or NULL. The caller frees it. */
char *trial_warning(const struct trial_command *command);

/* Kills it if it still runs. Suits bh_auto. */
void trial_command_close(struct trial_command *command);

/* Deletes every container of the trial, and waits for their processes to end. */
void trial_sweep(const struct trial *trial);
