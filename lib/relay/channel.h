/*
 * Messages on one vsock stream, in both directions. Each is a 32-bit size in the machine's order,
 * and so many bytes. The other side may be hostile. No call blocks.
 */
#pragma once

#include "base/buffer.h"
#include "base/loop.h"

#define CHANNEL_MESSAGE_MAX (128 * BH_KIB)

/*
 * Starts zeroed, but for the first three. Messages that are sent before it is open wait for that.
 */
struct channel {
	struct bh_loop *loop;
	/* Returns false for a message that makes no sense, which ends the channel. */
	bool (*received)(struct channel *channel, struct bh_reader message);
	void (*ended)(struct channel *channel); /* optional; it is closed by then */

	struct bh_watch watch;
	struct bh_buf input, output;
	bool has_ended;
};

/* Takes the stream, even on failure. */
int channel_open(struct channel *channel, int stream_fd, struct bh_err *err);
void channel_close(struct channel *channel);

/* Queues one message, made of a header and a payload. */
void channel_send(struct channel *channel, const void *header, size_t header_size,
		  const void *payload, size_t size);

/* Says whether so much is waiting that a message which may be dropped should be. */
bool channel_is_congested(const struct channel *channel);
