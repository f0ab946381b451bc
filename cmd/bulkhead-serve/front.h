/* The front, as the broker sees it. The listening socket is ours, so it outlasts any one front. */
#pragma once

#include "broker.h"

struct front {
	int listener_fd;
	int peers_fd; /* a replica's second listener */
	Serve__FrontConfig *config;
	char *url;
	bool is_exposed; /* others can reach it, and it has no TLS */
	int pidfd;
	int mcp_input_fd, mcp_output_fd; /* the client of `bulkhead mcp`, or BH_FD_NULL */
};

/* Opens the port, and reads the certificate. */
int front_prepare(struct front *front, struct bh_err *err);

/* Starts a front, and has the server answer it. It ends when we do. */
int front_start(struct front *front, struct ttrpc_server *server, struct bh_err *err);
