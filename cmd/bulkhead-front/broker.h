/* The front's one way out of its jail. */
#pragma once

#include "base/fd.h"
#include "protocol/serve.pb-c.h"
#include "ttrpc/ttrpc.h"

/* What this front does after its own broker has accepted a call, which may have been a peer's. */
struct broker_sequel {
	const char *method; /* it takes a serve.Call */
	void (*run)(const Serve__Call *call);
};

/* Takes the socket. The table ends with { 0 }. */
void broker_connect(int fd, const struct broker_sequel *table);

/*
 * Calls a method of serve.Broker, on whichever replica has what it is about. fds and reply may be
 * NULL. Only a lease can go to another replica: a socket on which the method sends a connection.
 */
int broker_call(const char *method, const void *message, const struct bh_fds *fds, void *reply,
		struct bh_err *err);

/* Calls our own broker. */
int broker_call_here(const struct ttrpc_request *request, void *reply, struct bh_err *err);
