/*
 * The tools that run commands. A job's output and status go to files in its sandbox, so nothing is
 * lost between two polls, and a fork has them too.
 */
#include <inttypes.h>
#include <signal.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "guest.h"
#include "mcp/clip.h"
#include "mcp/message.h"
#include "mcp/tool.h"
#include "text.h"

#define SHELL "/bin/bash"		/* envd takes /bin/sh where there is none */
#define COMMAND_SIZE_MAX (127 * BH_KIB) /* Linux takes 128 KiB in one argument */
#define KILL_TIMEOUT_MS 5000

#define JOBS_FOLDER "/var/tmp/bulkhead-jobs/"
/* A job lasts as long as what it has put in the background, so that a stop still reaches that. */
#define JOB_SCRIPT "(trap wait EXIT; eval \"set --; $2\") >>\"$1.log\" 2>&1; echo $? >\"$1.status\""
#define STATUS_SIZE_MAX 4

#define COMMAND                                                             \
	TOOL_PARAMETER(command, TEXT, "A line or a script for bash.", true, \
		       .most = COMMAND_SIZE_MAX)
#define CWD                                                                                       \
	TOOL_PARAMETER(cwd, TEXT, "The folder to run it in. By default that is the home folder.", \
		       .most = PATH_MAX)

/* A cancellation waits for this, as a process could otherwise be left with nobody to end it. */
static int insist(struct tool_run *run, const Envd__Request *request, char *action,
		  Envd__Reply **opening, struct bh_err *err)
{
	int result;

	run->guest.access.action = action;
	run->guest.client_fd = -1;
	result = guest_ask(&run->guest, request, opening, err);
	run->guest.client_fd = run->client->client_fd;
	run->guest.access.n_args = 0;
	return result;
}

static int start(struct tool_run *run, Envd__Request request, char **args, size_t count,
		 Envd__Reply **opening, struct bh_err *err)
{
	Envd__Command command = ENVD__COMMAND__INIT;

	command.cmd = SHELL;
	command.args = args;
	command.n_args = count;
	command.cwd = run->args.cwd;
	request.kind = ENVD__REQUEST__KIND__START;
	request.command = &command;
	run->guest.access.args = &run->args.command;
	run->guest.access.n_args = 1;
	return insist(run, &request, "Start", opening, err);
}

/* The request names the process. It is no failure if that has ended. */
static int kill_process(struct tool_run *run, Envd__Request request, struct bh_err *err)
{
	int result;

	request.kind = ENVD__REQUEST__KIND__SIGNAL;
	request.has_signal = true;
	request.signal = SIGKILL;
	run->guest.deadline_ms = bh_deadline_ms(KILL_TIMEOUT_MS);
	result = insist(run, &request, "SendSignal", NULL, err);
	return result == -ENOENT ? 0 : result;
}

struct outputs {
	struct clip out, errors;
};

static void outputs_free(struct outputs *outputs)
{
	clip_free(&outputs->out);
	clip_free(&outputs->errors);
}

/* Gathers a process's output until the guest's deadline, and gives the reply that has its exit. */
static int await_exit(struct tool_run *run, struct outputs *outputs, Envd__Reply **last,
		      struct bh_err *err)
{
	for (int64_t deadline_ms = run->guest.deadline_ms;;) {
		bh_auto(bh_message_freep) Envd__Reply *reply = NULL;

		if (guest_await(&run->guest, deadline_ms, err) < 0 ||
		    guest_receive(&run->guest, &reply, err) < 0)
			return bh_err_result(err);
		if (reply->exit) {
			*last = bh_take(&reply);
			return 0;
		}
		if (!reply->output)
			return guest_refuse_garbage(err);
		clip_add(reply->output->stream == ENVD__OUTPUT__STREAM__STDERR ? &outputs->errors
									       : &outputs->out,
			 reply->output->data.data, reply->output->data.len);
		if (tool_check(run, deadline_ms, err) < 0)
			return bh_err_result(err);
	}
}

