/*
 * ttrpc, containerd's RPC protocol: unary calls, multiplexed on a stream socket. The peer is not
 * trusted: a frame that is malformed or too large closes its connection and nothing else.
 *
 * A method is described by protoc's service descriptor and its name.
 *
 * An error crosses with its kind, reason and errno, and arrives with from_peer set. Two errnos
 * always mean that this end got no answer, ENOTCONN and ETIMEDOUT, so a peer's arrive as EREMOTEIO
 * and ETIME. containerd and older releases exchange only gRPC codes, which stand for EINVAL, ESRCH
 * (NotFound), EEXIST, EBUSY (FailedPrecondition), ENOSYS, ETIMEDOUT and ENOTCONN (Unavailable).
 * Any other error of theirs is EIO, and all have the kind UNKNOWN.
 */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "base/fd.h"
#include "base/loop.h"

#define TTRPC_BODY_MAX (4 * BH_MIB)

/* The client: blocking and thread-safe. Calls from several threads are in flight together. */

struct ttrpc_client;

/* Makes a client, which takes the connected socket. */
struct ttrpc_client *ttrpc_client_new(int fd);

/* Fails every call, present and future, with ENOTCONN. */
void ttrpc_client_shutdown(struct ttrpc_client *client);

/* Takes a new socket in the place of the old one. No call may be in flight. */
void ttrpc_client_reconnect(struct ttrpc_client *client, int fd);

/* No call may be in flight. */
void ttrpc_client_free(struct ttrpc_client *client);
BH_DEFINE_AUTO(struct ttrpc_client *, ttrpc_client_free)

struct ttrpc_request {
	const ProtobufCServiceDescriptor *service;
	const char *method;
	const void *message;	  /* NULL for one with no field set */
	const struct bh_fds *fds; /* optional; they stay the caller's */
	int timeout_ms;		  /* 0 for none */
};

/*
 * Calls a method and waits for the answer. reply is NULL, or the address of a pointer to the
 * method's output type, which the caller frees with bh_message_free. Returns -ENOTCONN once the
 * connection is lost.
 */
int ttrpc_call(struct ttrpc_client *client, const struct ttrpc_request *request, void *reply,
	       struct bh_err *err);

/* Whether a call failed because the peer has no such method, and not inside the method. */
static inline bool ttrpc_peer_lacks_method(const struct bh_err *err)
{
	return err->from_peer && err->code == ENOSYS && err->kind == BH_ERR_UNKNOWN;
}

/* The server: runs on an event loop, and never blocks it. */

struct ttrpc_server;
struct ttrpc_call;

/* What a handler returns when it has kept the call, to answer later. */
#define TTRPC_LATER 1

struct ttrpc_method {
	const char *name;
	/*
	 * Returns 0 to send a reply with no field set, or -errno to send err. Or it answers by
	 * itself, now or later, and returns TTRPC_LATER. request has the method's input type, and
	 * lives until the call is answered and the handler has returned.
	 */
	int (*handle)(struct ttrpc_call *call, const void *request, struct bh_err *err);
};

struct ttrpc_service {
	const ProtobufCServiceDescriptor *descriptor;
	const char *name;		    /* NULL for the descriptor's */
	const struct ttrpc_method *methods; /* ends with { 0 } */
	bool threaded;			    /* each call gets a thread, so handlers may block */

	/* Optional. Rewords the error that a handler has returned, before it is sent. */
	void (*word_error)(const char *method, const void *request, struct bh_err *err);
};

struct ttrpc_server *ttrpc_server_new(struct bh_loop *loop);

/* Closes every connection. Calls that are in flight can still be answered, to no effect. */
void ttrpc_server_free(struct ttrpc_server *server);
BH_DEFINE_AUTO(struct ttrpc_server *, ttrpc_server_free)

void ttrpc_server_register(struct ttrpc_server *server, const struct ttrpc_service *service,
			   void *context);

/* Each takes fd, even on failure: a listening socket, or one connection. */
int ttrpc_server_listen(struct ttrpc_server *server, int fd, struct bh_err *err);
int ttrpc_server_serve(struct ttrpc_server *server, int fd, struct bh_err *err);

/* Closes the listening socket. Connections go on. */
void ttrpc_server_stop_listening(struct ttrpc_server *server);

/* Blocks until every threaded handler has returned. */
void ttrpc_server_drain(struct ttrpc_server *server);

/* Returns the context that the service was registered with. */
void *ttrpc_context(const struct ttrpc_call *call);

/*
 * Returns the descriptors that came with the request. Those that are not taken close with the call.
 */
struct bh_fds *ttrpc_fds(struct ttrpc_call *call);

/* Whether the connection has closed, so that nobody would hear an answer. */
bool ttrpc_is_abandoned(struct ttrpc_call *call);

/* Each answers and ends the call, from any thread, and returns TTRPC_LATER. NULL is empty. */
int ttrpc_reply(struct ttrpc_call *call, const void *message);
int ttrpc_reply_error(struct ttrpc_call *call, const struct bh_err *err);
