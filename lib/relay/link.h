/*
 * How one side of a relayed connection ends. Its owner moves the data between the stream and the
 * socket. This tells the other side how far the socket has got, and decides when to close both: not
 * before the socket's peer has what was sent ahead of an end or a reset, unless it stops taking it.
 */
#pragma once

#include "relay/socket.h"
#include "relay/stream.h"

/* How long a peer may take nothing before the bytes of a sender that is gone are given up. */
#define RELAY_STALL_MS 15000

struct relay_link {
	struct relay_stream stream;
	struct relay_socket socket;

	/* The owner sets these. */
	bool quiet;	  /* the other side has no use for RELAY_FRAME_PROGRESS */
	bool input_done;  /* nothing more goes from the socket to the stream */
	bool output_done; /* nothing more goes from the stream to the socket */
	bool dropped;	  /* the socket was broken, and data for it was thrown away */

	bool sent_close, sent_delivered;
	bool abandoned;	      /* one end is gone, so a stall ends the link */
	uint64_t progress;    /* the stream's and the socket's, at the last review */
	int64_t progress_ms;  /* when that last grew */
	uint64_t socket_told; /* the socket's progress, as the other side last heard of it */
	int64_t socket_told_ms;
};

/*
 * Reports progress and ends to the other side, and returns false when it is time to close. Call it
 * after moving data, and after relay_link_wait_ms.
 */
bool relay_link_review(struct relay_link *link);

/* Returns how soon to review the link again if nothing happens, or BH_FOREVER. */
int relay_link_wait_ms(const struct relay_link *link);