static void tell_exit(struct tool_run *run, const Envd__Exit *exit)
{
	run->failed = exit->has_signal || exit->status != 0;
	if (exit->timed_out)
		bh_buf_printf(&run->text,
			      "The command was killed at its timeout of %" PRIu64
			      " seconds. Use start_command for one that takes longer.\n",
			      run->args.timeout_seconds);
	else if (exit->has_signal)
		bh_buf_printf(&run->text, "The command was killed by signal %u.\n", exit->signal);
	else
		bh_buf_printf(&run->text, "exit_code: %u\n", exit->status);
}

static int run_command(struct tool_run *run, struct bh_err *err)
{
	bh_auto(bh_message_freep) Envd__Reply *opening = NULL, *last = NULL;
	Envd__Request request = ENVD__REQUEST__INIT, process = ENVD__REQUEST__INIT;
	bh_auto(outputs_free) struct outputs outputs = { 0 };
	char *args[] = { "-l", "-c", run->args.command };
	struct bh_err ignored;
	int result;

	request.has_timeout_ms = true;
	request.timeout_ms = run->args.timeout_seconds * 1000;
	if (start(run, request, args, bh_countof(args), &opening, err) < 0)
		return bh_err_result(err);
	process.has_pid = true;
	process.pid = opening->pid;
	run->guest.deadline_ms = bh_deadline_ms((int64_t)request.timeout_ms + KILL_TIMEOUT_MS);
	result = await_exit(run, &outputs, &last, err);
	if (result < 0)
		kill_process(run, process, &ignored);
	else
		tell_exit(run, last->exit);
	clip_write(&outputs.out, "stdout", &run->text);
	clip_write(&outputs.errors, "stderr", &run->text);
	return result;
}

const struct tool tool_run_command = {
	"run_command",
	"Runs a shell command in a sandbox, waits for it, and returns its exit code, stdout and stderr. "
	"Each call has a new shell, with no input. Long output is cut in the middle. "
	"The command is killed at its timeout, so use start_command for servers, and for builds or installs that may take longer.",
	TOOL_PARAMETERS(TOOL_SANDBOX_ID, COMMAND, CWD, TOOL_TIMEOUT),
	.enters = true,
	.run = run_command,
};

/* The log is made first, so that a poll never comes before it. */
static int start_command(struct tool_run *run, struct bh_err *err)
{
	bh_auto(bh_freep) char *id = mcp_new_id(), *stem = bh_format(JOBS_FOLDER "%s", id);
	bh_auto(bh_freep) char *log = bh_format("%s.log", stem);
	bh_auto(bh_message_freep) Envd__Reply *made = NULL;
	char *args[] = { "-l", "-c", JOB_SCRIPT, "bash", stem, run->args.command };
	Envd__Request request = ENVD__REQUEST__INIT;

	request.tag = id;
	if (tool_upload(run, log, &(struct bh_buf){ 0 }, &made, err) < 0 ||
	    start(run, request, args, bh_countof(args), NULL, err) < 0)
		return bh_err_result(err);
	if (mcp_is_cancelled(run->client))
		return kill_process(run, request, err);
	bh_buf_printf(&run->text,
		      "job_id: %s\nIts output goes to %s. Follow it with poll_command.\n", id, log);
	return 0;
}

const struct tool tool_start_command = {
	"start_command",
	"Starts a shell command in a sandbox, and returns a job_id at once. Use it for servers and for anything slow. "
	"It runs until it exits, is stopped, or its sandbox ends. poll_command gives its output and exit code.",
	TOOL_PARAMETERS(TOOL_SANDBOX_ID, COMMAND, CWD),
	.enters = true,
	.run = start_command,
};

/* Returns whether it may still run after the wait, which a fork cuts short. */
static int await_job(struct tool_run *run, struct bh_err *err)
{
	bh_auto(outputs_free) struct outputs ignored = { 0 };
	bh_auto(bh_message_freep) Envd__Reply *last = NULL;
	Envd__Request request = ENVD__REQUEST__INIT;
	int64_t wait_ms = run->args.stop ? KILL_TIMEOUT_MS : (int64_t)run->args.wait_seconds * 1000;
	int result;

	request.kind = ENVD__REQUEST__KIND__ATTACH;
	request.tag = run->args.job_id;
	if (run->args.stop && kill_process(run, request, err) < 0)
		return bh_err_result(err);
	run->guest.access.action = "Connect";
	if (guest_ask(&run->guest, &request, NULL, err) < 0)
		return err->code == ENOENT ? false : bh_err_result(err);
	run->guest.deadline_ms = bh_deadline_ms(bh_max(wait_ms, 100));
	result = await_exit(run, &ignored, &last, err);
	run->guest.deadline_ms = bh_deadline_ms(TOOL_PATIENCE_S * INT64_C(1000));
	return result == -ETIMEDOUT || result == -EPIPE ? true : result;
}

