#include "broker.h"

#include "peer.h"
#include "route.h"

static struct ttrpc_client *client;
static const struct broker_sequel *sequels;

void broker_connect(int fd, const struct broker_sequel *table)
{
	sequels = table;
	client = ttrpc_client_new(fd);
}

int broker_call_here(const struct ttrpc_request *request, void *reply, struct bh_err *err)
{
	if (ttrpc_call(client, request, reply, err) < 0)
		return bh_err_result(err);
	for (const struct broker_sequel *sequel = sequels; sequel->method; sequel++)
		if (bh_streq(sequel->method, request->method))
			sequel->run(request->message);
	return 0;
}

int broker_call(const char *method, const void *message, const struct bh_fds *fds, void *reply,
		struct bh_err *err)
{
	const struct ttrpc_request request = { &serve__broker__descriptor, method, message, fds };

	return peer_self == PEER_NONE ? broker_call_here(&request, reply, err)
				      : route_call(peer_self, &request, reply, err);
}
