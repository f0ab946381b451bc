#include "fs/nodes/fd_cache.h"

#include <linux/fuse.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"

struct fs_fd *fs_cache_find(struct fs_fd_cache *cache, struct fs_node *node)
{
	struct fs_fd *fd = node->cached;

	if (node->id == FUSE_ROOT_ID)
		return fs_fd_get(cache->core->root_fd);
	if (!fd)
		return NULL;
	if (fd->used_ms != BH_FOREVER)
		fd->used_ms = bh_now_ms();
	DL_DELETE(cache->fds, fd);
	DL_APPEND(cache->fds, fd);
	return fs_fd_get(fd);
}

void fs_cache_drop(struct fs_fd_cache *cache, struct fs_node *node)
{
	struct fs_fd *fd = bh_take(&node->cached);

	if (!fd)
		return;
	DL_DELETE(cache->fds, fd);
	LL_PREPEND(cache->core->closing, fd);
	cache->count--;
}

void fs_cache_add(struct fs_fd_cache *cache, struct fs_node *node, struct fs_fd *fd, bool lasting)
{
	/* A descriptor is cached only once: afterwards its link belongs to the closing list. */
	if (node->cached != fd && !fd->node && node->id != FUSE_ROOT_ID) {
		fs_cache_drop(cache, node);
		if (cache->count == cache->max)
			fs_cache_drop(cache, cache->fds->node);
		fd->node = node;
		node->cached = fs_fd_get(fd);
		DL_APPEND(cache->fds, fd);
		cache->count++;
	}
	if (node->cached)
		node->cached->used_ms = lasting ? BH_FOREVER : bh_now_ms();
}

bool fs_cache_age(struct fs_fd_cache *cache, int64_t before_ms)
{
	struct fs_fd *fd, *next;

	DL_FOREACH_SAFE(cache->fds, fd, next) {
		if (fd->used_ms >= before_ms)
			return true;
		if (fd->used_ms != BH_FOREVER)
			fs_cache_drop(cache, fd->node);
	}
	return false;
}
