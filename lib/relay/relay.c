#include "relay/relay.h"

#include <poll.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "relay/link.h"

/*
 * The size of one read, which is also the most that a direction holds while its receiver is slow.
 */
#define CHUNK_SIZE RELAY_FRAME_DATA_MAX
/* Reads in one turn, before other connections get theirs. */
#define CHUNKS_PER_TURN 8
#define EVENTS (EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET)

struct relay {
	struct relay_set *set;
	uint64_t id;
	/* The current phase. Returns false when the relay is over. */
	bool (*advance)(struct relay *relay);
	struct bh_watch stream, socket;
	struct relay_link link;
	struct bh_buf received; /* from the stream: the request, and then data for the socket */
	struct relay_request request;
	struct bh_timer timeout; /* until it copies */
	struct bh_timer review;
	struct relay *prev, *next;
};

static void relay_free(struct relay *relay)
{
	struct relay_set *set = relay->set;

	bh_timer_stop(set->loop, &relay->timeout);
	bh_timer_stop(set->loop, &relay->review);
	bh_loop_close(set->loop, &relay->stream);
	bh_loop_close(set->loop, &relay->socket);
	bh_buf_free(&relay->received);
	bh_buf_free(&relay->link.stream.unsent);
	DL_DELETE(set->relays, relay);
	set->count--;
	free(relay);
}

static void take_turn(struct relay *relay)
{
	if (!relay->advance(relay))
		relay_free(relay);
}

static void on_stream(struct bh_watch *watch, uint32_t events)
{
	struct relay *relay = bh_container_of(watch, struct relay, stream);

	relay->link.stream.hung_up |= events & EPOLLHUP || events & EPOLLRDHUP;
	take_turn(relay);
}

static void on_socket(struct bh_watch *watch, uint32_t events)
{
	struct relay *relay = bh_container_of(watch, struct relay, socket);

	relay_socket_note(&relay->link.socket, events);
	take_turn(relay);
}

static void on_review(struct bh_timer *timer)
{
	take_turn(bh_container_of(timer, struct relay, review));
}

static bool watch(struct relay *relay, struct bh_watch *end)
{
	struct bh_err ignored;

	return bh_loop_add(relay->set->loop, end, EVENTS, &ignored) == 0;
}

/* Sends a short message, outside any frame. */
static bool send_whole(int fd, const void *data, size_t size)
{
	return bh_send(fd, data, size, NULL, MSG_DONTWAIT) == (ssize_t)size;
}

/*
 * Writes to the socket, and returns how much is dealt with. What a broken socket cannot take is
 * dropped.
 */
static size_t deliver(struct relay_link *link, const void *data, size_t size)
{
	ssize_t sent = relay_socket_write(&link->socket, data, size);

	link->dropped |= sent == -EPIPE;
	return sent == -EPIPE ? size : (size_t)bh_max(sent, 0);
}

/* Moves one chunk from the stream to the socket. Returns whether there may be more. */
static bool copy_to_socket(struct relay *relay, uint8_t *chunk)
{
	struct relay_link *link = &relay->link;
	struct bh_buf *unsent = &relay->received;
	ssize_t size;
	size_t sent;

	if (unsent->size)
		bh_buf_consume(unsent, deliver(link, unsent->data, unsent->size));
	if (unsent->size)
		return false;
	size = relay_stream_read(&link->stream, chunk, CHUNK_SIZE);
	if (size == 0 && !link->output_done)
		relay_socket_end(&link->socket);
	link->output_done = size == 0 || size == -ECONNRESET || link->output_done;
	if (size <= 0)
		return size == -EINTR;
	sent = deliver(link, chunk, size);
	if (sent < (size_t)size)
		bh_buf_append(unsent, chunk + sent, size - sent);
	return true;
}

/*
 * Moves one chunk from the socket to the stream. Returns whether there may be more. It goes on
 * when nobody is left to read, so that a peer that writes first comes to read what it was sent.
 */
static bool copy_to_stream(struct relay *relay, uint8_t *chunk)
{
	struct relay_link *link = &relay->link;
	ssize_t size;

	if (link->input_done || relay_stream_flush(&link->stream) == -EAGAIN)
		return false;
	if (link->socket.is_unix && link->stream.closed) /* unread bytes are its reset */
		return false;
	size = relay_socket_read(&link->socket, chunk, CHUNK_SIZE);
	if (size > 0)
		relay_stream_write(&link->stream, chunk, size);
	if (size == 0)
		relay_stream_send(&link->stream, RELAY_FRAME_END);
	link->input_done = size == 0 || size == -ECONNRESET;
	return size > 0;
}

