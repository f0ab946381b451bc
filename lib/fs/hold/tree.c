#include "fs/hold/tree.h"

#include "base/alloc.h"
#include "base/path.h"

#define REPOSITORIES_MAX 4096

/*
 * A ".git" that is no folder, or a commondir, would lead git to another config. The names of bare
 * repositories are judged as if they lay in ".git".
 */
static enum fs_verdict match_git(const char *path)
{
	bh_auto(bh_freep) char *name = policy_fold(strrchr(path, '/') ?: "");

	return bh_streq(name, "/.git") || bh_streq(name, "/commondir") ? FS_ANCESTOR
								       : FS_UNPROTECTED;
}

static enum fs_verdict match_set(const struct fs_tree *tree, const char *path)
{
	static const enum fs_verdict verdicts[] = {
		[POLICY_MATCH_NONE] = FS_UNPROTECTED,
		[POLICY_MATCH_ANCESTOR] = FS_POSSIBLE_ANCESTOR,
		[POLICY_MATCH_PROTECTED] = FS_PROTECTED,
	};

	return verdicts[policy_set_match(tree->held, path)];
}

static enum fs_verdict match_repositories(struct fs_tree *tree, const char *path)
{
	enum fs_verdict verdict = FS_UNPROTECTED;
	bh_guard(&tree->lock);

	for (size_t i = 0; i < tree->repository_count; i++) {
		const char *rest = bh_skip_prefix(path, tree->repositories[i]);
		bh_auto(bh_freep) char *other =
			rest && *rest == '/' ? bh_format("/.git%s", rest) : NULL;
		enum fs_verdict own = other ? match_set(tree, other) : FS_UNPROTECTED;

		verdict = bh_max(verdict, own);
	}
	return verdict;
}

static bool lies_outside(const struct fs_tree *tree, const char *path)
{
	return tree->held_outside && !bh_path_within(path, tree->held_outside) &&
	       !bh_path_within(tree->held_outside, path) && !bh_path_within(path, "/.git");
}

static enum fs_verdict match(void *context, const char *path)
{
	struct fs_tree *tree = context;
	enum fs_verdict by_set = match_set(tree, path), by_git, in_repository;

	if (by_set == FS_PROTECTED || !tree->guards_git)
		return by_set;
	by_git = match_git(path);
	in_repository = match_repositories(tree, path);
	return bh_max(by_set, bh_max(by_git, in_repository));
}

bool fs_tree_marks_repository(const struct fs_tree *tree, int dir_fd, const char *name)
{
	bh_auto(bh_freep) char *folded = policy_fold(name);
	const char *const *mark = policy_git_marks;
	struct statx stat;

	while (*mark && strcasecmp(*mark, folded) != 0)
		mark++;
	if (!*mark || !tree->guards_git)
		return false;
	for (const char *const *other = policy_git_marks; *other; other++)
		if (other != mark && fs_stat(dir_fd, *other, &stat) == -ENOENT)
			return false;
	return true;
}

static bool note_repository(void *context, int dir_fd, const char *name, const char *path)
{
	bh_auto(bh_freep) char *folder = NULL;

	if (strcasecmp(name, policy_git_marks[0]) != 0 ||
	    !fs_tree_marks_repository(context, dir_fd, name))
		return true;
	folder = bh_format("%.*s", (int)(strrchr(path, '/') - path), path);
	return fs_tree_add_repository(context, folder) == 0;
}

struct fs_tree *fs_tree_new(const Policy__Tree *description)
{
	const Policy__FileSet *held = description->held;
	struct fs_tree *tree = bh_new(struct fs_tree);

	tree->top = bh_strdup(description->top);
	tree->refs = 1;
	pthread_mutex_init(&tree->lock, NULL);
	if (description->hidden)
		tree->hidden = policy_set_new(description->hidden, description->host_top);
	if (!held)
		return tree;
	tree->held = policy_set_new(held, description->host_top);
	if (description->not_held)
		tree->not_held = policy_set_new(description->not_held, description->host_top);
	tree->held_outside = bh_strdup(description->held_outside);
	tree->guards_git =
		policy_git_is_guarded((const char *const *)held->patterns, held->n_patterns);
	tree->rule = fs_rule_new(tree->top, description->host_top, NULL, 0);
	tree->rule->matcher = (struct fs_matcher){ match, note_repository, tree };
	return tree;
}

void fs_tree_put(struct fs_tree *tree)
{
	if (!tree || --tree->refs > 0)
		return;
	if (tree->rule)
		fs_rule_free(tree->rule);
	policy_set_free(tree->held);
	policy_set_free(tree->not_held);
	policy_set_free(tree->hidden);
	while (tree->repository_count > 0)
		free(tree->repositories[--tree->repository_count]);
	free(tree->repositories);
	free(tree->held_outside);
	free(tree->top);
	free(tree);
}

static enum policy_match match_exceptions(const struct fs_tree *tree, const char *path)
{
	return tree->not_held ? policy_set_match(tree->not_held, path) : POLICY_MATCH_NONE;
}

bool fs_tree_leads_to_exception(const struct fs_tree *tree, const char *path)
{
	return match_exceptions(tree, path) == POLICY_MATCH_ANCESTOR;
}

bool fs_tree_holds(const struct fs_tree *tree, const char *path, mode_t type)
{
	return tree->rule && match_exceptions(tree, path) != POLICY_MATCH_PROTECTED &&
	       (lies_outside(tree, path) ||
		fs_verdict_covers(fs_rule_judge(tree->rule, path), type));
}

bool fs_tree_hides(const struct fs_tree *tree, const char *path, mode_t type)
{
	return tree->hidden && (policy_set_match(tree->hidden, path) == POLICY_MATCH_PROTECTED ||
				(!S_ISDIR(type) && policy_set_has_env_file(tree->hidden, path)));
}

/* Needs the tree's lock. */
static char **find_repository(const struct fs_tree *tree, const char *path)
{
	for (size_t i = 0; i < tree->repository_count; i++)
		if (bh_streq(tree->repositories[i], path))
			return &tree->repositories[i];
	return NULL;
}

int fs_tree_add_repository(struct fs_tree *tree, const char *path)
{
	bh_guard(&tree->lock);

	if (bh_streq(strrchr(path, '/'), "/.git") || find_repository(tree, path))
		return 0;
	if (tree->repository_count == REPOSITORIES_MAX)
		return -ENOSPC;
	bh_strings_add(&tree->repositories, &tree->repository_count, path);
	return 0;
}

void fs_tree_drop_repository(struct fs_tree *tree, const char *path)
{
	bh_guard(&tree->lock);
	char **found = find_repository(tree, path);

	if (found) {
		free(*found);
		*found = tree->repositories[--tree->repository_count];
	}
}

bool fs_tree_is_repository(struct fs_tree *tree, const char *path)
{
	bh_guard(&tree->lock);

	return find_repository(tree, path);
}
