#include "relay/link.h"

#include "base/clock.h"

/* No event says that a peer has acknowledged data, so the send queue is polled. */
#define POLL_MIN_MS 2
#define POLL_MAX_MS 1000

/* Whether the socket's peer is yet to take something that the other side may be waiting on. */
static bool is_behind(const struct relay_link *link)
{
	const struct relay_socket *socket = &link->socket;

	return !socket->broken && (socket->blocked || (socket->shut && !link->sent_delivered));
}

static void report_progress(struct relay_link *link, int64_t now_ms)
{
	if (link->quiet || !is_behind(link) || link->stream.unsent.size ||
	    link->socket.progress == link->socket_told ||
	    now_ms - link->socket_told_ms < POLL_MAX_MS)
		return;
	link->socket_told = link->socket.progress;
	link->socket_told_ms = now_ms;
	relay_stream_send(&link->stream, RELAY_FRAME_PROGRESS);
}

static void report_ends(struct relay_link *link, bool flushed)
{
	if (link->socket.shut && flushed && !link->sent_delivered) {
		link->sent_delivered = true;
		relay_stream_send(&link->stream, RELAY_FRAME_DELIVERED);
	}
	if (link->socket.broken && link->input_done && !link->sent_close) {
		link->sent_close = true;
		relay_stream_send(&link->stream, RELAY_FRAME_CLOSE);
	}
}

/*
 * Whether one end is gone. That includes a peer that only writes: it would never come to the reset,
 * which waits behind what it is sent.
 */
static bool is_abandoned(const struct relay_link *link)
{
	return link->stream.closed || link->stream.hung_up ||
	       (link->dropped && (link->input_done || link->stream.unsent.size));
}

static bool has_stalled(struct relay_link *link, int64_t now_ms)
{
	uint64_t progress = link->stream.progress + link->socket.progress;

	if (progress != link->progress || !link->abandoned)
		link->progress_ms = now_ms;
	link->progress = progress;
	link->abandoned = is_abandoned(link);
	return now_ms - link->progress_ms >= RELAY_STALL_MS;
}

bool relay_link_review(struct relay_link *link)
{
	struct relay_stream *stream = &link->stream;
	bool flushed =
		(is_behind(link) || is_abandoned(link)) && relay_socket_is_flushed(&link->socket);
	int64_t now_ms = bh_now_ms();

	report_ends(link, flushed);
	report_progress(link, now_ms);
	relay_stream_flush(stream);
	if (stream->closed && link->output_done && (flushed || link->socket.broken))
		return false;
	if (stream->delivered && link->sent_delivered && !stream->unsent.size)
		return false;
	return !has_stalled(link, now_ms);
}

int relay_link_wait_ms(const struct relay_link *link)
{
	if (link->abandoned)
		return (int)bh_min(bh_now_ms() - link->progress_ms + POLL_MIN_MS, POLL_MAX_MS);
	return is_behind(link) && !link->quiet ? POLL_MAX_MS : BH_FOREVER;
}
