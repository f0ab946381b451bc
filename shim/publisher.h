/* Sends events to containerd, in order, and keeps them while it restarts. Thread-safe. */
#pragma once

#include "invocation.h"
#include "protocol.h"

struct publisher;

/* It lasts as long as the process. Without an address it drops every event. */
int publisher_new(const struct invocation *invocation, struct publisher **out, struct bh_err *err);

/* Never blocks. event is one of the Task messages, and is copied. */
void publisher_send(struct publisher *publisher, const char *topic, const void *event);

/* Unless the same is still waiting: for news that a guest can repeat at will. */
void publisher_send_once(struct publisher *publisher, const char *topic, const void *event);

/* Waits until all that was sent has arrived. */
void publisher_flush(struct publisher *publisher, int timeout_ms);
