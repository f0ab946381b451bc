/* A build's log. Each line is a time in nanoseconds, a level and a message, with spaces between. */
#pragma once

#include "base/buffer.h"
#include "json/json.h"

/* Starts as { 0 }. */
struct build_log {
	struct bh_buf unsent;
	size_t size;	      /* of all that has been in unsent */
	struct bh_buf latest; /* of the output for which there was no room */
};

void build_log_free(struct build_log *log);

/* Adds a message of the server's own, as one line. */
void build_log_say(struct build_log *log, const char *level, const char *format, ...) bh_printf(3);

/* Moves the whole lines of a guest's output to the log, or with at_end all of it. */
void build_log_output(struct build_log *log, struct bh_buf *output, bool at_end);

/* Adds the end of the output for which there was no room. */
void build_log_catch_up(struct build_log *log);

/* Writes logs and logEntries: at most limit entries, after the first offset. */
void build_log_present(struct json_writer *json, const void *data, size_t size, uint64_t offset,
		       uint64_t limit);
