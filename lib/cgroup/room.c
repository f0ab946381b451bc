#include "cgroup/room.h"

#include <unistd.h>

#include "base/alloc.h"
#include "cgroup/cgroup.h"
#include "cgroup/hierarchy.h"

#define NO_LIMIT_BYTES (UINT64_C(1) << 62) /* v1 writes a larger number for none */

static const struct names {
	const char *limit, *usage, *active_cache, *inactive_cache;
} v1 = { "memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file",
	 "total_inactive_file" },
  v2 = { "memory.max", "memory.current", "active_file", "inactive_file" };

/* On v2 a sandbox's cgroup is beside ours. Without the right to make one, it stays in ours. */
static char *holder_of_sandboxes(const struct hierarchy *h, bool unified)
{
	bh_auto(bh_freep) char *parent = cgroupfs_parent(h->path);

	if (unified && !bh_streq(h->path, h->mount) && eaccess(parent, W_OK) == 0)
		return bh_take(&parent);
	return bh_strdup(h->path);
}

struct cgroup_place cgroup_place_of_sandboxes(void)
{
	bh_auto(hierarchies_free) struct hierarchies all = { 0 };
	bool unified = cgroup_is_unified();
	struct bh_err ignored; /* none is found then */

	hierarchies_find(&all, &ignored);
	for (const struct hierarchy *h = all.items; h < all.items + all.count; h++)
		if (unified || hierarchy_has(h, "memory"))
			return (struct cgroup_place){ holder_of_sandboxes(h, unified),
						      bh_strdup(h->mount), unified };
	return (struct cgroup_place){ 0 };
}

static uint64_t read_number(const char *dir, const char *file, uint64_t otherwise)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	struct bh_err ignored; /* the root has no limit */

	if (cgroupfs_read(dir, file, &text, &ignored) < 0 || bh_streq(bh_buf_text(&text), "max"))
		return otherwise;
	return strtoull(bh_buf_text(&text), NULL, 10);
}

static uint64_t room_in(const char *dir, const struct names *names)
{
	uint64_t limit = read_number(dir, names->limit, UINT64_MAX), used;
	bh_auto(bh_buf_free) struct bh_buf stat = { 0 };
	struct bh_err ignored; /* then nothing counts as cached */

	if (limit >= NO_LIMIT_BYTES)
		return UINT64_MAX;
	used = read_number(dir, names->usage, 0);
	cgroupfs_read(dir, "memory.stat", &stat, &ignored);
	used -= bh_min(used, bh_keyed_number(bh_buf_text(&stat), names->active_cache) +
				     bh_keyed_number(bh_buf_text(&stat), names->inactive_cache));
	return limit - bh_min(limit, used);
}

uint64_t cgroup_memory_room(const struct cgroup_place *place)
{
	bh_auto(bh_freep) char *dir = bh_strdup(place->dir);
	uint64_t least = UINT64_MAX;

	for (; dir && strlen(dir) >= strlen(place->top); *strrchr(dir, '/') = '\0')
		least = bh_min(least, room_in(dir, place->unified ? &v2 : &v1));
	return least;
}
