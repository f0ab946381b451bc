/* Where a process's stdio goes: FIFOs, a file or a logger. Its stand-in does the copying. */
#pragma once

#include "base/fd.h"
#include "logger.h"
#include "task.pb-c.h"

struct streams {
	/*
	 * The caller's own ends of the FIFOs, by stream. While it restarts, input does not end and
	 * output waits.
	 */
	int held_fds[3];
	bool input_ended;
	int logger_pidfd;
};
#define STREAMS_NONE ((struct streams){ .held_fds = { -1, -1, -1 }, .logger_pidfd = -1 })

/* Puts a stand-in's three descriptors in out. Close both, even after a failure. */
int streams_open(struct streams *streams, const Task__Io *io, const struct logger_labels *labels,
		 struct bh_fds *out, struct bh_err *err);

/* The process reads what the caller has written, and then the end. It may come before the open. */
void streams_end_input(struct streams *streams);

/* Once the stand-in is gone. It may be repeated. */
void streams_close(struct streams *streams);
