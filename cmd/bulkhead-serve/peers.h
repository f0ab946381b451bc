/* A replica's peers. The front names one by its number, and only the operator's file says where. */
#pragma once

#include "broker.h"
#include "net/endpoint.h"

/* Reads the file, and keeps sandboxes from its addresses. It does nothing for a lone server. */
int peers_start(struct bh_err *err);

/* Opens our line's port on that address, and tells the front's options who we are. */
int peers_listen(struct net_endpoint endpoint, Serve__FrontConfig *front, int *fd,
		 struct bh_err *err);

int peers_list(struct ttrpc_call *call, const void *unused, struct bh_err *err);
int peers_dial(struct ttrpc_call *call, const void *peer, struct bh_err *err);
request_handler peers_find_repeated;
