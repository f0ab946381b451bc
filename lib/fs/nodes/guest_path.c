#include "fs/nodes/guest_path.h"

#include <inttypes.h>
#include <stdio.h>

#include "fs/nodes/superblock.h"

static bool prepend(const char *buffer, char **start, const char *text)
{
	size_t length = strlen(text);

	if (length > (size_t)(*start - buffer))
		return false;
	*start = memcpy(*start - length, text, length);
	return true;
}

int fs_guest_path(const struct fs_nodes *nodes, const struct fs_node *node,
		  char buffer[static PATH_MAX], char **out)
{
	char top[48] = ".";

	*out = buffer + PATH_MAX - 1;
	**out = '\0';
	for (; node != nodes->root && !node->bind_source; node = node->names->dir) {
		if (!node->names)
			return -ENOENT;
		if (!prepend(buffer, out, node->names->text) || !prepend(buffer, out, "/"))
			return -ENAMETOOLONG;
	}
	if (node->bind_source)
		snprintf(top, sizeof(top), "./" FS_SYNTHETIC_PREFIX "%" PRIx64 "/%" PRIx64,
			 fs_synthetic_id(&node->mount), node->id);
	return prepend(buffer, out, top) ? 0 : -ENAMETOOLONG;
}

struct fs_node *fs_bind_source_at(struct fs_nodes *nodes, const struct fs_node *dir,
				  const char *text)
{
	struct fs_name *name = fs_name_find(nodes, dir, text);

	/* A file that is a bind source may have ordinary names too. */
	if (!name || !name->node->bind_source || (!fs_is_dir(name->node) && name->mount.number))
		return NULL;
	return name->node;
}

char *fs_stub_encode(struct fs_nodes *nodes, const struct fs_node *dir, const char *text,
		     struct fs_feed_mount *out)
{
	const struct fs_node *node = fs_bind_source_at(nodes, dir, text);
	char buffer[PATH_MAX], *path, *end;

	if (!node || fs_guest_path(nodes, node, buffer, &path) < 0)
		return NULL;
	out->flags = node->mount.flags;
	end = stpcpy(out->paths, path + 1) + 1;
	path = buffer + PATH_MAX - 1;
	for (; node->names && node->names->dir->mount.superblock; node = node->names->dir) {
		if (!prepend(buffer, &path, node->names->text) || !prepend(buffer, &path, "/"))
			return NULL;
	}
	return node->names && *path ? stpcpy(end, path) + 1 : NULL;
}
