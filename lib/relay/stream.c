#include "relay/stream.h"

#include <errno.h>
#include <sys/socket.h>

#include "base/fd.h"

/* Receives bytes. Returns a size, -EAGAIN, or -EINTR once it has marked the stream as closed. */
static ssize_t receive(struct relay_stream *stream, void *out, size_t size)
{
	ssize_t got = bh_receive(stream->fd, out, size, NULL, MSG_DONTWAIT);

	if (got > 0 || got == -EAGAIN)
		return got;
	stream->closed = true;
	return -EINTR;
}

static void obey_header(struct relay_stream *stream)
{
	if (stream->header == RELAY_FRAME_END)
		stream->ended = true;
	else if (stream->header == RELAY_FRAME_DELIVERED)
		stream->delivered = true;
	else if (stream->header == RELAY_FRAME_PROGRESS)
		stream->progress++;
	else if (stream->header > 0 && stream->header <= RELAY_FRAME_DATA_MAX && !stream->ended)
		stream->data_left = stream->header;
	else /* RELAY_FRAME_CLOSE, or a frame that makes no sense */
		stream->closed = true;
}

/* Reads more of a frame's header, and acts on a whole one. Returns 0 if data follows. */
static ssize_t read_header(struct relay_stream *stream)
{
	ssize_t got = receive(stream, (uint8_t *)&stream->header + stream->header_size,
			      sizeof(stream->header) - stream->header_size);

	if (got < 0)
		return got;
	stream->header_size = (stream->header_size + got) % sizeof(stream->header);
	if (stream->header_size == 0)
		obey_header(stream);
	return stream->data_left ? 0 : -EINTR;
}

ssize_t relay_stream_read(struct relay_stream *stream, void *out, size_t size)
{
	ssize_t got;

	if (stream->closed)
		return stream->ended ? 0 : -ECONNRESET;
	got = stream->data_left ? 0 : read_header(stream);
	if (got == 0)
		got = receive(stream, out, bh_min(size, stream->data_left));
	if (got > 0)
		stream->data_left -= got;
	return got == -EAGAIN && stream->ended ? 0 : got;
}

/* Returns how much the stream took, which may be nothing, or -EPIPE. */
static ssize_t transmit(struct relay_stream *stream, struct iovec *parts, size_t count)
{
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = count };
	ssize_t sent = sendmsg(stream->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);

	if (sent >= 0) {
		stream->progress++;
		return sent;
	}
	if (errno == EAGAIN)
		return 0;
	stream->hung_up = true;
	bh_buf_free(&stream->unsent);
	return -EPIPE;
}

int relay_stream_flush(struct relay_stream *stream)
{
	ssize_t sent;

	if (!stream->unsent.size)
		return 0;
	sent = transmit(stream, &(struct iovec){ stream->unsent.data, stream->unsent.size }, 1);
	if (sent < 0)
		return (int)sent;
	bh_buf_consume(&stream->unsent, sent);
	return stream->unsent.size ? -EAGAIN : 0;
}

ssize_t relay_stream_write(struct relay_stream *stream, const void *data, size_t size)
{
	uint32_t header = bh_min(size, RELAY_FRAME_DATA_MAX);
	struct iovec parts[] = { { &header, sizeof(header) }, { (void *)data, header } };
	ssize_t sent = relay_stream_flush(stream) ?: transmit(stream, parts, bh_countof(parts));

	if (sent < 0)
		return sent;
	for (size_t i = 0; i < bh_countof(parts); i++) {
		size_t done = bh_min((size_t)sent, parts[i].iov_len);

		if (done < parts[i].iov_len)
			bh_buf_append(&stream->unsent, (uint8_t *)parts[i].iov_base + done,
				      parts[i].iov_len - done);
		sent -= (ssize_t)done;
	}
	return header;
}

void relay_stream_send(struct relay_stream *stream, enum relay_frame frame)
{
	bh_buf_append(&stream->unsent, &(uint32_t){ frame }, sizeof(uint32_t));
}
