/*
 * The frames in which a relayed connection crosses vsock. vsock has only one kind of end, so a
 * clean one is a frame of its own, and a stream that stops without it has been reset. Each frame is
 * a 32-bit word in the machine's order: the size of the data that follows, or a relay_frame. The
 * other side may be hostile. No call blocks.
 */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"

/* With its header, a frame fits one vsock packet. */
#define RELAY_FRAME_DATA_MAX (64 * BH_KIB - sizeof(uint32_t))

enum relay_frame {
	/* The sender's socket has given its last byte, and a clean end. */
	RELAY_FRAME_END = 0x10000,
	/* The sender's socket is gone. Unless an end came first, it was reset. */
	RELAY_FRAME_CLOSE,
	/* The peer of the sender's socket has acknowledged everything up to the end. */
	RELAY_FRAME_DELIVERED,
	/* That peer is slow, but has taken some bytes. */
	RELAY_FRAME_PROGRESS,
};

/* Starts zeroed but for fd, which stays its owner's. */
struct relay_stream {
	int fd;
	struct bh_buf unsent;
	uint32_t header;
	uint32_t header_size; /* how much of the next header has come */
	uint32_t data_left;   /* of the current frame */
	bool ended;
	bool delivered;
	bool closed;	   /* nothing more will be read */
	bool hung_up;	   /* the other side is gone, though its last frames may be unread */
	uint64_t progress; /* grows whenever what we send moves on */
};

/*
 * Returns the size of some data, 0 after a clean end, -ECONNRESET or -EAGAIN. After any other frame
 * it returns -EINTR, so that a flood of them cannot hold the caller. Frames follow the end too:
 * keep calling until the stream is closed.
 */
ssize_t relay_stream_read(struct relay_stream *stream, void *out, size_t size);

/*
 * Sends a frame of data. Returns how much it took, -EAGAIN while an earlier frame is unsent, or
 * -EPIPE.
 */
ssize_t relay_stream_write(struct relay_stream *stream, const void *data, size_t size);

/* Queues a frame that has no data. */
void relay_stream_send(struct relay_stream *stream, enum relay_frame frame);

/* Sends what is queued. Returns 0, -EAGAIN or -EPIPE. */
int relay_stream_flush(struct relay_stream *stream);
