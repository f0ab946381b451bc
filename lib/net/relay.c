#include "net/relay.h"

#include <netinet/tcp.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/fd.h"

/* One read. It is also the most that a direction holds while its receiver is slow. */
#define CHUNK_SIZE (64 * BH_KIB)
/* Reads in one turn, before other connections get theirs. */
#define CHUNKS_PER_TURN 8
#define EVENTS (EPOLLIN | EPOLLOUT | EPOLLET)

struct end {
	struct bh_watch watch;
	struct relay *relay;
	struct bh_buf unsent; /* read from this end, for the other */
	bool ended;	      /* nothing more will be read from it */
	bool hung_up;	      /* nothing more can be sent to it */
};

struct relay {
	struct relay_set *set;
	/* The current phase. Returns false when the relay is over. */
	bool (*advance)(struct relay *relay);
	struct end stream, socket;
	struct relay_request request;
	struct bh_timer timeout;
	struct relay *prev, *next;
};

static void relay_free(struct relay *relay)
{
	struct relay_set *set = relay->set;

	bh_timer_stop(set->loop, &relay->timeout);
	bh_loop_close(set->loop, &relay->stream.watch);
	bh_loop_close(set->loop, &relay->socket.watch);
	bh_buf_free(&relay->stream.unsent);
	bh_buf_free(&relay->socket.unsent);
	DL_DELETE(set->relays, relay);
	set->count--;
	free(relay);
}

static void on_ready(struct bh_watch *watch, uint32_t events)
{
	struct end *end = bh_container_of(watch, struct end, watch);

	end->hung_up = events & EPOLLHUP;
	if (!end->relay->advance(end->relay))
		relay_free(end->relay);
}

static void on_timeout(struct bh_timer *timer)
{
	relay_free(bh_container_of(timer, struct relay, timeout));
}

static bool attach(struct relay *relay, struct end *end, int fd)
{
	struct bh_err ignored;

	end->relay = relay;
	end->watch = (struct bh_watch){ .fd = fd, .ready = on_ready };
	return bh_loop_add(relay->set->loop, &end->watch, EVENTS, &ignored) == 0;
}

/* Returns how much the receiver took, or -errno. */
static ssize_t offer(struct end *to, const void *data, size_t size)
{
	ssize_t sent = bh_send(to->watch.fd, data, size, NULL, MSG_DONTWAIT);

	return sent == -EAGAIN ? 0 : sent;
}

/* Moves bytes one way until a side would block. Returns 0 or -errno. */
static int copy(struct end *from, struct end *to)
{
	bh_auto(bh_freep) uint8_t *chunk = NULL;
	ssize_t size, sent;

	if (from->unsent.size) {
		sent = offer(to, from->unsent.data, from->unsent.size);
		if (sent < 0)
			return (int)sent;
		bh_buf_consume(&from->unsent, sent);
	}
	for (int turn = 0; !from->unsent.size && !from->ended; turn++) {
		if (turn == CHUNKS_PER_TURN) {
			bh_loop_modify(from->relay->set->loop, &from->watch, EVENTS);
			break;
		}
		chunk = chunk ?: bh_realloc(NULL, 1, CHUNK_SIZE);
		size = bh_receive(from->watch.fd, chunk, CHUNK_SIZE, NULL, MSG_DONTWAIT);
		if (size < 0)
			return size == -EAGAIN ? 0 : (int)size;
		if (size == 0) {
			from->ended = true;
			shutdown(to->watch.fd, SHUT_WR);
			break;
		}
		sent = offer(to, chunk, size);
		if (sent < 0)
			return (int)sent;
		if (sent < size)
			bh_buf_append(&from->unsent, chunk + sent, size - sent);
	}
	return 0;
}

/*
 * A direction that fails is over, but the other runs to its end: a server that answers and closes
 * without reading everything is still heard.
 */
static void copy_or_end(struct end *from, struct end *to)
{
	if (copy(from, to) == 0 && !to->hung_up)
		return;
	from->ended = true;
	bh_buf_free(&from->unsent);
	shutdown(to->watch.fd, SHUT_WR);
}

static bool copy_both_ways(struct relay *relay)
{
	copy_or_end(&relay->stream, &relay->socket);
	copy_or_end(&relay->socket, &relay->stream);
	return !relay->stream.ended || !relay->socket.ended;
}

