/*
 * A guest's stream to the relay, whose last bytes also choose what the two ends do next. A socket
 * pair stands in for whatever it asks to dial.
 */
#include <assert.h>

#include "base/fd.h"
#include "fuzz.h"
#include "relay/relay.h"
#include "relay/stream.h"

#define STEPS_MAX 12

static int dial(struct relay_set *set, const struct relay_call *call);

static struct relay_set set = { .dial = dial };
static int server_fd = -1;

static int pair(int *other)
{
	int fds[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) < 0)
		abort();
	net_set_option(fds[0], SOL_SOCKET, SO_SNDBUF,
		       1); /* so that the relay must hold bytes back */
	*other = fds[1];
	return fds[0];
}

static int dial(struct relay_set *unused, const struct relay_call *call)
{
	assert(call->request.size <= RELAY_DATAGRAM_MAX && call->request.to.port <= UINT16_MAX);
	return call->request.id % 2 ? -EPERM : pair(&server_fd);
}

static void step(int fd, unsigned choice)
{
	static uint8_t bytes[16 * BH_KIB];
	size_t size = choice / 4 * sizeof(bytes) / 32;

	if (choice % 4 == 0)
		shutdown(fd, (int)(choice / 4));
	else if (choice % 4 == 1)
		bh_receive(fd, bytes, size, NULL, 0);
	else if (server_fd >= 0 && fd != server_fd && choice % 4 == 2)
		bh_send(fd, &(uint32_t){ choice / 4 < 4 ? RELAY_FRAME_END + choice / 4 : size },
			sizeof(uint32_t), NULL, 0);
	else if (server_fd >= 0)
		bh_send(fd, bytes, size, NULL, 0);
	bh_loop_run_once(set.loop, 0);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	struct bh_err err;

	return bh_loop_new(&set.loop, &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	int fd;

	relay_serve(&set, pair(&fd));
	bh_send(fd, data, size / 2, NULL, 0);
	bh_loop_run_once(set.loop, 0);
	bh_send(fd, data + size / 2, size - size / 2, NULL, 0);
	bh_loop_run_once(set.loop, 0);
	for (size_t i = size - bh_min(size, STEPS_MAX); i < size; i++)
		step(data[i] & 1 ? fd : server_fd, data[i] >> 1);
	close(fd);
	bh_closep(&server_fd);
	/* A turn reads only so many frames. */
	for (size_t i = 0; set.count && i < 4 + size; i++)
		bh_loop_run_once(set.loop, 0);
	assert(set.count == 0);
	return 0;
}
