#include "fs/core/fd.h"

#include <fcntl.h>
#include <stdio.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"

struct fs_fd *fs_fd_new(int fd)
{
	struct fs_fd *counted = bh_new(struct fs_fd);

	counted->fd = fd;
	counted->refs = 1;
	return counted;
}

void fs_fd_put(struct fs_fd *fd)
{
	if (fd && --fd->refs == 0) {
		close(fd->fd);
		free(fd);
	}
}

struct fs_fd_path fs_fd_path(int fd)
{
	struct fs_fd_path path;

	snprintf(path.text, sizeof(path.text), "%d", fd);
	return path;
}

int fs_reopen(int fd, int flags)
{
	return fs_result(openat(AT_FDCWD, fs_fd_path(fd).text, flags | O_CLOEXEC));
}

void fs_unlock(struct fs_server *server)
{
	struct fs_fd *closing = bh_take(&server->closing);

	pthread_mutex_unlock(&server->lock);
	while (closing) {
		struct fs_fd *fd = closing;

		closing = fd->next;
		fs_fd_put(fd);
	}
}

struct fs_fd *fs_cache_find(struct fs_server *server, struct fs_node *node)
{
	struct fs_fd *fd = node->cached;

	if (node == server->root)
		return fs_fd_get(server->root_fd);
	if (!fd)
		return NULL;
	if (fd->used_ms != BH_FOREVER)
		fd->used_ms = bh_now_ms();
	DL_DELETE(server->cache, fd);
	DL_APPEND(server->cache, fd);
	return fs_fd_get(fd);
}

void fs_cache_drop(struct fs_server *server, struct fs_node *node)
{
	struct fs_fd *fd = bh_take(&node->cached);

	if (!fd)
		return;
	DL_DELETE(server->cache, fd);
	LL_PREPEND(server->closing, fd);
	server->cached--;
}

void fs_cache_add(struct fs_server *server, struct fs_node *node, struct fs_fd *fd, bool lasting)
{
	/* A descriptor enters once: after its stay, its link belongs to whoever closes it. */
	if (node->cached != fd && !fd->node && node != server->root) {
		fs_cache_drop(server, node);
		if (server->cached == server->cached_max)
			fs_cache_drop(server, server->cache->node);
		fd->node = node;
		node->cached = fs_fd_get(fd);
		DL_APPEND(server->cache, fd);
		server->cached++;
	}
	if (node->cached)
		node->cached->used_ms = lasting ? BH_FOREVER : bh_now_ms();
}

bool fs_cache_age(struct fs_server *server, int64_t before_ms)
{
	struct fs_fd *fd, *next;

	DL_FOREACH_SAFE(server->cache, fd, next) {
		if (fd->used_ms >= before_ms)
			return true;
		if (fd->used_ms != BH_FOREVER)
			fs_cache_drop(server, fd->node);
	}
	return false;
}
