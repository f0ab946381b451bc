/*
 * A conduit carries the bytes of a FIFO, or the datagrams of a unix socket, over the channel that
 * RELAY_CONDUITS opens. A source sends one chunk each time that the sink on the other side asks, so
 * nothing is taken from a FIFO that has no reader over there. Both sides run this code.
 */
#pragma once

#include <sys/socket.h>

#include "relay/channel.h"

enum conduit_op {
	CONDUIT_WANT = 1, /* to the source: send a chunk */
	CONDUIT_DATA,	  /* to the sink, with the chunk */

	/* The rest is for FIFOs, and up to the conduit's owner. */
	CONDUIT_END,   /* to the sink: every writer has gone */
	CONDUIT_STOP,  /* to the source: every reader has gone */
	CONDUIT_OFFER, /* to the host: the guest has a writer, and no reader */
	CONDUIT_WAIT,  /* answers that if the host has no reader yet; CONDUIT_WANT comes with one */
};

struct conduit_message {
	uint32_t op;
	uint32_t id;
	uint32_t uid, gid; /* of a datagram's sender */
};

struct conduit;

struct conduit_ops {
	/*
	 * Returns a non-blocking sink for a chunk. After -ENXIO the chunk waits, and else it is
	 * dropped.
	 */
	int (*open_sink)(struct conduit *conduit);
	/* These two are optional. Each is called once that end of a FIFO is closed. */
	void (*source_ended)(struct conduit *conduit);
	void (*sink_broke)(struct conduit *conduit);
	/*
	 * Optional. Is called when a chunk has been written, in the place of sending CONDUIT_WANT.
	 */
	void (*written)(struct conduit *conduit);
};

struct conduit {
	const struct conduit_ops *ops;
	struct channel *channel;
	uint32_t id;
	bool is_fifo;
	struct bh_watch source, sink;
	bool wanted;	   /* the other side has asked for a chunk */
	bool unconfirmed;  /* it has not asked again since the last one */
	uint64_t progress; /* counts the chunks that were sent; the owner may reset it */
	bool has_chunk;
	struct bh_buf chunk; /* what the sink has yet to take */
	struct ucred sender;
};

void conduit_init(struct conduit *conduit, const struct conduit_ops *ops, struct channel *channel,
		  uint32_t id, bool is_fifo);

/* Each takes a non-blocking descriptor, or with -1 closes the present one. */
void conduit_set_source(struct conduit *conduit, int fd);
void conduit_set_sink(struct conduit *conduit, int fd);

void conduit_send(struct conduit *conduit, enum conduit_op op);

/* Acts on CONDUIT_WANT. */
void conduit_want(struct conduit *conduit);

/* Acts on CONDUIT_DATA. Returns false if the last chunk is still here. */
bool conduit_take(struct conduit *conduit, const struct conduit_message *message,
		  struct bh_reader chunk);

/* Tries again to write the chunk, if there is one. */
void conduit_push(struct conduit *conduit);
void conduit_drop_chunk(struct conduit *conduit);

/* Says whether something that was written to the source has yet to reach the sink. */
bool conduit_is_busy(const struct conduit *conduit);

void conduit_close(struct conduit *conduit);
