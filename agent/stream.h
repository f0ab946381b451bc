/*
 * A stdio stream: a relay, in one direction, between a connection from the host and a pipe or a
 * terminal. It reads only when all that it last read is written, so back-pressure passes through.
 */
#pragma once

#include "base/err.h"

enum stream_direction {
	STREAM_INPUT,
	STREAM_OUTPUT,
};

struct stream;

/* Takes the non-blocking connection from a port of the host's, before or after it is claimed. */
void streams_connect(uint32_t port, int fd);

/* Closes the connection from that port, unless it has been claimed. */
void streams_abandon(uint32_t port);

struct stream *stream_claim(uint32_t port, enum stream_direction direction);

/* Takes our end of a pipe, or a terminal's master. With -1 the stream ends. */
void stream_attach(struct stream *stream, int fd);

/* The process has exited. What it wrote is still sent, and then the stream frees itself. */
void stream_release(struct stream *stream);
