#include "relay/channel.h"

#include <sys/socket.h>

#include "base/fd.h"

#define READ_SIZE (64 * BH_KIB)
#define CONGESTED_SIZE BH_MIB

/* A peer that lets more than this pile up asks for answers, and does not read them. */
#define OUTPUT_MAX (64 * BH_MIB)

static void flush(struct channel *channel)
{
	struct bh_buf *output = &channel->output;
	ssize_t sent = bh_send(channel->watch.fd, output->data, output->size, NULL, MSG_DONTWAIT);

	if (sent != -EAGAIN) /* after an error, the read finds the end */
		bh_buf_consume(output, sent < 0 ? output->size : (size_t)sent);
	bh_loop_modify(channel->loop, &channel->watch, EPOLLIN | (output->size ? EPOLLOUT : 0));
}

static bool deliver(struct channel *channel)
{
	struct bh_reader rest = { channel->input.data, channel->input.size };

	for (;;) {
		size_t left = rest.left;
		const void *message;
		uint32_t size;

		bh_read(&rest, &size, sizeof(size));
		if (size > CHANNEL_MESSAGE_MAX || channel->output.size > OUTPUT_MAX)
			return false;
		message = bh_read_view(&rest, size);
		if (rest.overrun) {
			bh_buf_consume(&channel->input, channel->input.size - left);
			return true;
		}
		if (!channel->received(channel, (struct bh_reader){ message, size }))
			return false;
	}
}

static void on_ready(struct bh_watch *watch, uint32_t events)
{
	struct channel *channel = bh_container_of(watch, struct channel, watch);
	ssize_t got;

	if (events & EPOLLOUT)
		flush(channel);
	if (events == EPOLLOUT)
		return;
	got = bh_receive(watch->fd, bh_buf_reserve(&channel->input, READ_SIZE), READ_SIZE, NULL,
			 MSG_DONTWAIT);
	if (got > 0)
		bh_buf_commit(&channel->input, got);
	if (got == -EAGAIN || (got > 0 && deliver(channel)))
		return;
	channel_close(channel);
	if (channel->ended)
		channel->ended(channel);
}

int channel_open(struct channel *channel, int stream_fd, struct bh_err *err)
{
	channel->has_ended = false;
	channel->watch = (struct bh_watch){ stream_fd, on_ready };
	if (bh_loop_add(channel->loop, &channel->watch,
			EPOLLIN | (channel->output.size ? EPOLLOUT : 0), err) == 0)
		return 0;
	bh_closep(&channel->watch.fd);
	return bh_err_result(err);
}

void channel_close(struct channel *channel)
{
	if (channel->watch.added)
		bh_loop_close(channel->loop, &channel->watch);
	bh_buf_free(&channel->input);
	bh_buf_free(&channel->output);
	channel->has_ended = true;
}

void channel_send(struct channel *channel, const void *header, size_t header_size,
		  const void *payload, size_t size)
{
	bool was_idle = channel->output.size == 0;

	if (channel->has_ended)
		return;
	bh_buf_append(&channel->output, &(uint32_t){ header_size + size }, sizeof(uint32_t));
	bh_buf_append(&channel->output, header, header_size);
	if (size > 0)
		bh_buf_append(&channel->output, payload, size);
	if (was_idle && channel->watch.added)
		flush(channel);
}

bool channel_is_congested(const struct channel *channel)
{
	return channel->output.size > CONGESTED_SIZE;
}
