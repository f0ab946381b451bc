/*
 * Calls between the fronts of two replicas, each on a link of its own: see PeerCall in serve.proto.
 * A peer is trusted no more than a front is. What it asks goes to our own broker and no further,
 * so no call can go round in a loop.
 */
#pragma once

#include "broker.h"

#define PEER_VERSION 1
#define PEER_FRAME_MAX (TTRPC_BODY_MAX + BH_KIB)
#define PEER_NONE (-1)

/* Our number, or PEER_NONE on a lone server. */
extern int peer_self;

/* Makes us a replica, if the options say so, and answers peers in the background. */
int peer_server_start(int listener_fd, const Serve__FrontConfig *config, struct bh_err *err);

/*
 * Calls a replica's broker. -EHOSTUNREACH if the call has not been made, and -ECONNRESET if the
 * replica was lost while it was under way.
 */
int peer_call(uint32_t number, const struct ttrpc_request *request, void *reply,
	      struct bh_err *err);

/* Whether the last attempt to reach it, a moment ago, took long and failed. */
bool peer_is_hanging(uint32_t number);

/* The two ends of a call, on a link that is open. */
int peer_ask(int fd, uint32_t number, const struct ttrpc_request *request, void *reply,
	     struct bh_err *err);
void peer_answer(int fd);

/* Calls a method of our own broker that sends a connection on a lease, and returns that. */
int peer_lease(struct ttrpc_request request, void *reply, struct bh_err *err);
