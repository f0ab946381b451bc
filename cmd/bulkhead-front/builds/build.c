#include "builds/build.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/thread.h"
#include "broker.h"

#define USUAL_USER "user"
#define STEPS_MAX 1000
#define DEFAULT_READY_COMMAND "sleep 20" /* as in E2B */
#define READY_TIMEOUT_MIN 10
#define READY_INTERVAL_MS 1000

int build_call(const struct build *build, const char *method, Serve__BuildCall asked, void *reply,
	       struct bh_err *err)
{
	Serve__Call call = *build->call;

	asked.id = call.build->id;
	call.build = &asked;
	return broker_call(method, &call, NULL, reply, err);
}

void build_flush(struct build *build)
{
	Serve__BuildCall asked = SERVE__BUILD_CALL__INIT;
	struct bh_buf *unsent = &build->log.unsent;
	struct bh_err ignored; /* the build has been ended, or the broker has logged why */

	asked.has_data = true;
	asked.data = (ProtobufCBinaryData){ unsent->size, unsent->data };
	if (unsent->size > 0)
		build_call(build, "LogBuild", asked, NULL, &ignored);
	bh_buf_free(unsent);
}

static void name_step(struct build *build, size_t index)
{
	snprintf(build->step, sizeof(build->step), "%zu", index + 1);
}

static int check_steps(struct build *build, const Serve__Recipe *recipe, struct bh_err *err)
{
	if (recipe->n_steps > STEPS_MAX)
		return bh_refuse(err, EINVAL, "a build may have at most %d steps", STEPS_MAX);
	for (size_t i = 0; i < recipe->n_steps; i++) {
		name_step(build, i);
		if (step_check(recipe->steps[i], err) < 0)
			return bh_err_result(err);
	}
	return 0;
}

static int open_builder(struct build *build, Serve__Recipe *recipe, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf messages = { 0 };
	Serve__BuildCall asked = SERVE__BUILD_CALL__INIT;

	strcpy(build->step, "base");
	build_log_say(&build->log, "info", "FROM %s",
		      recipe->from_image ?: recipe->from_template ?: "");
	build_flush(build);
	asked.recipe = recipe;
	if (build_call(build, "OpenBuilder", asked, &build->builder, err) < 0)
		return bh_err_result(err);
	if (build->builder->messages.len > 0)
		bh_buf_append(&messages, build->builder->messages.data,
			      build->builder->messages.len);
	build_log_output(&build->log, &messages, true);
	if (build->builder->failure)
		return bh_refuse(err, EIO, "%s", build->builder->failure);
	build->context = build->builder->context;
	if (build->context->user)
		return 0;
	build->context->user = bh_strdup(USUAL_USER);
	if (job_run_script(build, (char *[]){ "prepare", NULL }, NULL, err) < 0)
		return bh_wrap(err, "failed to add the user '" USUAL_USER "' to the image");
	return 0;
}

/* Follows a job until it ends or the deadline comes. Fails if the start command does meanwhile. */
static int follow_beside(struct build *build, struct job *job, struct job *start,
			 int64_t deadline_ms, struct bh_err *err)
{
	while (!job->exit && bh_left_ms(deadline_ms) > 0) {
		if (job_follow(build, job, start, deadline_ms, err) < 0)
			return bh_err_result(err);
		if (job_check(start, err) < 0)
			return bh_wrap(err, "the start command has failed");
	}
	return 0;
}

