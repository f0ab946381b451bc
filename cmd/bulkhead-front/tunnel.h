/* A connection that has left HTTP, as a WebSocket does. */
#pragma once

#include "base/buffer.h"

struct tunnel {
	int client_fd, guest_fd;
	struct bh_buf to_client, to_guest; /* what each has yet to take */
};

/* Carries bytes both ways, and returns once either side has ended and the other has had all. */
void tunnel_run(struct tunnel *tunnel);
