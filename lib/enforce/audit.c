#include "enforce/audit.h"

#include <poll.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/thread.h"
#include "json/json.h"

/* Each kind of event has its own rate limit, so that a flood of one hides no other. */
#define BURST 200
#define REFILL_MS 200
#define BYTES_MAX (16 * BH_MIB)
#define TALLY_EVERY_MS 60000

/* How long a line waits for room in a pipe whose reader has kept up so far. */
#define ROOM_WAIT_MS 1000

#define TEXT_SIZE_MAX 1024
#define ARGS_MAX 64
#define REMEMBERED 128
#define NOTICES_MAX 50 /* between two execs */
#define NOTICES_TOTAL_MAX 2000
#define LOSS_TEXT "the audit log is losing events: %s"

static const char *const kind_names[AUDIT_KINDS] = {
	"start",	   "exec",	     "exit",
	"timeout",	   "request",	     "oom",
	"connect",	   "traffic",	     "request_refused",
	"connect_refused", "lookup_refused", "write_refused",
};

struct rate_limit {
	int64_t spent_until_ms; /* each event pushes this on by REFILL_MS */
	uint64_t bytes;
	uint64_t unwritten; /* events since the last tally that got no line */
	int64_t tallied_ms;
};

/* A file or a pipe that gets the log. */
struct sink {
	int fd;
	struct bh_buf unwritten; /* the rest of the last line, which goes before any other */
	uint64_t lost;		 /* events that were dropped since then */
};

struct audit {
	const struct policy *policy;
	char *sandbox_id;
	struct sink *sinks;
	size_t sink_count;
	int notice_fd;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	bool ended, write_failed;
	struct rate_limit rate_limits[AUDIT_KINDS];
	uint64_t violation_count;
	Supervisor__V1__Violation *violations[REMEMBERED]; /* by number, modulo that */
	char *notices[NOTICES_MAX];
	size_t notice_count, notice_total;
};

static void redact_secret(char *text, const char *secret)
{
	for (char *found; *secret && (found = strcasestr(text, secret));
	     text = found + strlen(secret))
		memset(found, '*', strlen(secret));
}

/*
 * Returns a copy of text, which may be NULL, without secrets and cut to size. The caller frees it.
 */
static char *redact(const struct audit *audit, const char *text)
{
	const Policy__Packed *contents = policy_contents(audit->policy);
	char *copy = bh_strdup(text);

	for (size_t i = 0; copy && i < contents->n_injections; i++)
		redact_secret(copy, contents->injections[i]->value +
					    contents->injections[i]->prefix_size);
	if (copy && strlen(copy) > TEXT_SIZE_MAX)
		memcpy(copy + TEXT_SIZE_MAX - strlen("..."), "...", sizeof("..."));
	return copy;
}

static void put_text(const struct audit *audit, struct json_writer *writer, const char *key,
		     const char *text)
{
	bh_auto(bh_freep) char *clean = redact(audit, text);

	if (clean)
		json_put_string(writer, key, clean);
}

static struct json_writer *begin_line(const struct audit *audit, const char *sandbox,
				      const char *event)
{
	struct json_writer *writer = json_writer_new(0);
	char now[BH_TIMESTAMP_SIZE];

	json_open_object(writer, NULL);
	json_put_int(writer, "version", AUDIT_VERSION);
	json_put_string(writer, "time", bh_timestamp(bh_clock_ns(CLOCK_REALTIME), now));
	put_text(audit, writer, "sandbox", sandbox ?: audit->sandbox_id);
	json_put_string(writer, "event", event);
	return writer;
}

/* Says, once, that the log is incomplete. It does not wait: notice_fd may be the stalled pipe. */
static void report_loss(struct audit *audit, int code)
{
	const char *cause = code == ETIMEDOUT ? "its reader has stopped" : strerrordesc_np(code);

	if (audit->write_failed)
		return;
	audit->write_failed = true;
	if (audit->notice_fd < 0)
		bh_warn(LOSS_TEXT, cause);
	else if (bh_wait_fd(audit->notice_fd, POLLOUT, 0) > 0)
		dprintf(audit->notice_fd, "bulkhead: " LOSS_TEXT "\n", cause);
}

