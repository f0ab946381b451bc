/* The guest's end of the unix sockets and FIFOs that are joined to the host's. */
#pragma once

#include "agent/agent.h"
#include "protocol/network.pb-c.h"
#include "relay/conduit.h"
#include "relay/relay.h"

struct bridge {
	struct relay_request request; /* its id and its key */
	char *own_path;		      /* of a file that we have made, or NULL */
	int path_fd;		      /* of a file in the share, or -1 */
	bool serves;
	struct bh_watch listener;
	struct bh_watch binder; /* if it serves: a pidfd, since nothing says when a socket closes */
	struct conduit conduit; /* if its channel is set */
	struct fifo *fifo;
	struct bridge *next;
};

/* The handlers of AddSocket, RemoveSocket, UseFifo and DescribeBind. */
int bridge_add(struct ttrpc_call *call, const void *request, struct bh_err *err);
int bridge_remove(struct ttrpc_call *call, const void *request, struct bh_err *err);
int bridge_use_fifo(struct ttrpc_call *call, const void *request, struct bh_err *err);
int bridge_describe_bind(struct ttrpc_call *call, const void *request, struct bh_err *err);

/* Takes the stream of the conduits' channel. */
void bridges_connect(int stream_fd);

/* Connects a client from outside to a server in the guest. */
int bridge_dial(const struct relay_request *request);

/* Takes the connections that have arrived, and lets go of servers that have gone. */
void bridges_catch_up(void);

/* Visits the conduits that have yet to deliver something that was written in the guest. */
void bridges_for_each_busy(void (*visit)(const struct conduit *conduit, void *context),
			   void *context);

/* fifo.c */

int fifo_start(struct bridge *bridge, struct channel *channel, struct bh_err *err);
void fifo_stop(struct bridge *bridge);

/* Returns what a ttrpc handler should. */
int fifo_use(struct fifo *fifo, pid_t thread, struct ttrpc_call *call);
void fifo_receive(struct fifo *fifo, const struct conduit_message *message, struct bh_reader chunk);
