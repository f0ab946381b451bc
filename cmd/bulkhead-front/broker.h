/* The front's one way out of its jail. */
#pragma once

#include "base/fd.h"
#include "protocol/serve.pb-c.h"
#include "ttrpc/ttrpc.h"

/* Takes the socket. */
void broker_connect(int fd);

/* Calls a method of serve.Broker. fds and reply may be NULL. */
int broker_call(const char *method, const void *message, const struct bh_fds *fds, void *reply,
		struct bh_err *err);