/* Ends a line, and returns its text, which the caller frees. */
static char *finish_line(struct json_writer *writer)
{
	bh_auto(bh_freep) char *text = NULL;

	json_close_object(writer);
	text = json_writer_finish(writer);
	return bh_format("%s\n", text);
}

/* Writes the sink's line, in one write where there is room, so that sandboxes can share a file. */
static int flush(struct sink *sink, int timeout_ms)
{
	int64_t deadline_ms = bh_deadline_ms(timeout_ms);

	while (sink->unwritten.size > 0) {
		ssize_t written = write(sink->fd, sink->unwritten.data, sink->unwritten.size);

		if (written >= 0)
			bh_buf_consume(&sink->unwritten, written);
		else if (errno != EAGAIN && errno != EINTR)
			return -errno;
		else if (bh_left_ms(deadline_ms) == 0 ||
			 bh_wait_fd(sink->fd, POLLOUT, bh_left_ms(deadline_ms)) < 0)
			return -ETIMEDOUT;
	}
	return 0;
}

/* Finishes the line at which a sink stalled, and says how many were lost. False if it still is. */
static bool catch_up(const struct audit *audit, struct sink *sink, int timeout_ms)
{
	bh_auto(bh_freep) char *line = NULL;
	struct json_writer *writer;

	if (flush(sink, timeout_ms) < 0)
		return false;
	if (sink->lost == 0)
		return true;
	writer = begin_line(audit, NULL, "lost");
	json_put_uint(writer, "count", sink->lost);
	sink->lost = 0;
	line = finish_line(writer);
	bh_buf_append(&sink->unwritten, line, strlen(line));
	return flush(sink, timeout_ms) == 0;
}

/* Sends a line that stands for some events to every sink, and returns its size. Needs the lock. */
static size_t end_line(struct audit *audit, struct json_writer *writer, uint64_t events)
{
	bh_auto(bh_freep) char *line = finish_line(writer);

	for (size_t i = 0; i < audit->sink_count; i++) {
		struct sink *sink = &audit->sinks[i];
		int result;

		if (!catch_up(audit, sink, 0)) {
			sink->lost += events;
			continue;
		}
		bh_buf_append(&sink->unwritten, line, strlen(line));
		result = flush(sink, ROOM_WAIT_MS);
		if (result < 0)
			report_loss(audit, -result);
	}
	return strlen(line);
}

static void put_program(const struct audit *audit, struct json_writer *writer,
			const Oci__Process *program, const char *user)
{
	if (user)
		put_text(audit, writer, "user", user);
	else
		json_put_uint(writer, "uid", program->user->uid);
	json_open_array(writer, "args");
	for (size_t i = 0; i < bh_min(program->n_args, ARGS_MAX); i++)
		put_text(audit, writer, NULL, program->args[i]);
	if (program->n_args > ARGS_MAX)
		json_put_string(writer, NULL, "...");
	json_close_array(writer);
}

static size_t write_event(struct audit *audit, const struct audit_event *event)
{
	struct json_writer *writer = begin_line(audit, event->sandbox, kind_names[event->kind]);

	put_text(audit, writer, "owner", event->owner);
	put_text(audit, writer, "action", event->action);
	put_text(audit, writer, "build", event->build);
	put_text(audit, writer, "container", event->container);
	if (event->process)
		json_put_uint(writer, "process", event->process);
	if (event->program)
		put_program(audit, writer, event->program, event->user);
	else
		put_text(audit, writer, "user", event->user);
	if (event->kind == AUDIT_EXIT)
		json_put_int(writer, "status", event->status);
	put_text(audit, writer, "host", event->host);
	put_text(audit, writer, "address", event->address);
	if (event->port)
		json_put_uint(writer, "port", event->port);
	put_text(audit, writer, "path", event->path);
	put_text(audit, writer, "reason", event->reason);
	return end_line(audit, writer, 1);
}

