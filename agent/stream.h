/*
 * A stdio stream: a relay, in one direction, between a connection from the host and a pipe or a
 * terminal. It reads only when all that it last read is written, so back-pressure passes through.
 */
#pragma once

#include "base/err.h"
#include "protocol/agent.pb-c.h"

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

/* The number of bytes that an output stream will have carried once its backlog is sent. */
uint64_t stream_offset(struct stream *stream);

/* Whether an input stream's pipe holds bytes that no process has read. Never so for a terminal. */
bool stream_has_unread_input(const struct stream *stream);

/* Tells the host from now on how much of an input has been read from pipe_fd, which this takes. */
void stream_confirm_reads(struct stream *stream, int pipe_fd);

/* The number of bytes that have been read of such an input. */
uint64_t stream_read_bytes(const struct stream *stream);

/* Whether some process can still write to an output stream's pipe. Never so for a terminal. */
bool stream_has_writers(const struct stream *stream);

/* Whether a stream has carried some bytes, and has not reached its end. */
bool stream_is_under_way(const struct stream *stream);

/* Says that an input stream will never be whole. Its pipe's readers then get no end of file. */
void stream_cut_off(struct stream *stream);

/* Ends a stream whose process has exited. Its backlog is still sent, and then it frees itself. */
void stream_release(struct stream *stream);

/* The same for a pipe that still has writers, whose later output is discarded. */
void stream_release_and_discard(struct stream *stream);

/* Leaves an output stream to the container's background jobs. It frees itself after the last. */
void stream_disown(struct stream *stream, uint32_t container);

/* Visits the pipe of each stream that was left to a container's background jobs. */
void streams_for_each_disowned(uint32_t container, void (*visit)(uint64_t inode, void *context),
			       void *context);

/* Releases the streams that were left to a container's background jobs. */
void streams_release_disowned(uint32_t container);

/* Stops or resumes all relaying. No stream ends because of its connection meanwhile. */
void streams_hold(bool hold);

/*
 * Closes the lost connections of held streams, and lists the streams that now wait for new ones.
 * Until then an output stream keeps only its latest bytes.
 */
void streams_detach(Agent__Attachment *out);
