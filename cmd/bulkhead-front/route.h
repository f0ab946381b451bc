/* Which replicas a call goes to. They share no store: an id names its replica, and names are
 * sought. */
#pragma once

#include "broker.h"

/* Gives the replica of an id, which a tag may follow. One from a lone server is replica 0's. */
bool route_replica_of(const char *id, uint32_t *out);

/* Calls on behalf of replica self. One that is needed and lost makes it -EAGAIN, never -ENOENT. */
int route_call(uint32_t self, const struct ttrpc_request *request, void *reply, struct bh_err *err);
