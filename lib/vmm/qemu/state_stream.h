/*
 * Carries a machine's state between a buffer and QEMU, on the event loop. QEMU 11 no longer takes a
 * file as a descriptor, and every version takes a socket.
 */
#pragma once

#include "base/buffer.h"
#include "base/loop.h"

struct state_stream {
	struct bh_loop *loop;
	struct bh_watch socket;
	struct bh_buf *state;
	size_t sent;
	int failure; /* an errno */
};

/* Returns QEMU's end. With saving it fills the buffer, and otherwise sends it. */
int state_stream_open(struct state_stream *stream, struct bh_loop *loop, struct bh_buf *state,
		      bool saving, struct bh_err *err);

/* Runs the loop until all is carried, or QEMU has closed its end. */
int state_stream_finish(struct state_stream *stream, struct bh_err *err);

/* Closes a stream, which may be zeroed or closed already. */
void state_stream_close(struct state_stream *stream);
