/* A connection between two replicas: TLS 1.3, in which each proves that it has their secret. */
#pragma once

#include "base/err.h"

int link_set_secret(const char *secret, struct bh_err *err);

/*
 * Takes a connected socket, and shakes hands. Returns a socket for the plain bytes, which a thread
 * carries until either end closes.
 */
int link_open(int fd, bool is_server, int64_t deadline_ms, struct bh_err *err);
