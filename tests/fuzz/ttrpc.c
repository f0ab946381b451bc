/* The same bytes as requests to a server, and as replies to a client's calls. */
#include "fuzz.h"

#include <sys/socket.h>

#include "base/log.h"
#include "base/message.h"
#include "protocol/agent.pb-c.h"
#include "ttrpc/ttrpc.h"

#define INPUT_MAX (32 * BH_KIB) /* it fits in a socket */
#define FRAME_MIN 10

static int echo(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	return ttrpc_reply(call, request);
}

static int refuse(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	return bh_refuse(err, EINVAL, "%s", ((const Agent__ExecRequest *)request)->cgroup ?: "");
}

/* Returns the end that reads the bytes, and leaves the other in *peer_fd. */
static int feed(const uint8_t *data, size_t size, int *peer_fd)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0 ||
	    bh_write_all(pair[1], data, size) < 0)
		abort();
	shutdown(pair[1], SHUT_WR);
	*peer_fd = pair[1];
	return pair[0];
}

static void serve(const uint8_t *data, size_t size)
{
	static const struct ttrpc_method methods[] = {
		{ "Create", echo }, { "Exec", refuse }, { "Signal", echo }, { 0 }
	};
	static const struct ttrpc_service service = { &agent__agent__descriptor,
						      .methods = methods };
	bh_auto(bh_loop_freep) struct bh_loop *loop = NULL;
	bh_auto(ttrpc_server_freep) struct ttrpc_server *server = NULL;
	bh_auto(bh_closep) int peer_fd = -1;
	struct bh_err err;

	if (bh_loop_new(&loop, &err) < 0)
		abort();
	server = ttrpc_server_new(loop);
	ttrpc_server_register(server, &service, NULL);
	ttrpc_server_serve(server, feed(data, size, &peer_fd), &err);
	for (size_t round = 0; round < bh_min(size / FRAME_MIN + 1, 16); round++)
		bh_loop_run_once(loop, 0);
}

static void call(const uint8_t *data, size_t size)
{
	static const char *const methods[] = { "NextEvents", "Stats", "Processes" };
	bh_auto(bh_closep) int peer_fd = -1;
	bh_auto(ttrpc_client_freep) struct ttrpc_client *client =
		ttrpc_client_new(feed(data, size, &peer_fd));

	for (size_t i = 0; i < bh_countof(methods); i++) {
		bh_auto(bh_message_freep) void *reply = NULL;
		struct bh_err err;

		ttrpc_call(client, &(struct ttrpc_request){ &agent__agent__descriptor, methods[i] },
			   &reply, &err);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	bh_log_config.fd = -1;
	serve(data, bh_min(size, INPUT_MAX));
	call(data, bh_min(size, INPUT_MAX));
	return 0;
}
