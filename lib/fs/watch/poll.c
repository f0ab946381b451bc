#include "fs/watch/poll.h"

#include "base/alloc.h"

static struct fs_node *next_incoherent(struct fs_handles *handles, uint32_t *cursor,
				       struct fs_fd **fd)
{
	fs_guard(handles->core);
	struct fs_handle *handle;

	while ((handle = fs_ids_next(&handles->ids, cursor))) {
		if (!handle->node->coherent && handle == handle->node->handles) {
			*fd = fs_fd_get(handle->fd);
			return fs_node_get(handle->node);
		}
	}
	return NULL;
}

bool fs_poll_open_files(struct fs_feed *feed, struct fs_handles *handles)
{
	struct fs_node *node;
	struct fs_fd *fd;
	uint32_t cursor = 0;
	bool any = false;

	while ((node = next_incoherent(handles, &cursor, &fd))) {
		struct statx stat;
		int result = fs_stat(fd->fd, "", &stat);

		fs_fd_put(fd);
		fs_guard(feed->core);
		if (result == 0 && !fs_node_renew_version(node, &stat))
			fs_feed_add_file(feed, node, FS_FEED_DATA);
		fs_node_put(feed->nodes, node);
		any = true;
	}
	return any;
}

/* Has the guest look a path up again, if it knows that path or a file that is in the way. */
static void refresh_path(struct fs_feed *feed, char *path)
{
	fs_guard(feed->core);
	struct fs_node *dir = feed->nodes->root;
	char *rest;

	fs_cache_age(&feed->nodes->cache, INT64_MAX);
	for (char *part = strtok_r(path, "/", &rest); part; part = strtok_r(NULL, "/", &rest)) {
		struct fs_name *name = fs_name_find(feed->nodes, dir, part);

		if (name && *rest && fs_is_dir(name->node)) {
			dir = name->node;
			continue;
		}
		if (name)
			fs_feed_add(feed, FS_FEED_REFRESH, dir, part);
		return;
	}
}

/* The kernel reuses ids, so a mount is the same only if it shows the same folder in one place. */
static bool has_mount(const struct bh_mounts *mounts, const struct bh_mount *mount)
{
	const struct bh_mount *other = bh_mounts_find_id(mounts, mount->id);

	return other && other->parent_id == mount->parent_id &&
	       bh_streq(other->device, mount->device) && bh_streq(other->root, mount->root) &&
	       bh_streq(other->point, mount->point);
}

/* Refreshes each mount point of one table at which the other lacks the same mount. */
static void refresh_missing(struct fs_feed *feed, const struct bh_mounts *mounts,
			    const struct bh_mounts *others)
{
	for (size_t i = 0; i < mounts->count; i++) {
		if (!has_mount(others, &mounts->items[i])) {
			bh_auto(bh_freep) char *point = bh_strdup(mounts->items[i].point);

			refresh_path(feed, point);
		}
	}
}

static bool is_same_table(const struct bh_buf *a, const struct bh_buf *b)
{
	return a->size == b->size && memcmp(a->data, b->data, a->size) == 0;
}

void fs_mounts_compare(struct fs_feed *feed, struct fs_located *located)
{
	struct fs_mount_table *table = &feed->nodes->mounts;
	bh_guard(&table->lock);
	bh_auto(bh_mounts_free) struct bh_mounts mounts = { 0 };

	if (!fs_mount_table_read(table, &mounts))
		return;
	if (table->known.text.data && !is_same_table(&mounts.text, &table->known.text)) {
		refresh_missing(feed, &table->known, &mounts);
		refresh_missing(feed, &mounts, &table->known);
		fs_guard(feed->core);
		fs_located_prune(located, &mounts);
	}
	bh_mounts_free(&table->known);
	table->known = mounts;
	mounts = (struct bh_mounts){ 0 };
}
