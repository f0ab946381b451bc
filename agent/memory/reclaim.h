/* Gives up the page cache of a container that stays paused, so that the host gets the memory back.
 */
#pragma once

#include "base/loop.h"

/* Starts zeroed. */
struct reclaim {
	struct bh_timer timer;
	int group_fd;
};

/* Reclaims after a delay, unless it is cancelled. group_fd must stay open until then. */
void reclaim_soon(struct reclaim *reclaim, int group_fd);
void reclaim_cancel(struct reclaim *reclaim);
