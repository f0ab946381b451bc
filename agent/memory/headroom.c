#include "agent/memory/headroom.h"

#define EXTRA_RESERVE_BYTES (512 * BH_MIB)
#define IN_FLIGHT_BYTES (8 * BH_MIB) /* page cache that is being read or written */
#define REFAULT_WINDOW_MS 10000

static uint64_t pinned_bytes(const struct memory_sample *now)
{
	return now->used_bytes - bh_min(now->cache_bytes, now->used_bytes);
}

/*
 * The kernel's delay reaches its longest, 2 s for each 256 KiB, at 18% over memory.high. Before a
 * thread feels it, it can take a huge page, so a small guest keeps a larger share in reserve.
 */
uint64_t headroom_high_bytes(const struct memory_sample *now)
{
	uint64_t room = now->available_bytes + pinned_bytes(now);

	return room - room / 8 - bh_min(room / 8, EXTRA_RESERVE_BYTES);
}

/* The second test catches memory that only looks like cache, such as the dentries of a tmpfs. */
bool headroom_lacks_memory(const struct memory_sample *now, uint64_t high_bytes)
{
	return pinned_bytes(now) > headroom_high_bytes(now) / 4 * 3 ||
	       now->used_bytes > high_bytes + high_bytes / 32 + IN_FLIGHT_BYTES;
}

bool headroom_lacks_cache(const struct memory_sample *now, struct memory_sample *since)
{
	bool stale = now->time_ms - since->time_ms > REFAULT_WINDOW_MS ||
		     now->total_bytes != since->total_bytes;
	bool lacks = !stale &&
		     now->refaulted_bytes > since->refaulted_bytes + headroom_high_bytes(now) / 8;

	if (stale || lacks)
		*since = *now;
	return lacks;
}
