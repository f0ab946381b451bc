#include "broker.h"

#include "peer.h"
#include "route.h"

static struct ttrpc_client *client;

void broker_connect(int fd)
{
	client = ttrpc_client_new(fd);
}

int broker_call_here(const struct ttrpc_request *request, void *reply, struct bh_err *err)
{
	return ttrpc_call(client, request, reply, err);
}

int broker_call(const char *method, const void *message, const struct bh_fds *fds, void *reply,
		struct bh_err *err)
{
	const struct ttrpc_request request = { &serve__broker__descriptor, method, message, fds };

	return peer_self == PEER_NONE ? broker_call_here(&request, reply, err)
				      : route_call(peer_self, &request, reply, err);
}
