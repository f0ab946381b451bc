/* Lets other threads run a function on an event loop's thread, and wait for it. */
#pragma once

#include "base/loop.h"

struct loop_calls {
	struct bh_watch watch;
	int write_fd;
};

int loop_calls_init(struct loop_calls *calls, struct bh_loop *loop, struct bh_err *err);

/* Closes both descriptors, which may be -1, once the loop has stopped. */
void loop_calls_close(struct loop_calls *calls, struct bh_loop *loop);

/* Runs a function on the loop's thread, and waits for it. Never call it on that thread. */
void loop_call(struct loop_calls *calls, void (*function)(void *argument), void *argument);

/* Waits for one call and runs it. The loop's thread uses this while its loop is not running. */
void loop_calls_serve_one(struct loop_calls *calls);