/* Copies a few chunks in one direction, and returns whether there is more to do. */
static bool copy(struct relay *relay, bool (*copy_chunk)(struct relay *relay, uint8_t *chunk))
{
	bh_auto(bh_freep) uint8_t *chunk = bh_realloc(NULL, 1, CHUNK_SIZE);

	for (int turn = 0; turn < CHUNKS_PER_TURN; turn++)
		if (!copy_chunk(relay, chunk))
			return false;
	return true;
}

static bool copy_both_ways(struct relay *relay)
{
	struct bh_loop *loop = relay->set->loop;
	bool more = copy(relay, copy_to_socket), blocked;
	int wait_ms;

	more |= copy(relay, copy_to_stream);
	blocked = relay->link.stream.unsent.size > 0;
	if (!relay_link_review(&relay->link))
		return false;
	/* If it was the review that sent the rest of a frame, no event will follow. */
	more |= blocked && !relay->link.stream.unsent.size && !relay->link.input_done;
	wait_ms = more ? 0 : relay_link_wait_ms(&relay->link);
	if (wait_ms == BH_FOREVER)
		bh_timer_stop(loop, &relay->review);
	else
		bh_timer_start(loop, &relay->review, wait_ms);
	return true;
}

static bool start_copying(struct relay *relay)
{
	bh_timer_stop(relay->set->loop, &relay->timeout);
	relay->advance = copy_both_ways;
	return copy_both_ways(relay);
}

/* Tells the sender of RELAY_CONNECT how its dial ended. Returns whether to go on. */
static bool answer(struct relay *relay, int result)
{
	uint8_t status = -result;

	if (relay->request.kind == RELAY_CONNECT && !send_whole(relay->stream.fd, &status, 1))
		return false;
	return result == 0;
}

static void on_timeout(struct bh_timer *timer)
{
	struct relay *relay = bh_container_of(timer, struct relay, timeout);

	answer(relay, -ETIMEDOUT);
	relay_free(relay);
}

static bool await_connection(struct relay *relay)
{
	if (bh_wait_fd(relay->socket.fd, POLLOUT, 0) == -ETIMEDOUT)
		return true;
	return answer(relay, relay_socket_dial_result(&relay->link.socket)) && start_copying(relay);
}

static bool await_reply(struct relay *relay)
{
	bh_auto(bh_freep) uint8_t *reply = bh_realloc(NULL, 1, CHUNK_SIZE);
	ssize_t size = bh_receive(relay->socket.fd, reply, CHUNK_SIZE, NULL, MSG_DONTWAIT);

	if (size > 0)
		send_whole(relay->stream.fd, reply, size);
	return size == -EAGAIN;
}

static bool dial(struct relay *relay)
{
	struct bh_buf *datagram = &relay->received;
	struct relay_call call = { relay->request, datagram->data, relay->stream.fd };
	int fd;

	if (call.request.kind == RELAY_PORTS || call.request.kind == RELAY_CONDUITS)
		bh_loop_remove(relay->set->loop, &relay->stream); /* a channel will watch it */
	fd = relay->set->dial(relay->set, &call);
	if (fd == RELAY_TAKEN) {
		bh_loop_remove(relay->set->loop, &relay->stream);
		relay->stream.fd = -1;
		return false;
	}
	if (fd < 0)
		return answer(relay, fd);
	relay->socket.fd = fd;
	if (relay->request.kind == RELAY_DATAGRAM) {
		relay->advance = await_reply;
		return watch(relay, &relay->socket) &&
		       send_whole(fd, datagram->data, datagram->size);
	}
	relay->advance = await_connection;
	relay_socket_init(&relay->link.socket, fd);
	return watch(relay, &relay->socket);
}

/* Reads until size bytes have been received. Returns 0, -EAGAIN or another -errno. */
static int fill(struct relay *relay, size_t size)
{
	while (relay->received.size < size) {
		size_t wanted = size - relay->received.size;
		ssize_t got = bh_receive(relay->stream.fd, bh_buf_reserve(&relay->received, wanted),
					 wanted, NULL, MSG_DONTWAIT);

		if (got <= 0)
			return got < 0 ? (int)got : -EPIPE;
		bh_buf_commit(&relay->received, got);
	}
	return 0;
}

