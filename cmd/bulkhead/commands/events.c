#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "commands.h"
#include "guest/stats.h"
#include "lookup.h"
#include "supervisor/client.h"
#include "units.h"

struct events_args {
	const char *interval;
	bool stats;
};

/* What the thread that samples shares with the one that waits. */
struct sampler {
	const struct state *state;
	int64_t interval_ms;
	pthread_mutex_t lock;
	pthread_cond_t wake;
	bool finished;
};

static struct json_writer *begin_event(const struct state *state, const char *type)
{
	struct json_writer *writer = json_writer_new(0);

	json_open_object(writer, NULL);
	json_put_string(writer, "type", type);
	json_put_string(writer, "id", state->record->id);
	return writer;
}

/* One call to stdio writes the line, so the threads' lines never mix. */
static void print_event(struct json_writer *writer)
{
	bh_auto(bh_freep) char *line = NULL;

	json_close_object(writer);
	line = json_writer_finish(writer);
	puts(line);
	fflush(stdout);
}

static int print_stats(const struct state *state, struct bh_err *err)
{
	bh_auto(bh_message_freep) Agent__ContainerStats *stats = NULL;
	struct json_writer *event;

	if (supervisor_observe(state->dir_fd, state->record->id, "Stats", &stats, err) < 0)
		return bh_err_result(err);
	event = begin_event(state, "stats");
	stats_put_json(event, "data", stats);
	print_event(event);
	return 0;
}

/* False once the container has stopped. */
static bool await_interval(struct sampler *sampler)
{
	int64_t deadline_ms = bh_deadline_ms(sampler->interval_ms);
	bh_guard(&sampler->lock);

	while (!sampler->finished && bh_cond_wait(&sampler->wake, &sampler->lock, deadline_ms))
		;
	return !sampler->finished;
}

static void *sample(void *context)
{
	struct sampler *sampler = context;
	struct bh_err err;

	while (await_interval(sampler))
		if (print_stats(sampler->state, &err) < 0 &&
		    state_status(sampler->state) != CONTAINER_STOPPED)
			bh_warn("%s", err.text);
	return NULL;
}

/* Returns when the container has stopped. */
static int print_oom_kills(const struct state *state, struct bh_err *err)
{
	Supervisor__V1__OomKills seen = SUPERVISOR__V1__OOM_KILLS__INIT;

	seen.id = state->record->id;
	for (;;) {
		bh_auto(bh_message_freep) Supervisor__V1__OomKills *kills = NULL;

		if (supervisor_call(state->dir_fd, "AwaitOom", &seen, NULL, &kills, err) < 0)
			return err->code == ESRCH ? 0 : bh_err_result(err);
		if (kills->count == seen.count)
			return 0;
		for (; seen.count < kills->count; seen.count++)
			print_event(begin_event(state, "oom"));
	}
}

/* Returns when the container has stopped. */
static void *print_violations(void *argument)
{
	const struct state *state = argument;
	Supervisor__V1__Violations seen = SUPERVISOR__V1__VIOLATIONS__INIT;
	struct bh_err err;

	seen.id = state->record->id;
	for (;;) {
		bh_auto(bh_message_freep) Supervisor__V1__Violations *news = NULL;

		if (supervisor_call(state->dir_fd, "AwaitViolations", &seen, NULL, &news, &err) <
		    0) {
			if (err.code != ESRCH)
				bh_warn("follow the policy's refusals: %s", err.text);
			return NULL;
		}
		if (news->count == seen.count)
			return NULL;
		seen.count = news->count;
		for (size_t i = 0; i < news->n_latest; i++) {
			struct json_writer *event = begin_event(state, "violation");

			json_put_message(event, "data", news->latest[i]);
			print_event(event);
		}
	}
}

static int print_incidents(struct state *state, struct bh_err *err)
{
	pthread_t thread;
	int result;

	if (bh_thread_start(&thread, print_violations, state, err) < 0)
		return bh_err_result(err);
	result = print_oom_kills(state, err);
	pthread_join(thread, NULL);
	return result;
}

static int follow(struct state *state, int64_t interval_ms, struct bh_err *err)
{
	struct sampler sampler = { state, interval_ms, PTHREAD_MUTEX_INITIALIZER,
				   PTHREAD_COND_INITIALIZER };
	pthread_t thread;
	int result;

	if (bh_thread_start(&thread, sample, &sampler, err) < 0)
		return bh_err_result(err);
	result = print_incidents(state, err);
	pthread_mutex_lock(&sampler.lock);
	sampler.finished = true;
	pthread_cond_signal(&sampler.wake);
	pthread_mutex_unlock(&sampler.lock);
	pthread_join(thread, NULL);
	return result;
}

static int events_run(const struct cli_call *call, struct bh_err *err)
{
	bh_auto(state_freep) struct state *state = NULL;
	const struct events_args *args = call->args;
	int64_t interval_ms;

	if (units_parse_duration(args->interval ?: "5s", &interval_ms, err) < 0)
		return bh_wrap(err, "--interval");
	if (interval_ms == 0)
		return bh_refuse(err, EINVAL, "duration interval must be greater than 0");
	if (lookup_container(call->globals, call->operands[0], &state, err) < 0)
		return bh_err_result(err);
	if (state_status(state) == CONTAINER_STOPPED)
		return bh_refuse(err, ESRCH, "container with id %s is not running",
				 call->operands[0]);
	return args->stats ? print_stats(state, err) : follow(state, interval_ms, err);
}

static const struct cli_option events_options[] = {
	CLI_STRING("interval", 0, struct events_args, interval, "DURATION",
		   "the time between samples (default: 5s)"),
	CLI_FLAG("stats", 0, struct events_args, stats, "print one sample and exit"),
	CLI_END,
};

const struct cli_command cmd_events = {
	.name = "events",
	.operands = "ID",
	.summary = "print a container's resource use, OOM kills and policy violations, as JSON",
	.min_operands = 1,
	.max_operands = 1,
	.options = events_options,
	.args_size = sizeof(struct events_args),
	.run = events_run,
};
