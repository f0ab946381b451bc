#include "fs/nodes/notice.h"

#include <limits.h>

#include "base/alloc.h"

void fs_notices_init(struct fs_notices *notices, struct fs_core *core)
{
	*notices = (struct fs_notices){ core };
}

/* Tells whether a directory is /NUMBER/root in the share, or the share itself. */
static bool is_top(const struct fs_node *node)
{
	const struct fs_name *name = node->names;

	return !name ||
	       (name->dir->names && !name->dir->names->dir->names && bh_streq(name->text, "root"));
}

/* Returns the path in a container by which the guest last found a node. */
static char *path_of(const struct fs_node *node)
{
	char *path = bh_strdup("");

	for (; !is_top(node) && strlen(path) < PATH_MAX; node = node->names->dir) {
		bh_auto(bh_freep) char *below = path;

		path = bh_format("/%s%s", node->names->text, below);
	}
	return path;
}

void fs_notice(struct fs_notices *notices, const struct fs_node *node, const char *text)
{
	bh_auto(bh_freep) char *path = node ? path_of(node) : NULL;
	bh_auto(bh_freep) char *notice = path ? bh_format("%s: %s", path, text) : bh_strdup(text);
	uint32_t hash = fs_hash(0, notice, strlen(notice));

	for (unsigned i = 0; i < notices->count; i++) {
		if (notices->hashes[i] == hash)
			return;
	}
	if (notices->count == bh_countof(notices->hashes) || !notices->core->config.notice)
		return;
	notices->hashes[notices->count++] = hash;
	notices->core->config.notice(notice);
}
