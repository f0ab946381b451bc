#include "builds/log.h"

#include <inttypes.h>

#include "answer.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "protocol/serve_launch.h"

#define MESSAGE_MAX 2000
#define LATEST_MAX (32 * BH_KIB)

/* The rest is for the server's messages, and of that a little for how the build has ended. */
#define OUTPUT_MAX (SERVE_BUILD_LOG_MAX - BH_MIB)
#define STEPS_MAX (SERVE_BUILD_LOG_MAX - 2 * LATEST_MAX)

void build_log_free(struct build_log *log)
{
	bh_buf_free(&log->unsent);
	bh_buf_free(&log->latest);
}

static size_t add_line(struct bh_buf *out, const char *level, const uint8_t *text, size_t length)
{
	size_t before = out->size;

	bh_buf_printf(out, "%" PRId64 " %s ", bh_clock_ns(CLOCK_REALTIME), level);
	for (size_t i = 0; i < bh_min(length, MESSAGE_MAX); i++)
		bh_buf_append(out, text[i] == '\n' || text[i] == '\0' ? " " : (char *)&text[i], 1);
	bh_buf_append(out, "\n", 1);
	return out->size - before;
}

void build_log_say(struct build_log *log, const char *level, const char *format, ...)
{
	bh_auto(bh_freep) char *text = NULL;
	va_list args;

	va_start(args, format);
	text = bh_vformat(format, args);
	va_end(args);
	if (log->size < STEPS_MAX || bh_streq(level, "error"))
		log->size += add_line(&log->unsent, level, (uint8_t *)text, strlen(text));
}

static void add_output(struct build_log *log, const uint8_t *text, size_t length)
{
	struct bh_buf *latest = &log->latest;

	if (log->size < OUTPUT_MAX) {
		log->size += add_line(&log->unsent, "info", text, length);
		return;
	}
	if (latest->size == 0)
		build_log_say(log, "warn",
			      "The log is full: only the end of the output will follow");
	add_line(latest, "info", text, length);
	if (latest->size > LATEST_MAX)
		bh_buf_consume(latest, (uint8_t *)rawmemchr(latest->data + LATEST_MAX / 2, '\n') +
					       1 - latest->data);
}

/* A carriage return ends a line too, as progress bars use it. */
void build_log_output(struct build_log *log, struct bh_buf *output, bool at_end)
{
	size_t start = 0;

	for (size_t i = 0; i < output->size; i++) {
		bool ends = output->data[i] == '\n' || output->data[i] == '\r';

		if (!ends && i - start < MESSAGE_MAX)
			continue;
		if (i > start)
			add_output(log, output->data + start, i - start);
		start = i + ends;
	}
	if (at_end && start < output->size)
		add_output(log, output->data + start, output->size - start);
	bh_buf_consume(output, at_end ? output->size : start);
}

void build_log_catch_up(struct build_log *log)
{
	bh_buf_append(&log->unsent, bh_buf_text(&log->latest), log->latest.size);
	log->size += log->latest.size;
	bh_buf_free(&log->latest);
}

/* Returns NULL at the end. A line that has not ended is still being written. */
static const char *next_line(struct bh_reader *lines, size_t *length)
{
	const uint8_t *end = lines->left > 0 ? memchr(lines->next, '\n', lines->left) : NULL;

	*length = end ? end - lines->next : 0;
	return end ? bh_read_view(lines, *length + 1) : NULL;
}

static void put_lines(struct json_writer *json, struct bh_reader lines, uint64_t limit,
		      bool as_objects)
{
	const char *line;
	size_t length;

	json_open_array(json, as_objects ? "logEntries" : "logs");
	for (; limit > 0 && (line = next_line(&lines, &length)); limit--) {
		bh_auto(bh_freep) char *copy = bh_format("%.*s", (int)length, line);
		char *message = copy;
		const char *time = strsep(&message, " "), *level = strsep(&message, " ");

		if (as_objects) {
			json_open_object(json, NULL);
			json_put_time(json, "timestamp", strtoll(time, NULL, 10));
			json_put_string(json, "level", level ?: "info");
		}
		json_put_string(json, as_objects ? "message" : NULL, message ?: "");
		if (as_objects)
			json_close_object(json);
	}
	json_close_array(json);
}

void build_log_present(struct json_writer *json, const void *data, size_t size, uint64_t offset,
		       uint64_t limit)
{
	struct bh_reader lines = { data, size };
	size_t length;

	while (offset > 0 && next_line(&lines, &length))
		offset--;
	put_lines(json, lines, limit, false);
	put_lines(json, lines, limit, true);
}
