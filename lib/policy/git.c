/*
 * git takes any folder that has a HEAD, objects and refs, or a commondir that leads to those, for a
 * bare repository, and obeys the config and hooks that it finds there. Patterns cannot say that.
 */
#include "policy/pattern.h"

const char *const policy_git_marks[] = { "HEAD", "objects", "refs", NULL };

bool policy_git_is_guarded(const char *const *patterns, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (bh_streq(patterns[i], ".git/config"))
			return true;
	return false;
}

enum policy_match policy_git_match(const char *path)
{
	const char *name = strrchr(path, '/') + 1;

	if (strcasecmp(name, ".git") == 0)
		return POLICY_MATCH_ANCESTOR; /* a file would name another folder */
	if (strcasestr(path, "/.git/"))
		return strcasecmp(name, "commondir") == 0 ? POLICY_MATCH_PROTECTED
							  : POLICY_MATCH_NONE;
	return bh_streq(name, "HEAD") ? POLICY_MATCH_ANCESTOR : POLICY_MATCH_NONE;
}
