#include <inttypes.h>
#include <poll.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/message.h"
#include "base/process.h"
#include "base/thread.h"
#include "checkpoint/folder.h"
#include "commands.h"
#include "criu_args.h"
#include "runc/state.h"
#include "supervisor/client.h"

#define PROGRESS_INTERVAL_MS 200
#define EXIT_WAIT_MS 10000
#define ERASE_LINE "\r\033[K"

struct checkpoint_args {
	struct criu_args criu;
	const char *parent_path;
	bool leave_running;
	bool pre_dump;
};

struct progress {
	const char *image_path;
	int alive_fd;
};

static void *show_progress(void *argument)
{
	const struct progress *progress = argument;
	bool shown = false;

	for (; bh_wait_fd(progress->alive_fd, POLLIN, PROGRESS_INTERVAL_MS) == -ETIMEDOUT;
	     shown = true)
		fprintf(stderr, ERASE_LINE "checkpoint: %" PRIu64 " MiB written",
			checkpoint_folder_draft_size(progress->image_path).bytes / BH_MIB);
	if (shown)
		fputs(ERASE_LINE, stderr);
	return NULL;
}

/* The end of one pipe stops the display of progress, and tells the supervisor if we die. */
static int request_checkpoint(const struct state *state, const Checkpoint__Options *options,
			      struct bh_err *err)
{
	bh_auto(bh_fds_close) struct bh_fds alive = { 0 };
	struct progress progress = { options->image_path };
	pthread_t thread = 0;
	bool showing;
	int result;

	if (pipe(alive.fd) < 0)
		return bh_fail(err, errno, "make a pipe");
	alive.count = 1;
	progress.alive_fd = alive.fd[0];
	showing = isatty(STDERR_FILENO) &&
		  bh_thread_start(&thread, show_progress, &progress, err) == 0;
	result = supervisor_call(state->dir_fd, "Checkpoint", options, &alive, NULL, err);
	close(alive.fd[1]);
	if (showing)
		pthread_join(thread, NULL);
	return result;
}

/* As under runc, a container that has ended in its checkpoint is deleted too. */
static int delete_container(const struct state *state, struct bh_err *err)
{
	bh_auto(bh_closep) int pidfd = host_process_find(state->record->standin);

	if (pidfd >= 0) /* it may have output left to pass on */
		bh_process_await(pidfd, EXIT_WAIT_MS);
	return state_destroy(state, err);
}

static int checkpoint_run(const struct cli_call *call, struct bh_err *err)
{
	bh_auto(bh_message_freep) Checkpoint__Options *options = NULL;
	bh_auto(state_freep) struct state *state = NULL;
	const struct checkpoint_args *args = call->args;

	if (criu_args_read(&args->criu, &options, err) < 0 ||
	    state_load(call->globals->root, call->operands[0], &state, err) < 0)
		return bh_err_result(err);
	if (args->parent_path && *args->parent_path)
		options->parent_path = bh_strdup(args->parent_path);
	options->has_leave_running = options->leave_running = args->leave_running;
	options->has_pre_dump = options->pre_dump = args->pre_dump;
	if (request_checkpoint(state, options, err) < 0)
		return bh_err_result(err);
	return args->leave_running || args->pre_dump ? 0 : delete_container(state, err);
}

static const struct cli_option checkpoint_options[] = {
	CRIU_OPTIONS(struct checkpoint_args),
	CLI_FLAG("leave-running", 0, struct checkpoint_args, leave_running,
		 "let the container go on afterwards"),
	CLI_FLAG("pre-dump", 0, struct checkpoint_args, pre_dump,
		 "save only memory, as the parent of a later checkpoint"),
	CLI_STRING("parent-path", 0, struct checkpoint_args, parent_path, "DIR",
		   "save only what has changed since this pre-dump (relative to --image-path)"),
	CLI_END,
};

const struct cli_command cmd_checkpoint = {
	.name = "checkpoint",
	.operands = "ID",
	.summary = "save a container's processes to a folder, and delete it",
	.min_operands = 1,
	.max_operands = 1,
	.options = checkpoint_options,
	.args_size = sizeof(struct checkpoint_args),
	.run = checkpoint_run,
};
