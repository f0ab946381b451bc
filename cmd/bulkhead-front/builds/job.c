#include <poll.h>

#include "answer.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "builds/build.h"
#include "protocol/serve_launch.h"

#define PRINTED_MAX (128 * BH_KIB)

/* A login shell may reset PATH, so the build's is put before what that leaves. */
#define LOGIN_SCRIPT "PATH=${1:+$1:}$PATH; eval \"set --; $2\""

static char steps_script[] = {
#include "steps.sh.inc"
	'\0'
};

void job_free(struct job *job)
{
	bh_closep(&job->link.guest_fd);
	bh_buf_free(&job->output[0]);
	bh_buf_free(&job->output[1]);
	bh_message_free(bh_take(&job->exit));
}

static int explain(struct bh_err *err)
{
	if (err->code == EPIPE || err->code == ESRCH)
		return bh_refuse(
			err, EPIPE,
			"the build's sandbox has ended: it may have run out of memory or of time");
	return bh_wrap(err, "command failed: %s", answer_connect_code_of(err->code));
}

/* shown is what the audit log gets for its arguments. */
static int ask(struct build *build, struct job *job, const Envd__Request *request, char *shown,
	       struct bh_err *err)
{
	Serve__Access *access = &job->link.access;
	int result;

	serve__access__init(access);
	access->id = build->builder->sandbox_id;
	access->port = SERVE_PORT_ENVD;
	access->envd_token = build->builder->envd_token;
	access->peer = build->call->peer;
	access->action = "Build";
	access->args = &shown;
	access->n_args = shown != NULL;
	build_flush(build);
	result = guest_ask(&job->link, request, NULL, err);
	access->args = NULL;
	return result < 0 ? explain(err) : 0;
}

static void add_variables(Envd__Command *command, const Store__Defaults *context)
{
	command->envs = bh_alloc(context->n_env + 1, sizeof(void *));
	for (size_t i = 0; i < context->n_env; i++) {
		Oci__StringEntry *pair = bh_message_new(&oci__string_entry__descriptor);
		const char *entry = context->env[i], *equals = strchrnul(entry, '=');

		pair->key = bh_format("%.*s", (int)(equals - entry), entry);
		pair->value = bh_strdup(equals + (*equals == '='));
		command->envs[command->n_envs++] = pair;
	}
}

static int launch(struct build *build, struct job *job, char *const *argv,
		  const Store__Defaults *context, char *shown, struct bh_err *err)
{
	bh_auto(bh_message_freep) Envd__Command *command =
		bh_message_new(&envd__command__descriptor);
	Envd__Request request = ENVD__REQUEST__INIT;

	command->cmd = bh_strdup(*argv);
	while (*++argv)
		bh_strings_add(&command->args, &command->n_args, *argv);
	command->cwd = bh_strdup(context->working_dir);
	add_variables(command, context);
	request.kind = ENVD__REQUEST__KIND__START;
	request.command = command;
	request.user = context->user;
	return ask(build, job, &request, shown, err);
}

int job_start(struct build *build, struct job *job, const char *command,
	      const Store__Defaults *context, struct bh_err *err)
{
	const char *path = "";

	for (size_t i = 0; i < context->n_env; i++)
		path = bh_skip_prefix(context->env[i], "PATH=") ?: path;
	return launch(build, job,
		      (char *[]){ "/bin/bash", "-l", "-c", LOGIN_SCRIPT, "sh", (char *)path,
				  (char *)command, NULL },
		      context, (char *)command, err);
}

static int take_reply(struct build *build, struct job *job, struct bh_err *err)
{
	bh_auto(bh_message_freep) Envd__Reply *reply = NULL;

	if (guest_receive(&job->link, &reply, err) < 0)
		return explain(err);
	if (reply->output && reply->output->data.len > 0 && !job->is_quiet)
		bh_buf_append(&job->output[reply->output->stream != ENVD__OUTPUT__STREAM__STDOUT],
			      reply->output->data.data, reply->output->data.len);
	job->exit = bh_take(&reply->exit);
	if (job->keeps_stdout && job->output[0].size > PRINTED_MAX)
		return bh_refuse(err, EINVAL, "a value may have at most %d KiB",
				 (int)(PRINTED_MAX / BH_KIB));
	for (size_t i = job->keeps_stdout; i < bh_countof(job->output); i++)
		build_log_output(&build->log, &job->output[i], job->exit != NULL);
	if (job->exit)
		bh_closep(&job->link.guest_fd);
	build_flush(build);
	return 0;
}

/* The sandbox's timeout ends a job that never does. */
int job_follow(struct build *build, struct job *job, struct job *other, int64_t deadline_ms,
	       struct bh_err *err)
{
	struct job *jobs[] = { job, other };
	struct pollfd watched[] = { { job->link.guest_fd, POLLIN },
				    { other ? other->link.guest_fd : -1, POLLIN } };

	while (bh_left_ms(deadline_ms) != 0 &&
	       TEMP_FAILURE_RETRY(poll(watched, 2, bh_left_ms(deadline_ms))) > 0) {
		for (size_t i = 0; i < bh_countof(jobs); i++) {
			if (!jobs[i] || !watched[i].revents)
				continue;
			if (take_reply(build, jobs[i], err) < 0)
				return bh_err_result(err);
			if (jobs[i]->exit)
				return 0;
		}
	}
	return 0;
}

int job_check(const struct job *job, struct bh_err *err)
{
	const Envd__Exit *exit = job->exit;

	if (exit && exit->has_signal)
		return bh_refuse(err, EIO, "it was killed by signal %u", exit->signal);
	return exit && exit->status != 0 ? bh_refuse(err, EIO, "exit status %u", exit->status) : 0;
}

int job_run_script(struct build *build, char *const *args, char **printed, struct bh_err *err)
{
	char *argv[16] = { "/bin/sh", "-c", steps_script, "sh" };
	bh_auto(job_free) struct job job = JOB_NONE;
	Store__Defaults context = *build->context;

	for (size_t i = 0; args[i]; i++)
		argv[4 + i] = args[i];
	context.user = "0";
	context.working_dir = "/";
	job.keeps_stdout = printed != NULL;
	if (launch(build, &job, argv, &context, args[0], err) < 0 ||
	    job_follow(build, &job, NULL, BH_FOREVER, err) < 0)
		return bh_err_result(err);
	if (job_check(&job, err) < 0)
		return bh_refuse(err, EIO, "%.100s: the build's log says why", err->text);
	if (printed)
		*printed = bh_strdup(bh_buf_text(&job.output[0]));
	return 0;
}

int job_send_upload(struct build *build, char *hash, char *path, struct bh_err *err)
{
	bh_auto(bh_message_freep) Envd__Reply *written = NULL;
	Serve__BuildCall asked = SERVE__BUILD_CALL__INIT;
	Envd__Request request = ENVD__REQUEST__INIT;
	bh_auto(job_free) struct job job = JOB_NONE;

	request.kind = ENVD__REQUEST__KIND__WRITE;
	request.path = path;
	request.user = "0";
	if (ask(build, &job, &request, NULL, err) < 0)
		return bh_err_result(err);
	asked.hash = hash;
	for (asked.has_offset = true;;) {
		bh_auto(bh_message_freep) Serve__Upload *piece = NULL;

		if (build_call(build, "ReadUpload", asked, &piece, err) < 0 ||
		    guest_send(&job.link, piece->data.data, piece->data.len, false, err) < 0)
			return bh_err_result(err);
		if (piece->data.len == 0)
			return guest_finish(&job.link, &written, err);
		asked.offset += piece->data.len;
	}
}
