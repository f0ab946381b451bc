#include "fs/core/ranges.h"

#include <fcntl.h>

#include "base/alloc.h"

void fs_ranges_apply(struct fs_ranges *ranges, struct fs_held_lock change)
{
	bh_auto(bh_freep) struct fs_held_lock *old = ranges->items;
	struct fs_held_lock *kept = bh_alloc(ranges->count + 2, sizeof(*kept));
	uint32_t count = 0;

	for (uint32_t i = 0; i < ranges->count; i++) {
		if (old[i].start < change.start) {
			kept[count] = old[i];
			kept[count++].end = bh_min(old[i].end, change.start - 1);
		}
		if (old[i].end > change.end) {
			kept[count] = old[i];
			kept[count++].start = bh_max(old[i].start, change.end + 1);
		}
	}
	if (change.type != F_UNLCK)
		kept[count++] = change;
	if (change.start == 0 && change.end == INT64_MAX)
		ranges->overflowed = false;
	ranges->overflowed |= count > FS_HELD_MAX;
	ranges->items = kept;
	ranges->count = bh_min(count, FS_HELD_MAX);
}

bool fs_ranges_conflict(const struct fs_ranges *ranges, struct fs_held_lock wanted)
{
	for (uint32_t i = 0; i < ranges->count; i++) {
		const struct fs_held_lock *held = &ranges->items[i];

		if (held->start <= wanted.end && wanted.start <= held->end &&
		    (held->type == F_WRLCK || wanted.type == F_WRLCK))
			return true;
	}
	return false;
}

bool fs_ranges_list(const struct fs_ranges *ranges, enum fs_held_kind kind, uint32_t pid,
		    struct fs_held_list *list)
{
	if (ranges->overflowed || list->count + ranges->count > FS_HELD_MAX)
		return false;
	for (uint32_t i = 0; i < ranges->count; i++) {
		const struct fs_held_lock *range = &ranges->items[i];

		list->locks[list->count++] =
			(struct fs_held_lock){ range->start, range->end, kind, range->type, pid };
	}
	return true;
}
