/* How much of a guest's RAM its containers may fill before it has to grow. Arithmetic only. */
#pragma once

#include "base/macro.h"

struct memory_sample {
	int64_t time_ms;
	uint64_t total_bytes, available_bytes; /* of the whole guest */

	/* Of all containers together. */
	uint64_t used_bytes;
	uint64_t cache_bytes;	  /* the part of that which the kernel can drop */
	uint64_t refaulted_bytes; /* page cache that was dropped and then read again, since boot */
};

/*
 * Returns the containers' memory.high, which leaves them room to overshoot while the guest grows.
 */
uint64_t headroom_high_bytes(const struct memory_sample *now);

/* Whether memory that cannot be dropped crowds out the page cache, or use has passed high_bytes. */
bool headroom_lacks_memory(const struct memory_sample *now, uint64_t high_bytes);

/* Whether programs keep reading what was dropped. *since is an earlier sample, which it renews. */
bool headroom_lacks_cache(const struct memory_sample *now, struct memory_sample *since);