/* Gives the exit code, or leaves it alone if the job has written none. */
static int read_status(struct tool_run *run, uint64_t *code, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format(JOBS_FOLDER "%s.status", run->args.job_id);
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	uint64_t left;

	if (tool_download(run, path, 0, STATUS_SIZE_MAX, &text, &left, err) < 0)
		return err->code == ENOENT ? 0 : bh_err_result(err);
	if (text.size > 0) {
		text.data[text.size - 1] = '\0';
		text_to_number(bh_buf_text(&text), UINT8_MAX, code);
	}
	return 0;
}

/* A character that a running job has only begun is left for the next poll. */
static int read_log(struct tool_run *run, bool is_running, struct clip *log, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format(JOBS_FOLDER "%s.log", run->args.job_id);
	bh_auto(bh_buf_free) struct bh_buf data = { 0 };
	uint64_t offset = run->args.offset, left = 0;

	if (tool_download(run, path, offset, CLIP_HEAD_SIZE + CLIP_TAIL_SIZE, &data, &left, err) <
	    0)
		return err->code == ENOENT
			       ? bh_refuse(err, ENOENT, "this sandbox has no job \"%s\"",
					   run->args.job_id)
			       : bh_err_result(err);
	if (left > 0 && left < TOOL_OFFSET_MAX) {
		uint64_t tail = data.size + left - CLIP_TAIL_SIZE;

		clip_add(log, data.data, CLIP_HEAD_SIZE);
		clip_skip(log, tail - CLIP_HEAD_SIZE);
		bh_buf_free(&data);
		if (tool_download(run, path, offset + tail, CLIP_TAIL_SIZE, &data, &left, err) < 0)
			return bh_err_result(err);
	}
	clip_add(log, data.data, is_running ? clip_whole_size(data.data, data.size) : data.size);
	return 0;
}

static int poll_command(struct tool_run *run, struct bh_err *err)
{
	bh_auto(clip_free) struct clip log = { 0 };
	uint64_t code = UINT64_MAX;
	int is_running;

	if (!text_is_token(run->args.job_id))
		return bh_refuse(err, EINVAL, "job_id is not one that start_command gave");
	is_running = await_job(run, err);
	if (is_running < 0 || read_status(run, &code, err) < 0 ||
	    read_log(run, is_running && code == UINT64_MAX, &log, err) < 0)
		return bh_err_result(err);
	if (code != UINT64_MAX)
		bh_buf_printf(&run->text, "state: exited\nexit_code: %" PRIu64 "\n", code);
	else
		bh_buf_printf(&run->text, "state: %s\n", is_running ? "running" : "killed");
	bh_buf_printf(&run->text, "next_offset: %" PRIu64 "\n", run->args.offset + log.total);
	clip_write(&log, "output", &run->text);
	return 0;
}

const struct tool tool_poll_command = {
	"poll_command",
	"Waits a while for a job of start_command to end, and returns its state, its exit code if it has one, and its output so far, with stdout and stderr together. "
	"Long output is cut in the middle. It can also stop the job.",
	TOOL_PARAMETERS(TOOL_SANDBOX_ID,
			TOOL_PARAMETER(job_id, TEXT, "The id that start_command gave.", true,
				       .most = MCP_ID_LENGTH),
			TOOL_PARAMETER(offset, NUMBER,
				       "The next_offset of the last poll, to get only what is new.",
				       .most = TOOL_OFFSET_MAX),
			TOOL_PARAMETER(wait_seconds, NUMBER,
				       "How long to wait if it is still running.",
				       .most = TOOL_PATIENCE_S, .preset = 10),
			TOOL_PARAMETER(stop, FLAG, "Kill the job, and what it has started.")),
	.enters = true,
	.run = poll_command,
};