static void write_tally(struct audit *audit, enum audit_kind kind)
{
	struct rate_limit *rate_limit = &audit->rate_limits[kind];
	struct json_writer *writer;

	rate_limit->tallied_ms = bh_now_ms();
	if (rate_limit->unwritten == 0)
		return;
	writer = begin_line(audit, NULL, "flood");
	json_put_string(writer, "of", kind_names[kind]);
	json_put_uint(writer, "count", rate_limit->unwritten);
	end_line(audit, writer, rate_limit->unwritten);
	rate_limit->unwritten = 0;
}

static bool take_token(struct rate_limit *rate_limit)
{
	int64_t now_ms = bh_now_ms();
	int64_t until_ms = bh_max(rate_limit->spent_until_ms, now_ms) + REFILL_MS;

	if (until_ms > now_ms + (int64_t)BURST * REFILL_MS || rate_limit->bytes > BYTES_MAX)
		return false;
	rate_limit->spent_until_ms = until_ms;
	return true;
}

static void log_event(struct audit *audit, const struct audit_event *event)
{
	struct rate_limit *rate_limit = &audit->rate_limits[event->kind];

	if (event->kind < AUDIT_OOM || take_token(rate_limit))
		rate_limit->bytes += write_event(audit, event);
	else
		rate_limit->unwritten++;
	if (bh_now_ms() - rate_limit->tallied_ms >= TALLY_EVERY_MS)
		write_tally(audit, event->kind);
}

static const Supervisor__V1__Violation *remember(struct audit *audit,
						 const struct audit_event *event)
{
	Supervisor__V1__Violation **slot =
		&audit->violations[audit->violation_count++ % REMEMBERED];
	Supervisor__V1__Violation *violation =
		bh_message_new(&supervisor__v1__violation__descriptor);

	violation->event = bh_strdup(kind_names[event->kind]);
	violation->host = redact(audit, event->host);
	violation->address = redact(audit, event->address);
	violation->has_port = event->port != 0;
	violation->port = event->port;
	violation->path = redact(audit, event->path);
	violation->reason = redact(audit, event->reason);
	bh_message_free(*slot);
	*slot = violation;
	pthread_cond_broadcast(&audit->changed);
	return violation;
}

static char *word_notice(const Supervisor__V1__Violation *v)
{
	const char *reason = v->reason ?: "the policy forbids it";
	char *notice;

	if (v->path)
		notice = bh_format("refused a change to %s: %s", v->path, reason);
	else if (v->has_port)
		notice = bh_format("refused a connection to %s port %u: %s", v->host ?: v->address ?: "?", v->port, reason);
	else
		notice = bh_format("refused to look up %s: %s", v->host ?: "?", reason);
	bh_defang(notice);
	for (char *c = notice; (c = strchr(c, '\n'));)
		*c = '?';
	return notice;
}

/* Returns the notice for a violation, or NULL if the user has had it already. */
static char *fresh_notice(struct audit *audit, const Supervisor__V1__Violation *violation)
{
	bh_auto(bh_freep) char *notice = NULL;

	if (audit->notice_fd < 0 || audit->notice_count == NOTICES_MAX)
		return NULL;
	notice = audit->notice_count == NOTICES_MAX - 1
			 ? bh_strdup("further refusals are not shown")
			 : word_notice(violation);
	for (size_t i = 0; i < audit->notice_count; i++)
		if (bh_streq(audit->notices[i], notice))
			return NULL;
	audit->notices[audit->notice_count++] = bh_strdup(notice);
	audit->notice_total++;
	return bh_take(&notice);
}

static void forget_notices(struct audit *audit)
{
	while (audit->notice_count > 0)
		free(audit->notices[--audit->notice_count]);
}

