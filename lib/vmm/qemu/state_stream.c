#include "vmm/qemu/state_stream.h"

#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"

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
	uint8_t data[CHUNK_BYTES];
	ssize_t got = bh_receive(watch->fd, data, sizeof(data), NULL, MSG_DONTWAIT), written;

	if (got <= 0) {
		if (got != -EAGAIN)
			stop(stream, (int)-got);
		return;
	}
	written = pwrite(stream->file_fd, data, got, stream->offset);
	stream->offset += got;
	if (written != got)
		stop(stream, written < 0 ? errno : ENOSPC);
}

/*
 * Sends QEMU more of the state. QEMU hangs up once it has what it needs, which leaves out a
 * description at the end.
 */
static void load_more(struct bh_watch *watch, uint32_t events)
{
	struct state_stream *stream = bh_container_of(watch, struct state_stream, socket);
	uint8_t data[CHUNK_BYTES];
	ssize_t got = pread(stream->file_fd, data, sizeof(data), stream->offset), sent;

	if (got <= 0) {
		stop(stream, got < 0 ? errno : 0);
		return;
	}
	sent = bh_send(watch->fd, data, got, NULL, MSG_DONTWAIT);
	if (sent >= 0)
		stream->offset += sent;
	else if (sent != -EAGAIN)
		stop(stream, 0);
}

int state_stream_open(struct state_stream *stream, struct bh_loop *loop, int file_fd, bool saving,
		      struct bh_err *err)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return bh_fail(err, errno, "create a socket for the guest's state");
	*stream =
		(struct state_stream){ loop, { pair[0], saving ? save_more : load_more }, file_fd };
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
