/*
 * git takes any folder that has a HEAD and objects, or a commondir that leads to those, for a bare
 * repository, and obeys the config and hooks that it finds there. Patterns cannot say that.
 */
#include <fnmatch.h>

#include "base/alloc.h"
#include "policy/pattern.h"

/* Within .git. The patterns protect a submodule's config and hooks at every depth. */
static const char *const submodules[] = { "modules", "worktrees/*/modules", NULL };

/* The other folders there in which git keeps a HEAD. */
static const char *const head_folders[] = {
	"logs", "refs/remotes/*", "logs/refs/remotes/*", "worktrees/*", "worktrees/*/logs", NULL,
};

static bool is_one_of(const char *const *globs, const char *path, int flags)
{
	while (*globs && fnmatch(*globs, path, FNM_PATHNAME | FNM_CASEFOLD | flags) != 0)
		globs++;
	return *globs;
}

/* What follows the last ".git" folder on a path, or NULL. */
static const char *within_git(const char *path)
{
	const char *rest = NULL;

	for (; (path = strcasestr(path, "/.git/")); path++)
		rest = path + strlen("/.git/");
	return rest;
}

bool policy_git_is_guarded(const char *const *patterns, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (bh_streq(patterns[i], ".git/config"))
			return true;
	return false;
}

enum policy_match policy_git_match(const char *path)
{
	const char *name = strrchr(path, '/') + 1, *rest = within_git(path);
	bh_auto(bh_freep) char *folder = NULL;

	if (strcasecmp(name, ".git") == 0)
		return POLICY_MATCH_WAY; /* a file would name another folder */
	if (rest && (rest == name || is_one_of(submodules, rest, FNM_LEADING_DIR)))
		return POLICY_MATCH_NONE;
	folder = rest ? bh_format("%.*s", (int)(name - rest - 1), rest) : NULL;
	if (!folder || !is_one_of(head_folders, folder, 0))
		return bh_streq(name, "HEAD") ? POLICY_MATCH_WAY : POLICY_MATCH_NONE;
	return strcasecmp(name, "objects") == 0 || strcasecmp(name, "commondir") == 0
		       ? POLICY_MATCH_PROTECTED
		       : POLICY_MATCH_NONE;
}
