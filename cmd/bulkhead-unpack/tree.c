#include "tree.h"

#include <inttypes.h>
#include <limits.h>
#include <search.h>
#include <utlist.h>

#include "base/alloc.h"

/* From the OCI image specification's layer.md. */
#define WHITEOUT_PREFIX ".wh."
#define OPAQUE_WHITEOUT ".wh..wh..opq"

#define DEPTH_MAX 2048
#define SYMLINKS_MAX 40	    /* in one path, as in Linux */
#define LOOKUPS_PER_FILE 64 /* on average, since one path can take 80,000 by way of symlinks */
#define MEMORY_PER_FILE 256 /* on average, for its name, target and xattrs */

/* Where a path ends. */
struct place {
	struct node *folder;
	char name[NAME_MAX + 1]; /* empty if the path names that folder itself */
};

struct walk {
	struct tree *tree;
	bool create; /* the folders on the way belong to this layer, and are made if missing */
	unsigned symlinks;
};

static int compare_links(const void *a, const void *b)
{
	return strcmp(((const struct link *)a)->name, ((const struct link *)b)->name);
}

struct link *tree_find(const struct node *folder, const char *name)
{
	struct link **found = tfind(&(struct link){ name }, &folder->index, compare_links);

	return found ? *found : NULL;
}

static int charge_memory(struct tree *tree, size_t size, struct bh_err *err)
{
	tree->memory_bytes += size;
	if (tree->memory_bytes > tree->files_max * MEMORY_PER_FILE)
		return bh_refuse(err, E2BIG,
				 "the image has more than %" PRIu64 " MiB of names and xattrs",
				 tree->files_max * MEMORY_PER_FILE / BH_MIB);
	return 0;
}

static int charge_file(struct tree *tree, const char *name, struct bh_err *err)
{
	if (++tree->files > tree->files_max)
		return bh_refuse(err, E2BIG, "the image has more than %" PRIu64 " files",
				 tree->files_max);
	return charge_memory(tree, strlen(name), err);
}

static struct node *new_node(struct tree *tree, mode_t type, struct node *parent)
{
	struct node *node = bh_new(struct node);

	node->attributes.mode = type | 0755;
	node->parent = parent ?: node;
	node->depth = parent ? parent->depth + 1 : 0;
	if (tree->last)
		tree->last->next = node;
	tree->last = node;
	return node;
}

static void remove_link(struct node *folder, struct link *link)
{
	tdelete(link, &folder->index, compare_links);
	DL_DELETE(folder->links, link);
	free(link);
}

static int set_link(struct tree *tree, const struct place *place, struct node *node,
		    struct bh_err *err)
{
	struct link *link = tree_find(place->folder, place->name);
	size_t size = strlen(place->name) + 1;

	if (charge_file(tree, place->name, err) < 0)
		return bh_err_result(err);
	if (!link) {
		link = bh_alloc(1, sizeof(*link) + size);
		link->name = memcpy(link + 1, place->name, size);
		if (!tsearch(link, &place->folder->index, compare_links))
			abort();
		DL_APPEND(place->folder->links, link);
	}
	link->node = node;
	link->layer = tree->layer;
	return 0;
}

static int add_node(struct tree *tree, const struct place *place, mode_t type, struct node **out,
		    struct bh_err *err)
{
	if (place->folder->depth == DEPTH_MAX)
		return bh_refuse(err, ENAMETOOLONG, "it is more than %d folders deep", DEPTH_MAX);
	*out = new_node(tree, type, place->folder);
	return set_link(tree, place, *out, err);
}

static int find_place(struct walk *walk, struct node *start, const char *path, struct place *out,
		      struct bh_err *err);

/* Moves a place into the folder that it names. */
static int enter(struct walk *walk, struct place *place, struct bh_err *err)
{
	while (place->name[0]) {
		struct link *link = tree_find(place->folder, place->name);
		struct node *node = link ? link->node : NULL;

		if (!node && !walk->create)
			return bh_fail(err, ENOENT, "%s", place->name);
		if (!node && add_node(walk->tree, place, S_IFDIR, &node, err) < 0)
			return bh_err_result(err);
		if (S_ISDIR(node->attributes.mode)) {
			if (link && walk->create)
				link->layer = walk->tree->layer;
			*place = (struct place){ node };
		} else if (!S_ISLNK(node->attributes.mode)) {
			return bh_fail(err, ENOTDIR, "%s", place->name);
		} else if (++walk->symlinks > SYMLINKS_MAX) {
			return bh_fail(err, ELOOP, "%s", place->name);
		} else if (find_place(walk, place->folder, node->target, place, err) < 0) {
			return bh_err_result(err);
		}
	}
	return 0;
}

/* Resolves all but the last part of a path, as it would be after a chroot to the tree. */
static int find_place(struct walk *walk, struct node *start, const char *path, struct place *out,
		      struct bh_err *err)
{
	struct tree *tree = walk->tree;