static bool read_request(struct relay *relay)
{
	int result = fill(relay, sizeof(relay->request));

	if (result < 0)
		return result == -EAGAIN;
	memcpy(&relay->request, relay->received.data, sizeof(relay->request));
	if (!relay_request_is_valid(&relay->request))
		return false;
	result = fill(relay, sizeof(relay->request) + relay->request.size);
	if (result < 0)
		return result == -EAGAIN;
	bh_buf_consume(&relay->received, sizeof(relay->request));
	return dial(relay);
}

/*
 * Makes a relay. socket_fd may be -1. The first phase runs when the loop finds the stream writable.
 */
static struct relay *relay_new(struct relay_set *set, int stream_fd, int socket_fd,
			       bool (*advance)(struct relay *))
{
	struct relay *relay = bh_new(struct relay);

	*relay = (struct relay){
		.set = set,
		.id = ++set->last_id,
		.advance = advance,
		.stream = { stream_fd, on_stream },
		.socket = { socket_fd, on_socket },
		.link = { .stream.fd = stream_fd, .quiet = set->quiet },
		.timeout.expired = on_timeout,
		.review.expired = on_review,
	};
	if (socket_fd >= 0)
		relay_socket_init(&relay->link.socket, socket_fd);
	DL_APPEND(set->relays, relay);
	if (++set->count >
		    (set->confined ? RELAY_CONFINED_CONNECTIONS_MAX : RELAY_CONNECTIONS_MAX) ||
	    !watch(relay, &relay->stream) || (socket_fd >= 0 && !watch(relay, &relay->socket))) {
		relay_free(relay);
		return NULL;
	}
	return relay;
}

void relay_serve(struct relay_set *set, int stream_fd)
{
	struct relay *relay = relay_new(set, stream_fd, -1, read_request);

	if (relay)
		bh_timer_start(set->loop, &relay->timeout, RELAY_TIMEOUT_MS);
}

void relay_forward(struct relay_set *set, int stream_fd, const struct relay_request *request,
		   int socket_fd)
{
	struct relay *relay = relay_new(set, stream_fd, socket_fd, start_copying);

	if (relay)
		bh_buf_append(&relay->link.stream.unsent, request, sizeof(*request));
}

void relay_join(struct relay_set *set, int stream_fd, int socket_fd)
{
	relay_new(set, stream_fd, socket_fd, start_copying);
}

void relay_for_each_sender(const struct relay_set *set,
			   void (*visit)(const struct relay_sender *sender, void *context),
			   void *context)
{
	const struct relay *relay;

	DL_FOREACH(set->relays, relay) {
		const struct relay_stream *stream = &relay->link.stream;
		struct relay_sender sender = { relay->id, &relay->link.socket, stream->progress };

		if (relay->socket.fd >= 0 && !stream->delivered && !stream->closed)
			visit(&sender, context);
	}
}

void relay_set_clear(struct relay_set *set)
{
	struct relay *relay, *next;

	DL_FOREACH_SAFE(set->relays, relay, next)
		relay_free(relay);
}

bool relay_request_is_valid(const struct relay_request *request)
{
	if (request->to.port > UINT16_MAX || request->from.port > UINT16_MAX)
		return false;
	if (request->kind == RELAY_DATAGRAM)
		return request->size > 0 && request->size <= RELAY_DATAGRAM_MAX;
	return request->size == 0;
}

int relay_dial_out(struct relay_set *set, const struct relay_call *call)
{
	const struct relay_request *request = &call->request;

	if (request->kind == RELAY_CONNECT)
		return net_dial(&request->to, SOCK_STREAM);
	if (request->kind == RELAY_DATAGRAM && request->to.port == RELAY_DNS_PORT)
		return net_dial(&request->to, SOCK_DGRAM);
	return -EPERM;
}

int relay_accept(int listener_fd)
{
	bh_auto(bh_fds_close) struct bh_fds fds = { 0 };
	char byte;
	ssize_t size = bh_receive(listener_fd, &byte, 1, &fds, MSG_DONTWAIT);

	if (size == 0 || (size < 0 && size != -EAGAIN))
		return -EPIPE;
	return fds.count == 1 ? bh_take_fd(&fds.fd[0]) : -EAGAIN;
}
