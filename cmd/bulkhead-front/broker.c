#include "broker.h"

static struct ttrpc_client *client;

void broker_connect(int fd)
{
	client = ttrpc_client_new(fd);
}

int broker_call(const char *method, const void *message, const struct bh_fds *fds, void *reply,
		struct bh_err *err)
{
	const struct ttrpc_request request = { &serve__broker__descriptor, method, message, fds };

	return ttrpc_call(client, &request, reply, err);
}
