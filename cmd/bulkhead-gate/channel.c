#include <openssl/err.h>
#include <poll.h>
#include <pthread.h>

#include "base/clock.h"
#include "base/fd.h"
#include "gate.h"

static BIO_METHOD *transport;

static ssize_t note_wait(struct channel *channel, ssize_t result, short events)
{
	if (result == -EAGAIN)
		channel->waits_for = (short)(channel->waits_for | events);
	return result;
}

ssize_t channel_read_raw(struct channel *channel, void *out, size_t size)
{
	ssize_t got;

	do
		got = channel->stream ? relay_stream_read(channel->stream, out, size)
				      : relay_socket_read(channel->socket, out, size);
	while (got == -EINTR);
	return note_wait(channel, got, POLLIN);
}

static ssize_t write_raw(struct channel *channel, const void *data, size_t size)
{
	return note_wait(channel,
			 channel->stream ? relay_stream_write(channel->stream, data, size)
					 : relay_socket_write(channel->socket, data, size),
			 POLLOUT);
}

/*
 * Reads for OpenSSL. It hides an end or a reset, after which OpenSSL would refuse to write as well.
 */
static int transport_read(BIO *bio, char *out, int size)
{
	struct channel *channel = BIO_get_data(bio);
	size_t replayed = bh_min((size_t)size, channel->replay.left);

	BIO_clear_retry_flags(bio);
	if (replayed) {
		bh_read(&channel->replay, out, replayed);
		return (int)replayed;
	}
	channel->last_read = channel_read_raw(channel, out, size);
	if (channel->last_read > 0)
		return (int)channel->last_read;
	BIO_set_retry_read(bio);
	return -1;
}

static int transport_write(BIO *bio, const char *data, int size)
{
	ssize_t sent = write_raw(BIO_get_data(bio), data, size);

	BIO_clear_retry_flags(bio);
	if (sent == -EAGAIN)
		BIO_set_retry_write(bio);
	/* A failed write is hidden too, or OpenSSL would not read the peer's last records. */
	return sent == -EPIPE ? size : (int)bh_max(sent, -1);
}

static long transport_control(BIO *bio, int command, long number, void *pointer)
{
	return command == BIO_CTRL_FLUSH;
}

static void define_transport(void)
{
	transport = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "channel");
	if (!transport)
		return;
	BIO_meth_set_read(transport, transport_read);
	BIO_meth_set_write(transport, transport_write);
	BIO_meth_set_ctrl(transport, transport_control);
}

bool channel_start_tls(struct channel *channel, SSL_CTX *context)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	BIO *bio;

	pthread_once(&once, define_transport);
	channel->tls = SSL_new(context);
	bio = channel->tls && transport ? BIO_new(transport) : NULL;
	if (!bio)
		return false;
	BIO_set_data(bio, channel);
	SSL_set_bio(channel->tls, bio, bio);
	return true;
}

static ssize_t tls_result(struct channel *channel, int result)
{
	switch (SSL_get_error(channel->tls, result)) {
	case SSL_ERROR_NONE:
		return result;
	case SSL_ERROR_ZERO_RETURN:
		return 0;
	case SSL_ERROR_WANT_READ:
		channel->truncated = channel->last_read == 0;
		return bh_min(channel->last_read, 0);
	case SSL_ERROR_WANT_WRITE:
		return -EAGAIN;
	default:
		return -EPROTO;
	}
}

ssize_t channel_read(struct channel *channel, void *out, size_t size)
{
	if (!channel->tls)
		return channel_read_raw(channel, out, size);
	ERR_clear_error();
	return tls_result(channel, SSL_read(channel->tls, out, (int)size));
}

ssize_t channel_write(struct channel *channel, const void *data, size_t size)
{
	if (!channel->tls)
		return write_raw(channel, data, size);
	if (channel->socket && channel->socket->broken)
		return -EPIPE;
	ERR_clear_error();
	return tls_result(channel, SSL_write(channel->tls, data, (int)size)) ?: -EPIPE;
}

int channel_end(struct channel *channel, bool truncated)
{
	ERR_clear_error();
	if (channel->tls && !truncated && SSL_shutdown(channel->tls) < 0 &&
	    SSL_want_write(channel->tls))
		return -EAGAIN;
	if (channel->stream)
		relay_stream_send(channel->stream, RELAY_FRAME_END);
	else
		relay_socket_end(channel->socket);
	return 0;
}

/*
 * Waits for what the last call that returned -EAGAIN needs. Returns false once the deadline has
 * passed.
 */
static bool await(struct channel *channel, int64_t deadline_ms)
{
	int fd = channel->stream ? channel->stream->fd : channel->socket->fd;
	short events;

	if (channel->stream && channel->stream->unsent.size &&
	    note_wait(channel, relay_stream_flush(channel->stream), POLLOUT) != -EAGAIN)
		return true;
	events = channel->waits_for;
	channel->waits_for = 0;
	return bh_wait_fd(fd, events, bh_left_ms(deadline_ms)) > 0;
}

int channel_handshake(struct channel *channel)
{
	int64_t deadline_ms = bh_deadline_ms(RELAY_TIMEOUT_MS);
	ssize_t result;

	channel->waits_for = 0;
	do {
		ERR_clear_error();
		result = tls_result(channel, SSL_do_handshake(channel->tls));
	} while (result == -EAGAIN && await(channel, deadline_ms));
	return result > 0 ? 0 : -EPROTO;
}

int channel_finish(struct channel *channel)
{
	int64_t deadline_ms = bh_deadline_ms(RELAY_TIMEOUT_MS);

	channel->waits_for = 0;
	while (channel_end(channel, false) == -EAGAIN)
		if (!await(channel, deadline_ms))
			return -EPIPE;
	while (channel->stream && channel->stream->unsent.size)
		if (!await(channel, deadline_ms))
			return -EPIPE;
	return 0;
}

static int transfer_all(struct channel *channel, uint8_t *bytes, size_t size, bool writing)
{
	int64_t deadline_ms = bh_deadline_ms(RELAY_TIMEOUT_MS);

	channel->waits_for = 0;
	for (size_t done = 0; done < size;) {
		ssize_t part = writing ? channel_write(channel, bytes + done, size - done)
				       : channel_read(channel, bytes + done, size - done);

		if (part > 0)
			done += part;
		else if (part != -EAGAIN || !await(channel, deadline_ms))
			return -EPIPE;
	}
	return 0;
}

int channel_read_all(struct channel *channel, void *out, size_t size)
{
	return transfer_all(channel, out, size, false);
}

int channel_write_all(struct channel *channel, const void *data, size_t size)
{
	return transfer_all(channel, (uint8_t *)data, size, true);
}
