/* Between the two halves of the ttrpc server: connections (server.c) and calls (dispatch.c). */
#pragma once

#include <stdatomic.h>

#include "base/thread.h"
#include "ttrpc/wire.h"

#define SERVICES_MAX 8

struct registration {
	const struct ttrpc_service *service;
	void *context;
};

struct ttrpc_server {
	struct bh_loop *loop;
	struct registration registrations[SERVICES_MAX];
	size_t registration_count;
	struct bh_watch listener;
	struct bh_timer listen_again;
	int reserve_fd; /* given up for a caller when no descriptor is left */
	struct connection *connections;
	size_t connection_count;

	pthread_mutex_t lock;
	pthread_cond_t idle;
	size_t handler_threads; /* the last of them frees a closed server */
	bool closed;
};

struct connection {
	struct ttrpc_server *server; /* valid only while the watch is open */
	struct wire_frame frame;
	atomic_uint references; /* the server's, and one for each call */
	struct connection *prev, *next;

	pthread_mutex_t lock; /* for these two, since any thread may answer */
	struct bh_watch watch;
	struct bh_buf unsent;
};

void connection_send(struct connection *connection, const struct bh_buf *frame);
void connection_release(struct connection *connection);

void server_count_thread(struct ttrpc_server *server);
void server_release_thread(struct ttrpc_server *server);

/* Starts the call in the connection's frame. -EPROTO if that holds no request. */
int dispatch_frame(struct connection *connection);