void audit_record(struct audit *audit, const struct audit_event *event)
{
	bh_auto(bh_freep) char *notice = NULL;

	if (!audit)
		return;
	pthread_mutex_lock(&audit->lock);
	log_event(audit, event);
	if (event->kind == AUDIT_EXEC && audit->notice_total < NOTICES_TOTAL_MAX)
		forget_notices(audit);
	if (event->kind >= AUDIT_CONNECT_REFUSED) {
		const Supervisor__V1__Violation *violation = remember(audit, event);

		notice = event->quiet ? NULL : fresh_notice(audit, violation);
	}
	pthread_mutex_unlock(&audit->lock);
	if (notice) /* a terminal may be raw */
		dprintf(audit->notice_fd, "bulkhead: %s%s\n", notice,
			isatty(audit->notice_fd) ? "\r" : "");
}

Supervisor__V1__Violations *audit_await_violations(struct audit *audit, uint64_t seen,
						   int timeout_ms)
{
	int64_t deadline_ms = bh_deadline_ms(timeout_ms);
	Supervisor__V1__Violations *batch;
	bh_guard(&audit->lock);

	while (audit->violation_count <= seen && !audit->ended)
		if (!bh_cond_wait(&audit->changed, &audit->lock, deadline_ms))
			return NULL;
	batch = bh_message_new(&supervisor__v1__violations__descriptor);
	batch->count = audit->violation_count;
	batch->latest = bh_alloc(REMEMBERED, sizeof(Supervisor__V1__Violation *));
	if (batch->count > REMEMBERED)
		seen = bh_max(seen, batch->count - REMEMBERED);
	for (; seen < batch->count; seen++)
		batch->latest[batch->n_latest++] =
			bh_message_copy(audit->violations[seen % REMEMBERED]);
	return batch;
}

/* Writes the counts and the lines that are still held back. */
static void write_arrears(struct audit *audit, int timeout_ms)
{
	for (enum audit_kind kind = 0; kind < AUDIT_KINDS; kind++)
		write_tally(audit, kind);
	for (size_t i = 0; i < audit->sink_count; i++)
		catch_up(audit, &audit->sinks[i], timeout_ms);
}

void audit_end(struct audit *audit)
{
	if (!audit)
		return;
	bh_guard(&audit->lock);
	write_arrears(audit, 0);
	audit->ended = true;
	pthread_cond_broadcast(&audit->changed);
}

/* Opens a log file. It follows no final symlink, since an earlier guest may have left one there. */
static int add_file(struct audit *audit, const char *path, struct bh_err *err)
{
	int fd =
		open(path,
		     O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
		     0600);

	if (fd < 0)
		return bh_fail(err, errno, "open the audit log %s", path);
	audit->sinks[audit->sink_count++].fd = fd;
	return 0;
}

static bool named_earlier(const Policy__Packed *contents, size_t index)
{
	for (size_t i = 0; i < index; i++)
		if (bh_streq(contents->layers[i]->file->audit,
			     contents->layers[index]->file->audit))
			return true;
	return false;
}

int audit_open(const struct policy *policy, const char *sandbox_id, int notice_fd,
	       struct audit **out, struct bh_err *err)
{
	bh_auto(audit_closep) struct audit *audit = bh_new(struct audit);
	const Policy__Packed *contents = policy_contents(policy);

	audit->policy = policy;
	audit->sandbox_id = bh_strdup(sandbox_id);
	audit->notice_fd = notice_fd;
	pthread_mutex_init(&audit->lock, NULL);
	pthread_cond_init(&audit->changed, NULL);
	audit->sinks = bh_alloc(contents->n_layers, sizeof(struct sink));
	for (size_t i = 0; i < contents->n_layers; i++) {
		const char *path = contents->layers[i]->file->audit;

		if (path && !named_earlier(contents, i) && add_file(audit, path, err) < 0)
			return bh_err_result(err);
	}
	*out = bh_take(&audit);
	return 0;
}

void audit_close(struct audit *audit)
{
	if (!audit)
		return;
	write_arrears(audit, ROOM_WAIT_MS);
	for (size_t i = 0; i < REMEMBERED; i++)
		bh_message_free(audit->violations[i]);
	forget_notices(audit);
	for (size_t i = 0; i < audit->sink_count; i++) {
		bh_buf_free(&audit->sinks[i].unwritten);
		close(audit->sinks[i].fd);
	}
	free(audit->sinks);
	free(audit->sandbox_id);
	free(audit);
}
