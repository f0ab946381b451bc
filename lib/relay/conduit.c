#include "relay/conduit.h"

#include <poll.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "net/endpoint.h"

/* A pipe holds this much, so a read seldom splits what a writer wrote at once. */
#define FIFO_CHUNK_MAX (64 * BH_KIB)
#define DATAGRAM_MAX (CHANNEL_MESSAGE_MAX - sizeof(struct conduit_message))

union credentials {
	struct cmsghdr header;
	uint8_t bytes[CMSG_SPACE(sizeof(struct ucred))];
};

void conduit_send(struct conduit *conduit, enum conduit_op op)
{
	channel_send(conduit->channel, &(struct conduit_message){ op, conduit->id },
		     sizeof(struct conduit_message), NULL, 0);
}

/*
 * Descriptors cannot cross. A datagram that has any, or is too long, is dropped: the result is
 * -EINTR.
 */
static ssize_t receive_datagram(int fd, void *out, struct conduit_message *header)
{
	union credentials control;
	struct msghdr message = { .msg_iov = &(struct iovec){ out, DATAGRAM_MAX },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };
	ssize_t got = recvmsg(fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	struct ucred sender;

	if (got < 0)
		return -errno;
	if (message.msg_flags & (MSG_TRUNC | MSG_CTRUNC) || !CMSG_FIRSTHDR(&message))
		return -EINTR;
	memcpy(&sender, CMSG_DATA(&control.header), sizeof(sender));
	header->uid = sender.uid;
	header->gid = sender.gid;
	return got;
}

/* A FIFO that has not had a writer yet reads as ended, but does not poll so. */
static void pull(struct conduit *conduit)
{
	while (conduit->wanted && conduit->source.fd >= 0 &&
	       bh_wait_fd(conduit->source.fd, POLLIN, 0) > 0) {
		bh_auto(bh_freep) uint8_t *chunk = bh_realloc(NULL, 1, DATAGRAM_MAX);
		struct conduit_message header = { CONDUIT_DATA, conduit->id };
		ssize_t got = conduit->is_fifo
				      ? read(conduit->source.fd, chunk, FIFO_CHUNK_MAX)
				      : receive_datagram(conduit->source.fd, chunk, &header);

		if (got < 0 && got != -EINTR)
			return;
		if (got < 0)
			continue;
		conduit->wanted = false;
		if (got == 0 && conduit->is_fifo) {
			conduit_set_source(conduit, -1);
			conduit_send(conduit, CONDUIT_END);
			if (conduit->ops->source_ended)
				conduit->ops->source_ended(conduit);
			return;
		}
		conduit->unconfirmed = true;
		conduit->progress++;
		channel_send(conduit->channel, &header, sizeof(header), chunk, got);
	}
}

/* Without the privilege to speak for the sender, our own user is the container's. */
static ssize_t send_datagram(const struct conduit *conduit)
{
	union credentials control = { .header = { CMSG_LEN(sizeof(struct ucred)), SOL_SOCKET,
						  SCM_CREDENTIALS } };
	struct msghdr message = { .msg_iov = &(struct iovec){ conduit->chunk.data,
							      conduit->chunk.size },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };
	ssize_t sent;

	memcpy(CMSG_DATA(&control.header), &conduit->sender, sizeof(conduit->sender));
	sent = sendmsg(conduit->sink.fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
	message.msg_controllen = 0;
	return sent < 0 && (errno == EPERM || errno == EINVAL)
		       ? sendmsg(conduit->sink.fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL)
		       : sent;
}

void conduit_drop_chunk(struct conduit *conduit)
{
	conduit->has_chunk = false;
	bh_buf_free(&conduit->chunk);
}

/* Returns whether the chunk is dealt with. */
static bool write_chunk(struct conduit *conduit)
{
	struct bh_buf *chunk = &conduit->chunk;
	ssize_t sent;

	if (conduit->sink.fd < 0) {
		int fd = conduit->ops->open_sink(conduit);

		if (fd < 0)
			return fd != -ENXIO;
		conduit_set_sink(conduit, fd);
	}
	sent = conduit->is_fifo ? write(conduit->sink.fd, chunk->data, chunk->size)
				: send_datagram(conduit);
	if (sent >= 0)
		bh_buf_consume(chunk, sent);
	else if (!conduit->is_fifo && errno != EAGAIN)
		bh_buf_free(chunk);
	else
		return false;
	return chunk->size == 0;
}

void conduit_push(struct conduit *conduit)
{
	if (!conduit->has_chunk || !write_chunk(conduit))
		return;
	conduit_drop_chunk(conduit);
	if (conduit->ops->written)
		conduit->ops->written(conduit);
	else
		conduit_send(conduit, CONDUIT_WANT);
}

static void on_source(struct bh_watch *watch, uint32_t events)
{
	pull(bh_container_of(watch, struct conduit, source));
}

static void on_sink(struct bh_watch *watch, uint32_t events)
{
	struct conduit *conduit = bh_container_of(watch, struct conduit, sink);

	if (events & EPOLLERR && conduit->ops->sink_broke) {
		conduit_set_sink(conduit, -1);
		conduit_drop_chunk(conduit);
		conduit->ops->sink_broke(conduit);
	} else {
		conduit_push(conduit);
	}
}

void conduit_init(struct conduit *conduit, const struct conduit_ops *ops, struct channel *channel,
		  uint32_t id, bool is_fifo)
{
	*conduit = (struct conduit){
		ops, channel, id, is_fifo, { -1, on_source }, { -1, on_sink }, .wanted = !is_fifo
	};
}

static void replace(struct conduit *conduit, struct bh_watch *end, int fd, uint32_t events)
{
	struct bh_err ignored; /* it then moves only when the other side speaks */

	bh_loop_close(conduit->channel->loop, end);
	end->fd = bh_max(fd, -1);
	if (fd >= 0)
		bh_loop_add(conduit->channel->loop, end, events | EPOLLET, &ignored);
}

void conduit_set_source(struct conduit *conduit, int fd)
{
	if (fd >= 0 && !conduit->is_fifo)
		net_set_option(fd, SOL_SOCKET, SO_PASSCRED, 1);
	conduit->unconfirmed = false;
	replace(conduit, &conduit->source, fd, EPOLLIN);
}

void conduit_set_sink(struct conduit *conduit, int fd)
{
	replace(conduit, &conduit->sink, fd, EPOLLOUT);
}

void conduit_want(struct conduit *conduit)
{
	conduit->wanted = true;
	conduit->unconfirmed = false;
	pull(conduit);
}

bool conduit_take(struct conduit *conduit, const struct conduit_message *message,
		  struct bh_reader chunk)
{
	if (conduit->has_chunk)
		return false;
	conduit->has_chunk = true;
	conduit->sender = (struct ucred){ getpid(), message->uid, message->gid };
	bh_buf_append(&conduit->chunk, chunk.next, chunk.left);
	conduit_push(conduit);
	return true;
}

bool conduit_is_busy(const struct conduit *conduit)
{
	int events = conduit->source.fd < 0 ? 0 : bh_wait_fd(conduit->source.fd, POLLIN, 0);

	return conduit->unconfirmed || (events > 0 && events & POLLIN);
}

void conduit_close(struct conduit *conduit)
{
	conduit_set_source(conduit, -1);
	conduit_set_sink(conduit, -1);
	conduit_drop_chunk(conduit);
}
