#include "fs/hold/hold.h"

#include <utlist.h>

#include "base/path.h"

void fs_holding_init(struct fs_holding *holding, struct fs_core *core,
		     const struct fs_recorder *recorder)
{
	holding->core = core;
	holding->recorder = recorder;
	holding->change_lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
}

void fs_holding_destroy(struct fs_holding *holding)
{
	struct fs_tree *tree, *next;

	LL_FOREACH_SAFE(holding->trees, tree, next)
		fs_tree_put(tree);
}

void fs_holding_add(struct fs_holding *holding, const Policy__Tree *description)
{
	struct fs_tree *tree = fs_tree_new(description);
	fs_guard(holding->core);

	LL_PREPEND(holding->trees, tree);
	holding->active = true;
}

void fs_holding_remove(struct fs_holding *holding, const char *folder)
{
	fs_guard(holding->core);

	for (struct fs_tree **link = &holding->trees, *tree; (tree = *link);) {
		if (bh_path_within(tree->top, folder)) {
			*link = tree->next;
			fs_tree_put(tree);
		} else {
			link = &tree->next;
		}
	}
}

struct fs_tree *fs_holding_find(struct fs_holding *holding, const char *path)
{
	struct fs_tree *tree, *found = NULL;
	fs_guard(holding->core);

	LL_FOREACH(holding->trees, tree) {
		if (bh_path_within(path, tree->top) &&
		    (!found || strlen(tree->top) > strlen(found->top)))
			found = tree;
	}
	if (found)
		found->refs++;
	return found;
}
