/*
 * Carries a template's state between its file and QEMU, on the event loop. QEMU 11 no longer takes
 * a file as a descriptor, and every version takes a socket.
 */
#pragma once

#include "base/loop.h"

struct state_stream {
	struct bh_loop *loop;
	struct bh_watch socket;
	int file_fd;
	off_t offset;
	int failure; /* an errno */
};

/* Returns QEMU's end. With saving it fills the file, and otherwise sends it. file_fd is not taken.
 */
int state_stream_open(struct state_stream *stream, struct bh_loop *loop, int file_fd, bool saving,
		      struct bh_err *err);

/* Runs the loop until all is carried, or QEMU has closed its end. */
int state_stream_finish(struct state_stream *stream, struct bh_err *err);

/* Closes a stream, which may be zeroed or closed already. */
void state_stream_close(struct state_stream *stream);
