/* Gives up the page cache of a container that stays paused, so that the host gets the memory back.
 */
#pragma once

#include "base/loop.h"

/* Starts zeroed. */
struct reclaim {
	struct bh_timer timer;
	int group_fd;
};

/* group_fd has to stay open until the cancel. */
void reclaim_soon(struct reclaim *reclaim, int group_fd);
void reclaim_cancel(struct reclaim *reclaim);
