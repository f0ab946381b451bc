/*
 * Patterns for protected files. A pattern is a relative path whose parts may hold "*", or be "**"
 * for any number of folders. It holds at any depth, and covers all that lies beneath a match.
 * Letter case does not matter, since it may not to the host's file system. These are pure
 * functions.
 */
#pragma once

#include "base/err.h"
#include "policy/defaults.h"

/* Refuses a pattern that is malformed, or that would not mean what it seems to. */
int policy_pattern_check(const char *pattern, struct bh_err *err);

enum policy_match {
	POLICY_MATCH_NONE,
	/* A folder above a protected file, as ".config" is to ".config/git". */
	POLICY_MATCH_ANCESTOR,
	POLICY_MATCH_PROTECTED,
};

/* Matches a path, which has no empty part, "." or "..", against a pattern. */
enum policy_match policy_pattern_match(const char *pattern, const char *path);

/* Whether a "**" of the pattern has got as far as path, so that a match may lie beneath it. */
bool policy_pattern_spans(const char *pattern, const char *path);

/* Does what policy_pattern_match does, and takes such a path for an ancestor too. */
enum policy_match policy_pattern_reach(const char *pattern, const char *path);

/* Whether an entry of "unprotect" lifts a default: it is that pattern, or a folder at its start. */
bool policy_pattern_lifts(const char *entry, const char *pattern);

/*
 * Spells a path as a file system that ignores letter case may take it: in lower case, and in ASCII
 * where Unicode has a sign that stands for ASCII letters or for nothing. The caller frees it.
 */
char *policy_fold(const char *path);

/* git.c */

/* Whether these patterns protect git's config, so that no second one may appear. */
bool policy_git_is_guarded(const char *const *patterns, size_t count);

/*
 * Tells whether a name could make a new repository. An ANCESTOR may exist only as a folder. path
 * starts with a slash.
 */
enum policy_match policy_git_match(const char *path);

/* The names that together make a folder a repository. Ends in NULL. */
extern const char *const policy_git_marks[];