/* Only the first attempt's output is logged. */
static int await_ready(struct build *build, struct job *start, const char *command,
		       const Store__Defaults *context, struct bh_err *err)
{
	int64_t deadline_ms = bh_deadline_ms(READY_TIMEOUT_MIN * INT64_C(60000));

	build_log_say(&build->log, "info", "Waiting until this succeeds: %s", command);
	for (bool again = false; bh_left_ms(deadline_ms) > 0; again = true) {
		bh_auto(job_free) struct job ready = JOB_NONE;

		ready.is_quiet = again;
		if (job_start(build, &ready, command, context, err) < 0)
			return bh_wrap(err, "failed to run the ready command");
		if (follow_beside(build, &ready, start, deadline_ms, err) < 0)
			return bh_err_result(err);
		if (ready.exit && job_check(&ready, err) == 0)
			return 0;
		if (follow_beside(build, &JOB_NONE, start, bh_deadline_ms(READY_INTERVAL_MS), err) <
		    0)
			return bh_err_result(err);
	}
	return bh_refuse(err, ETIMEDOUT, "the ready command has not succeeded in %d minutes",
			 READY_TIMEOUT_MIN);
}

/* The start command outlives its connection. */
static int run_launch(struct build *build, const Serve__Launch *launch, struct bh_err *err)
{
	bh_auto(job_free) struct job start = JOB_NONE;

	if (launch->start_cmd) {
		build_log_say(&build->log, "info", "Starting %s", launch->start_cmd);
		if (job_start(build, &start, launch->start_cmd, launch->context, err) < 0)
			return bh_wrap(err, "failed to run the start command");
	}
	return await_ready(build, &start, launch->ready_cmd ?: DEFAULT_READY_COMMAND,
			   launch->context, err);
}

/* A recipe with neither command keeps those of its base. */
static int finalize(struct build *build, const Serve__Recipe *recipe, struct bh_err *err)
{
	const char *start = *(recipe->start_cmd ?: "") ? recipe->start_cmd : NULL;
	const char *ready = *(recipe->ready_cmd ?: "") ? recipe->ready_cmd : NULL;
	Serve__Launch own = SERVE__LAUNCH__INIT, **launch = &build->builder->launch;
	Serve__BuildCall asked = SERVE__BUILD_CALL__INIT;

	strcpy(build->step, "finalize");
	own.start_cmd = (char *)start;
	own.ready_cmd = (char *)ready;
	own.context = asked.context = build->context;
	asked.launch = start || ready ? &own : *launch;
	if (job_run_script(build, (char *[]){ "settle", NULL }, NULL, err) < 0 ||
	    (asked.launch && run_launch(build, asked.launch, err) < 0))
		return bh_err_result(err);
	build_log_catch_up(&build->log);
	build_log_say(&build->log, "info", "Saving the template");
	build_flush(build);
	return build_call(build, "FinishBuild", asked, NULL, err);
}

static int run_recipe(struct build *build, struct bh_err *err)
{
	Serve__Recipe *recipe = build->call->build->recipe;

	if (check_steps(build, recipe, err) < 0 || open_builder(build, recipe, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < recipe->n_steps; i++) {
		name_step(build, i);
		if (step_run(build, recipe->steps[i], err) < 0)
			return bh_err_result(err);
	}
	return finalize(build, recipe, err);
}

static void report_failure(struct build *build, struct bh_err *err)
{
	Serve__BuildCall asked = SERVE__BUILD_CALL__INIT;
	Serve__Reason reason = SERVE__REASON__INIT;
	struct bh_err ignored; /* the build has been ended already */

	build_log_catch_up(&build->log);
	build_log_say(&build->log, "error", "%s", err->text);
	build_flush(build);
	reason.message = err->text;
	reason.step = build->step;
	asked.failure = &reason;
	build_call(build, "FinishBuild", asked, NULL, &ignored);
}

static void build_free(struct build *build)
{
	bh_message_free(build->call);
	bh_message_free(build->builder);
	build_log_free(&build->log);
}

static void *run(void *call)
{
	bh_auto(build_free) struct build build = { call, .step = "base" };
	struct bh_err err;

	if (run_recipe(&build, &err) < 0)
		report_failure(&build, &err);
	return NULL;
}

void build_start(const Serve__Call *started)
{
	Serve__Call *call = bh_message_copy(started);
	struct build failed = { call, .step = "base" };
	struct bh_err err;

	if (bh_thread_start(NULL, run, call, &err) == 0)
		return;
	report_failure(&failed, &err);
	build_free(&failed);
}
