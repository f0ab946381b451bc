/* HTTP and TLS, by libmicrohttpd, with a thread for each connection. */
#pragma once

#include "base/err.h"
#include "protocol/serve.pb-c.h"

/* Serves in the background. config must last. */
int server_start(int listener_fd, const Serve__FrontConfig *config, struct bh_err *err);

/* Cuts off each client that has kept us waiting for too long. Call it every second. */
void server_enforce_deadlines(int64_t now_ms);
