/* All that replicas read of each other. An input's first byte chooses what the rest is. */
#include "peer.h"

#include <sys/socket.h>

#include "base/message.h"
#include "fuzz.h"
#include "peers_file.h"
#include "protocol/serve_launch.h"
#include "route.h"

#define INPUT_MAX (32 * BH_KIB) /* it fits in a socket */

int broker_call_here(const struct ttrpc_request *request, void *reply, struct bh_err *err)
{
	if (bh_streq(request->method, "DialPeer"))
		abort();
	bh_message_free(bh_message_copy(request->message));
	return reply ? bh_refuse(err, ENOENT, "%s was called", request->method) : 0;
}

static void read_as_text(const uint8_t *data, size_t size)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	bh_auto(peers_free) struct peers peers = { 0 };
	bh_auto(bh_freep) char *secret = NULL;
	struct bh_err err;
	uint32_t number;

	bh_buf_append(&text, data, size);
	peers_parse(&text, &peers, &err);
	peers_parse_secret(&text, &secret, &err);
	if (peers.count > SERVE_REPLICA_MAX + 1 ||
	    (route_replica_of(bh_buf_text(&text), &number) && number > SERVE_REPLICA_MAX))
		abort();
}

static void read_as_frames(const uint8_t *data, size_t size, bool is_call)
{
	bh_auto(bh_fds_close) struct bh_fds pair = { 2, { -1, -1 } };
	bh_auto(bh_message_freep) Serve__Page *page = NULL;
	Serve__Call call = SERVE__CALL__INIT;
	struct bh_err err;

	if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair.fd) < 0 ||
	    bh_write_all(pair.fd[0], data, size) < 0 || shutdown(pair.fd[0], SHUT_WR) < 0)
		abort();
	if (is_call)
		peer_answer(pair.fd[1]);
	else if (peer_ask(pair.fd[1], 1,
			  &(struct ttrpc_request){ &serve__broker__descriptor, "List", &call },
			  &page, &err) == 0 &&
		 !page)
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (size < 1 || size > INPUT_MAX)
		return 0;
	if (data[0] == 't')
		read_as_text(data + 1, size - 1);
	else
		read_as_frames(data + 1, size - 1, data[0] == 'c');
	return 0;
}
