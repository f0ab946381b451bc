/* TLS on a socket, as another socket that has the plain bytes. */
#pragma once

#include "base/err.h"

int link_set_secret(const char *secret, struct bh_err *err);

/*
 * Takes a socket that is connected to a replica, and shakes hands: each proves that it has their
 * secret. Returns a socket for the plain bytes, which a thread carries until either end closes.
 */
int link_open(int fd, bool is_server, int64_t deadline_ms, struct bh_err *err);

/* The same as a client that takes any certificate, for a way on which nobody else can be. */
int link_open_unverified(int fd, int64_t deadline_ms, struct bh_err *err);
