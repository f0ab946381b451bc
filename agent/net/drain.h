/*
 * Holds back a container's exit until what it sent has left the guest. The guest ends with its
 * container, and Docker and the kubelet take the network apart as soon as they hear of the exit.
 */
#pragma once

#include "base/buffer.h"
#include "base/loop.h"

/* Starts as { 0 }, in its container. */
struct net_drain {
	bool killed;
	bool waiting;
	bool knows_owners; /* it has dropped the sockets that are other containers' */
	uint32_t process;
	int status;
	int cut_by; /* the signal that shortened the wait */
	struct bh_buf sockets, relays, conduits, neighbours; /* what it waits for */
	int64_t started_ms;
	int64_t nics_deadline_ms;
	int64_t deadline_ms;
	struct bh_timer poll;
};

/* Posts the exit of a container's first process: at once, if nothing is on its way out. */
void net_drain_start(struct net_drain *drain, uint32_t process, int status);

/*
 * Takes note of a signal for the container. SIGKILL, and during the wait SIGINT and SIGQUIT, leave
 * it only a moment. Returns whether it is waiting.
 */
bool net_drain_signal(struct net_drain *drain, int signal);

/* If it is waiting, posts the exit now. */
void net_drain_stop(struct net_drain *drain);
