/*
 * A thread that lives in a network namespace and runs an event loop there. Sockets, netlink and
 * /proc/sys/net all follow the thread that opens them, so the rest of the process stays put.
 */
#pragma once

#include "base/loop.h"

struct net_worker;

/* namespace_fd stays the caller's. */
int net_worker_new(int namespace_fd, struct net_worker **out, struct bh_err *err);

/* For use on the worker's thread only. */
struct bh_loop *net_worker_loop(struct net_worker *worker);

/* Runs a function on the worker's thread, and returns its result. Thread-safe. */
int net_worker_call(struct net_worker *worker, int (*run)(void *argument, struct bh_err *err),
		    void *argument, struct bh_err *err);

void net_worker_free(struct net_worker *worker);
BH_DEFINE_AUTO(struct net_worker *, net_worker_free)

/* Marks this thread's namespace as one sandbox's to take over. Returns the mark or -errno. */
int net_namespace_claim(void);
bool net_namespace_is_claimed(void);
