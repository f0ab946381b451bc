/* Lets vCPU threads run a function on the event loop's thread, where the devices live. */
#pragma once

#include "base/loop.h"

struct loop_calls {
	struct bh_watch watch;
	int write_fd;
};

int loop_calls_init(struct loop_calls *calls, struct bh_loop *loop, struct bh_err *err);

/* Returns once the function has run. Never call it on the loop's thread. */
void loop_call(struct loop_calls *calls, void (*function)(void *argument), void *argument);

/* Waits for one call and runs it: for the loop's thread, while it waits for a vCPU. */
void loop_calls_serve_one(struct loop_calls *calls);
