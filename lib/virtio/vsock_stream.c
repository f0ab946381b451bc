#include "virtio/vsock_stream.h"

#include <sys/socket.h>

#define REDIAL_MS 10
#define PAYLOAD_MAX (64 * BH_KIB) /* Linux drops a larger packet */
#define SOCKET_EVENTS (EPOLLIN | EPOLLET)

#define NO_SEND VIRTIO_VSOCK_SHUTDOWN_SEND
#define NO_RECEIVE VIRTIO_VSOCK_SHUTDOWN_RCV
#define NEITHER (NO_SEND | NO_RECEIVE)

/* Returns how many bytes are dealt with. Those that the host will never read count too. */
static size_t write_to_host(struct vsock_stream *stream, const struct iov_span *data)
{
	struct msghdr message = { .msg_iov = data->iov, .msg_iovlen = data->count };
	ssize_t written = sendmsg(stream->socket.fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);

	if (written < 0 && errno == EAGAIN)
		return 0;
	if (written < 0) {
		stream->host_shutdown |= NO_RECEIVE;
		written = (ssize_t)data->size;
	}
	stream->forwarded += written;
	return written;
}

static void pass_on_end(struct vsock_stream *stream)
{
	if (stream->guest_shutdown & NO_SEND && stream->backlog.size == 0)
		shutdown(stream->socket.fd, SHUT_WR);
}

static void drain_backlog(struct vsock_stream *stream)
{
	struct iovec iov = { stream->backlog.data, stream->backlog.size };

	bh_buf_consume(&stream->backlog,
		       write_to_host(stream, &(struct iov_span){ &iov, 1, iov.iov_len }));
	if (stream->backlog.size > 0)
		return;
	bh_loop_modify(stream->loop, &stream->socket, SOCKET_EVENTS);
	pass_on_end(stream);
}

static void on_socket(struct bh_watch *watch, uint32_t events)
{
	struct vsock_stream *stream = bh_container_of(watch, struct vsock_stream, socket);

	if (events & (EPOLLIN | EPOLLHUP | EPOLLERR))
		stream->readable = true;
	if (events & EPOLLHUP)
		stream->hung_up = true;
	if (stream->backlog.size > 0)
		drain_backlog(stream);
	stream->changed(stream);
}

static void on_redial(struct bh_timer *timer)
{
	struct vsock_stream *stream = bh_container_of(timer, struct vsock_stream, redial);

	stream->state = stream->hung_up ? VSOCK_CLOSED : VSOCK_DIALING;
	stream->changed(stream);
}

int vsock_stream_open(struct vsock_stream *stream, struct bh_err *err)
{
	stream->socket.ready = on_socket;
	stream->redial.expired = on_redial;
	return bh_loop_add(stream->loop, &stream->socket, SOCKET_EVENTS, err);
}

void vsock_stream_close(struct vsock_stream *stream)
{
	char unread[4096];

	/* Closing a socket with bytes unread would give its peer ECONNRESET in place of the end. */
	shutdown(stream->socket.fd, SHUT_RDWR);
	while (recv(stream->socket.fd, unread, sizeof(unread), MSG_DONTWAIT) > 0)
		continue;
	bh_timer_stop(stream->loop, &stream->redial);
	bh_loop_close(stream->loop, &stream->socket);
	bh_buf_free(&stream->backlog);
}

static void receive_data(struct vsock_stream *stream, struct iov_span *payload)
{
	size_t left;

	if (stream->guest_shutdown & NO_SEND ||
	    payload->size > stream->window - stream->backlog.size) {
		stream->state = VSOCK_RESETTING;
		return;
	}
	if (stream->backlog.size == 0)
		iov_skip(payload, write_to_host(stream, payload));
	left = payload->size;
	if (left == 0)
		return;
	if (stream->backlog.size == 0)
		bh_loop_modify(stream->loop, &stream->socket, SOCKET_EVENTS | EPOLLOUT);
	iov_read(payload, bh_buf_reserve(&stream->backlog, left), left);
	bh_buf_commit(&stream->backlog, left);
}

static void receive_shutdown(struct vsock_stream *stream, uint32_t flags)
{
	stream->guest_shutdown |= flags & NEITHER;
	if (flags & NO_RECEIVE)
		shutdown(stream->socket.fd, SHUT_RD);
	pass_on_end(stream);
	if (stream->guest_shutdown == NEITHER)
		stream->state = VSOCK_RESETTING; /* which is how a clean close is acknowledged */
}

static void receive_reset(struct vsock_stream *stream)
{
	if (stream->state == VSOCK_RINGING && stream->retry) {
		stream->state = VSOCK_REDIALING;
		bh_timer_start(stream->loop, &stream->redial, REDIAL_MS);
	} else {
		stream->state = VSOCK_CLOSED;
	}
}

static void receive_while_open(struct vsock_stream *stream, const struct vsock_packet *packet,
			       struct iov_span *payload)
{
	switch (packet->op) {
	case VIRTIO_VSOCK_OP_RW:
		receive_data(stream, payload);
		break;
	case VIRTIO_VSOCK_OP_SHUTDOWN:
		receive_shutdown(stream, packet->flags);
		break;
	case VIRTIO_VSOCK_OP_CREDIT_REQUEST:
		stream->credit_asked = true;
		break;
	case VIRTIO_VSOCK_OP_CREDIT_UPDATE:
		break;
	default:
		stream->state = VSOCK_RESETTING;
	}
}