	*out = (struct place){ path[0] == '/' ? tree->root : start };
	for (size_t length; *(path += strspn(path, "/")); path += length) {
		length = strcspn(path, "/");
		if (length > NAME_MAX)
			return bh_refuse(err, ENAMETOOLONG, "a name is longer than %d bytes",
					 NAME_MAX);
		if (++tree->lookups > tree->files_max * LOOKUPS_PER_FILE)
			return bh_refuse(err, E2BIG, "the image's paths take too long to follow");
		if (enter(walk, out, err) < 0)
			return bh_err_result(err);
		if (length == 2 && path[0] == '.' && path[1] == '.')
			out->folder = out->folder->parent;
		else if (length > 1 || path[0] != '.')
			*(char *)mempcpy(out->name, path, length) = '\0';
	}
	return 0;
}

static int locate(struct tree *tree, const char *path, bool create, struct place *out,
		  struct bh_err *err)
{
	return find_place(&(struct walk){ tree, create }, tree->root, path, out, err);
}

static void free_xattrs(struct node *node)
{
	for (struct xattr *xattr; (xattr = node->attributes.xattrs); free(xattr)) {
		node->attributes.xattrs = xattr->next;
		free(xattr->name);
	}
}

int tree_add(struct tree *tree, const char *path, mode_t type, struct node **out,
	     struct bh_err *err)
{
	struct place place;
	struct link *old;

	if (locate(tree, path, true, &place, err) < 0)
		return bh_err_result(err);
	old = tree_find(place.folder, place.name);
	if (place.name[0] && !(S_ISDIR(type) && old && S_ISDIR(old->node->attributes.mode)))
		return add_node(tree, &place, type, out, err);
	if (!S_ISDIR(type))
		return bh_refuse(err, EISDIR, "its name is that of a folder");
	if (old)
		old->layer = tree->layer;
	*out = old ? old->node : place.folder;
	free_xattrs(*out);
	return charge_file(tree, "", err);
}

int tree_add_hard_link(struct tree *tree, const char *path, const char *target, struct bh_err *err)
{
	struct place from, to;
	struct link *found;
	struct node *node;

	if (locate(tree, target, false, &from, err) < 0)
		return bh_wrap(err, "hard link to %.200s", target);
	found = tree_find(from.folder, from.name);
	if (!found || S_ISDIR(found->node->attributes.mode))
		return bh_refuse(err, EINVAL, "hard link to %.200s, which is no file of the image",
				 target);
	node = found->node;
	if (locate(tree, path, true, &to, err) < 0)
		return bh_err_result(err);
	if (!to.name[0])
		return bh_refuse(err, EISDIR, "its name is that of a folder");
	return set_link(tree, &to, node, err);
}

int tree_set_target(struct tree *tree, struct node *symlink, const char *target, struct bh_err *err)
{
	size_t length = strlen(target);

	if (length == 0 || length >= PATH_MAX)
		return bh_refuse(err, EINVAL, "a symlink's target is empty or too long");
	symlink->target = bh_strdup(target);
	return charge_memory(tree, length, err);
}

int tree_add_xattr(struct tree *tree, struct node *node, const char *name, const void *value,
		   size_t size, struct bh_err *err)
{
	struct xattr *xattr;

	if (charge_memory(tree, sizeof(*xattr) + strlen(name) + size, err) < 0)
		return bh_err_result(err);
	xattr = bh_alloc(1, sizeof(*xattr) + size);
	*xattr = (struct xattr){ node->attributes.xattrs, bh_strdup(name), size };
	if (size > 0)
		memcpy(xattr->value, value, size);
	node->attributes.xattrs = xattr;
	return 0;
}

static void prune_folder(const struct tree *tree, struct node *folder);

/* A whiteout spares what its own layer made, whether that came before it or comes after. */
static void prune_link(const struct tree *tree, struct node *folder, struct link *link)
{
	if (link->layer < tree->layer)
		remove_link(folder, link);
	else
		prune_folder(tree, link->node);
}

static void prune_folder(const struct tree *tree, struct node *folder)
{
	if (folder->pruned_layer == tree->layer)
		return;
	folder->pruned_layer = tree->layer;
	for (struct link *link = folder->links, *next; link; link = next) {
		next = link->next;
		prune_link(tree, folder, link);
	}
}

int tree_apply_whiteout(struct tree *tree, const char *path, struct bh_err *err)
{
	struct place place;
	const char *hidden;
	struct link *link;

	if (!strstr(path, WHITEOUT_PREFIX))
		return 0;
	if (locate(tree, path, true, &place, err) < 0) /* its folder may have become a file */
		return err->code == ENOTDIR ? 1 : bh_err_result(err);
	hidden = bh_skip_prefix(place.name, WHITEOUT_PREFIX);
	if (!hidden)
		return 0;
	if (bh_streq(place.name, OPAQUE_WHITEOUT))
		prune_folder(tree, place.folder);
	else if ((link = tree_find(place.folder, hidden)))
		prune_link(tree, place.folder, link);
	return charge_file(tree, "", err) ?: 1;
}

void tree_init(struct tree *tree, uint64_t files_max)
{
	*tree = (struct tree){ .files_max = files_max };
	tree->root = new_node(tree, S_IFDIR, NULL);
}

void tree_free(struct tree *tree)
{
	for (struct node *node; (node = tree->root); free(node)) {
		tree->root = node->next;
		tdestroy(node->index, free);
		free_xattrs(node);
		free(node->target);
	}
}