static bool start_copying(struct relay *relay)
{
	/* The sender has already decided when to send. */
	net_set_option(relay->socket.watch.fd, IPPROTO_TCP, TCP_NODELAY, 1);
	bh_timer_stop(relay->set->loop, &relay->timeout);
	relay->advance = copy_both_ways;
	return copy_both_ways(relay);
}

/* Tells the sender of RELAY_CONNECT how its dial ended. Returns whether to go on. */
static bool answer(struct relay *relay, int result)
{
	uint8_t status = -result;

	if (relay->request.kind == RELAY_CONNECT && offer(&relay->stream, &status, 1) != 1)
		return false;
	return result == 0;
}

static bool await_connection(struct relay *relay)
{
	int fd = relay->socket.watch.fd;

	if (bh_wait_fd(fd, EPOLLOUT, 0) == -ETIMEDOUT)
		return true;
	return answer(relay, net_connect_result(fd)) && start_copying(relay);
}

static bool await_reply(struct relay *relay)
{
	bh_auto(bh_freep) uint8_t *reply = bh_realloc(NULL, 1, CHUNK_SIZE);
	ssize_t size = bh_receive(relay->socket.watch.fd, reply, CHUNK_SIZE, NULL, MSG_DONTWAIT);

	if (size > 0)
		offer(&relay->stream, reply, size);
	return size == -EAGAIN;
}

static bool dial(struct relay *relay)
{
	struct bh_buf *datagram = &relay->stream.unsent;
	struct relay_call call = { relay->request, datagram->data, relay->stream.watch.fd };
	int fd = relay->set->dial(relay->set, &call);

	if (fd == RELAY_TAKEN) {
		bh_loop_remove(relay->set->loop, &relay->stream.watch);
		relay->stream.watch.fd = -1;
		return false;
	}
	if (fd < 0)
		return answer(relay, fd);
	if (!attach(relay, &relay->socket, fd))
		return false;
	relay->advance = relay->request.kind == RELAY_DATAGRAM ? await_reply : await_connection;
	return !datagram->size || offer(&relay->socket, datagram->data, datagram->size) > 0;
}

/* Reads until the stream's buffer has size bytes. Returns 0, -EAGAIN or another -errno. */
static int fill(struct end *stream, size_t size)
{
	while (stream->unsent.size < size) {
		size_t wanted = size - stream->unsent.size;
		ssize_t got = bh_receive(stream->watch.fd, bh_buf_reserve(&stream->unsent, wanted),
					 wanted, NULL, MSG_DONTWAIT);

		if (got <= 0)
			return got < 0 ? (int)got : -EPIPE;
		bh_buf_commit(&stream->unsent, got);
	}
	return 0;
}

static bool read_request(struct relay *relay)
{
	int result = fill(&relay->stream, sizeof(relay->request));

	if (result < 0)
		return result == -EAGAIN;
	memcpy(&relay->request, relay->stream.unsent.data, sizeof(relay->request));
	if (!relay_request_is_valid(&relay->request))
		return false;
	result = fill(&relay->stream, sizeof(relay->request) + relay->request.size);
	if (result < 0)
		return result == -EAGAIN;
	bh_buf_consume(&relay->stream.unsent, sizeof(relay->request));
	return dial(relay);
}

/* socket_fd may be -1. The first phase runs when the loop finds the stream writable. */
static struct relay *relay_new(struct relay_set *set, int stream_fd, int socket_fd,
			       bool (*advance)(struct relay *))
{
	struct relay *relay = bh_new(struct relay);

	*relay = (struct relay){ .set = set, .advance = advance, .timeout.expired = on_timeout };
	relay->stream.watch.fd = stream_fd;
	relay->socket.watch.fd = socket_fd;
	DL_APPEND(set->relays, relay);
	if (++set->count > RELAY_CONNECTIONS_MAX || !attach(relay, &relay->stream, stream_fd) ||
	    (socket_fd >= 0 && !attach(relay, &relay->socket, socket_fd))) {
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
		bh_buf_append(&relay->socket.unsent, request, sizeof(*request));
}

void relay_join(struct relay_set *set, int stream_fd, int socket_fd)
{
	relay_new(set, stream_fd, socket_fd, start_copying);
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
