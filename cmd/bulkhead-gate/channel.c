#include <openssl/err.h>
#include <poll.h>

#include "base/clock.h"
#include "base/fd.h"
#include "gate.h"

static ssize_t tls_result(struct channel *channel, int result)
{
	int error = SSL_get_error(channel->tls, result);

	if (error == SSL_ERROR_NONE)
		return result;
	if (error == SSL_ERROR_ZERO_RETURN)
		return 0;
	if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE)
		return -EPROTO;
	channel->waits_for |= error == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
	return -EAGAIN;
}

static ssize_t plain_result(struct channel *channel, ssize_t result, short events)
{
	if (result == -EAGAIN)
		channel->waits_for = (short)(channel->waits_for | events);
	return result;
}

ssize_t channel_read(struct channel *channel, void *out, size_t size)
{
	if (!channel->tls)
		return plain_result(channel, bh_receive(channel->fd, out, size, NULL, 0), POLLIN);
	ERR_clear_error();
	return tls_result(channel, SSL_read(channel->tls, out, (int)size));
}

ssize_t channel_write(struct channel *channel, const void *data, size_t size)
{
	if (!channel->tls)
		return plain_result(channel, bh_send(channel->fd, data, size, NULL, 0), POLLOUT);
	ERR_clear_error();
	return tls_result(channel, SSL_write(channel->tls, data, (int)size)) ?: -EPIPE;
}

/* After a call that returned -EAGAIN. False once the deadline has passed. */
static bool await(struct channel *channel, int64_t deadline_ms)
{
	short events = channel->waits_for;

	channel->waits_for = 0;
	return bh_wait_fd(channel->fd, events, bh_left_ms(deadline_ms)) > 0;
}

static int run_to_end(struct channel *channel, int (*step)(SSL *))
{
	int64_t deadline_ms = bh_deadline_ms(RELAY_TIMEOUT_MS);
	ssize_t result;

	channel->waits_for = 0;
	do {
		ERR_clear_error();
		result = tls_result(channel, step(channel->tls));
	} while (result == -EAGAIN && await(channel, deadline_ms));
	return result > 0 ? 0 : -EPROTO;
}

int channel_handshake(struct channel *channel)
{
	return run_to_end(channel, SSL_do_handshake);
}

/* 0 from SSL_shutdown says that ours is sent and the peer's has not come, which is enough. */
static int send_close_notify(SSL *tls)
{
	return SSL_shutdown(tls) ?: 1;
}

void channel_finish(struct channel *channel, bool clean)
{
	if (channel->tls && clean)
		run_to_end(channel, send_close_notify);
	shutdown(channel->fd, SHUT_WR);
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

void channel_close(struct channel *channel)
{
	SSL_free(bh_take(&channel->tls));
	bh_closep(&channel->fd);
}