void vsock_stream_receive(struct vsock_stream *stream, const struct vsock_packet *packet,
			  struct iov_span *payload)
{
	/* Until we ask, a packet belongs to an earlier connection between the same ports. */
	if (stream->state == VSOCK_DIALING || stream->state == VSOCK_REDIALING)
		return;
	stream->guest_window = packet->buf_alloc;
	stream->guest_forwarded = packet->fwd_cnt;
	if (packet->op == VIRTIO_VSOCK_OP_RST)
		receive_reset(stream);
	else if (stream->state == VSOCK_OPEN)
		receive_while_open(stream, packet, payload);
	else if (stream->state == VSOCK_RINGING && packet->op == VIRTIO_VSOCK_OP_RESPONSE)
		stream->state = VSOCK_OPEN;
	else if (stream->state != VSOCK_ANSWERING || packet->op != VIRTIO_VSOCK_OP_REQUEST)
		stream->state = VSOCK_RESETTING;
}

static size_t guest_credit(const struct vsock_stream *stream)
{
	uint32_t in_flight = stream->sent - stream->guest_forwarded;

	return in_flight < stream->guest_window ? stream->guest_window - in_flight : 0;
}

/* Returns how many bytes it read. Without credit it still looks for the end, which needs none. */
static size_t read_from_host(struct vsock_stream *stream, struct iov_span *room)
{
	struct msghdr message = { 0 };
	ssize_t got;
	char next;

	if (!stream->readable || stream->host_shutdown & NO_SEND ||
	    stream->guest_shutdown & NO_RECEIVE)
		return 0;
	iov_truncate(room, bh_min(guest_credit(stream), PAYLOAD_MAX));
	message.msg_iov = room->iov;
	message.msg_iovlen = room->count;
	got = room->size > 0 ? recvmsg(stream->socket.fd, &message, MSG_DONTWAIT)
			     : recv(stream->socket.fd, &next, 1, MSG_DONTWAIT | MSG_PEEK);
	if (got > 0)
		return room->size > 0 ? got : 0;
	if (got < 0 && errno == EAGAIN)
		stream->readable = false;
	else
		stream->host_shutdown |= NO_SEND;
	return 0;
}

static uint16_t produce_while_open(struct vsock_stream *stream, struct vsock_packet *packet,
				   struct iov_span *room)
{
	packet->size = read_from_host(stream, room);
	stream->sent += packet->size;
	if (packet->size > 0)
		return VIRTIO_VSOCK_OP_RW;
	if (stream->hung_up) {
		stream->host_shutdown |= NO_RECEIVE;
		if (stream->guest_shutdown & NO_RECEIVE)
			stream->host_shutdown |= NO_SEND;
	}
	if (stream->host_shutdown != stream->host_shutdown_told) {
		packet->flags = stream->host_shutdown_told = stream->host_shutdown;
		if (stream->host_shutdown == NEITHER)
			stream->state = VSOCK_CLOSED;
		return VIRTIO_VSOCK_OP_SHUTDOWN;
	}
	if (stream->credit_asked ||
	    stream->forwarded - stream->forwarded_told >= stream->window / 4)
		return VIRTIO_VSOCK_OP_CREDIT_UPDATE;
	return VIRTIO_VSOCK_OP_INVALID;
}

static uint16_t produce_op(struct vsock_stream *stream, struct vsock_packet *packet,
			   struct iov_span *room)
{
	switch (stream->state) {
	case VSOCK_DIALING:
		stream->state = VSOCK_RINGING;
		return VIRTIO_VSOCK_OP_REQUEST;
	case VSOCK_ANSWERING:
		stream->state = VSOCK_OPEN;
		return VIRTIO_VSOCK_OP_RESPONSE;
	case VSOCK_OPEN:
		return produce_while_open(stream, packet, room);
	case VSOCK_RESETTING:
		stream->state = VSOCK_CLOSED;
		return VIRTIO_VSOCK_OP_RST;
	default:
		return VIRTIO_VSOCK_OP_INVALID;
	}
}

bool vsock_stream_produce(struct vsock_stream *stream, struct vsock_packet *packet,
			  struct iov_span *room)
{
	*packet = (struct vsock_packet){ .ports = stream->ports, .buf_alloc = stream->window };
	packet->op = produce_op(stream, packet, room);
	if (packet->op == VIRTIO_VSOCK_OP_INVALID)
		return false;
	packet->fwd_cnt = stream->forwarded_told = stream->forwarded;
	stream->credit_asked = false;
	return true;
}

void vsock_stream_forget(struct vsock_stream *stream)
{
	if (stream->state == VSOCK_RINGING)
		stream->state = VSOCK_DIALING;
	else if (stream->state != VSOCK_DIALING && stream->state != VSOCK_REDIALING)
		stream->state = VSOCK_CLOSED;
}

bool vsock_stream_finished(const struct vsock_stream *stream)
{
	return stream->state == VSOCK_CLOSED && stream->backlog.size == 0;
}
