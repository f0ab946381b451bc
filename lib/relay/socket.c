#include "relay/socket.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>

#include "base/fd.h"
#include "net/endpoint.h"

/*
 * A unix socket resets its peer only by closing with a byte unread, so the last one is left there.
 * Its whole message stays charged to the sender, whom a large one could block for good.
 */
#define HELD_MESSAGE_MAX 512

void relay_socket_init(struct relay_socket *socket, int fd)
{
	int family = net_get_option(fd, SOL_SOCKET, SO_DOMAIN);

	*socket = (struct relay_socket){ .fd = fd, .is_unix = family == AF_UNIX };
	if (socket->is_unix) {
		net_set_option(fd, SOL_SOCKET, SO_PEEK_OFF, 0);
		return;
	}
	net_reset_on_close(fd, true);
	net_set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1); /* the sender has decided when to send */
}

int relay_socket_dial_result(struct relay_socket *socket)
{
	int result = net_connect_result(socket->fd);

	socket->reset = result == -ECONNRESET;
	return result == -ECONNRESET || result == -EPIPE ? 0 : result;
}

void relay_socket_note(struct relay_socket *socket, uint32_t events)
{
	/* A socket also hangs up when both directions have ended cleanly. */
	socket->broken |= events & POLLERR || (events & POLLHUP && !socket->shut);
}

static void release_byte(struct relay_socket *socket)
{
	if (socket->holds_byte)
		bh_receive(socket->fd, &(char){ 0 }, 1, NULL, MSG_DONTWAIT);
	socket->holds_byte = false;
}

/*
 * Peeks at a unix socket. Descriptors cannot cross, and their message would mislead without them,
 * so they are an error.
 */
static ssize_t peek(int fd, void *out, size_t size)
{
	struct msghdr message = { .msg_iov = &(struct iovec){ out, size }, .msg_iovlen = 1 };
	ssize_t got = recvmsg(fd, &message, MSG_DONTWAIT | MSG_PEEK);

	if (got < 0)
		return -errno;
	return message.msg_flags & MSG_CTRUNC ? -EPROTO : got;
}

/*
 * Reads from a unix socket, but leaves the last byte queued. SO_PEEK_OFF makes the next peek start
 * after it.
 */
static ssize_t read_and_hold(struct relay_socket *socket, void *out, size_t size)
{
	ssize_t got = peek(socket->fd, out, size);

	if (got <= 0)
		return got;
	release_byte(socket);
	socket->holds_byte = got <= HELD_MESSAGE_MAX && !socket->shut;
	if (got > socket->holds_byte)
		bh_receive(socket->fd, out, got - socket->holds_byte, NULL, MSG_DONTWAIT);
	return got;
}

ssize_t relay_socket_read(struct relay_socket *socket, void *out, size_t size)
{
	ssize_t got = socket->is_unix ? read_and_hold(socket, out, size)
				      : bh_receive(socket->fd, out, size, NULL, MSG_DONTWAIT);

	if (got > 0 || got == -EAGAIN || (got == 0 && !socket->reset))
		return got;
	socket->reset = socket->broken = true;
	return -ECONNRESET;
}

ssize_t relay_socket_write(struct relay_socket *socket, const void *data, size_t size)
{
	ssize_t sent = bh_send(socket->fd, data, size, NULL, MSG_DONTWAIT);

	socket->blocked = sent == -EAGAIN || (sent >= 0 && (size_t)sent < size);
	socket->progress += sent > 0;
	if (sent >= 0 || sent == -EAGAIN)
		return sent;
	/* With EPIPE, the peer had ended cleanly before it went. */
	socket->reset |= sent != -EPIPE;
	socket->broken = true;
	return -EPIPE;
}

void relay_socket_end(struct relay_socket *socket)
{
	socket->shut = true;
	release_byte(socket);
	net_reset_on_close(socket->fd, false);
	shutdown(socket->fd, SHUT_WR);
}

bool relay_socket_is_flushed(struct relay_socket *socket)
{
	int queued = 0;

	ioctl(socket->fd, SIOCOUTQ, &queued);
	socket->progress += queued < socket->queued;
	socket->queued = queued;
	/* What a unix socket sends is the peer's at once. TCP counts its FIN as a byte. */
	return socket->is_unix || queued <= socket->shut;
}
