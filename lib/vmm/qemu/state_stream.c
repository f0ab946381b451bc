#include "vmm/qemu/state_stream.h"

#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "protocol/vm_control.h"

#define CHUNK_BYTES (32 * BH_KIB)

void state_stream_close(struct state_stream *stream)
{
	if (stream->socket.added)
		bh_loop_close(stream->loop, &stream->socket);
}

static void stop(struct state_stream *stream, int failure)
{
	stream->failure = failure;
	state_stream_close(stream);
}

static void save_more(struct bh_watch *watch, uint32_t events)
{
	struct state_stream *stream = bh_container_of(watch, struct state_stream, socket);
	ssize_t got = bh_receive(watch->fd, bh_buf_reserve(stream->state, CHUNK_BYTES), CHUNK_BYTES,
				 NULL, MSG_DONTWAIT);

	if (got > 0)
		bh_buf_commit(stream->state, got);
	if (stream->state->size > CONTROL_STATE_BYTES_MAX)
		stop(stream, EFBIG);
	else if (got <= 0 && got != -EAGAIN)
		stop(stream, (int)-got);
}

/*
 * Sends QEMU more of the state. QEMU hangs up once it has what it needs, which leaves out a
 * description at the end.
 */
static void load_more(struct bh_watch *watch, uint32_t events)
{
	struct state_stream *stream = bh_container_of(watch, struct state_stream, socket);
	ssize_t sent = bh_send(watch->fd, stream->state->data + stream->sent,
			       stream->state->size - stream->sent, NULL, MSG_DONTWAIT);

	if (sent > 0)
		stream->sent += sent;
	if (stream->sent == stream->state->size || (sent < 0 && sent != -EAGAIN))
		stop(stream, 0);
}

int state_stream_open(struct state_stream *stream, struct bh_loop *loop, struct bh_buf *state,
		      bool saving, struct bh_err *err)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return bh_fail(err, errno, "create a socket for the guest's state");
	*stream = (struct state_stream){ loop, { pair[0], saving ? save_more : load_more }, state };
	if (bh_loop_add(loop, &stream->socket, saving ? EPOLLIN : EPOLLOUT, err) == 0)
		return pair[1];
	close(pair[0]);
	close(pair[1]);
	return bh_err_result(err);
}

int state_stream_finish(struct state_stream *stream, struct bh_err *err)
{
	while (stream->socket.added)
		bh_loop_run_once(stream->loop, BH_FOREVER);
	return stream->failure ? bh_fail(err, stream->failure, "copy the guest's state") : 0;
}
