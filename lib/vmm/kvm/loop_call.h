/* Lets vCPU threads run a function on the event loop's thread, where the devices live. */
#pragma once

#include "base/loop.h"

struct relay {
	struct bh_watch watch;
	int write_fd;
};

int relay_init(struct relay *relay, struct bh_loop *loop, struct bh_err *err);

/* Returns once the function has run. Never call it on the loop's thread. */
void relay_call(struct relay *relay, void (*function)(void *argument), void *argument);

/* Waits for one call and runs it: for the loop's thread, while it waits for a vCPU. */
void relay_serve(struct relay *relay);
