/*
 * A set of files in one tree, made ready for the many paths that a guest asks about. A path starts
 * with a slash at the tree's top. The functions are pure and thread-safe.
 */
#pragma once

#include "policy/pattern.h"
#include "policy/policy.pb-c.h"

struct policy_set;

/* A pattern may start to match in host_top, as ".git/config" does in a shared ".git". */
struct policy_set *policy_set_new(const Policy__FileSet *files, const char *host_top);
void policy_set_free(struct policy_set *set);

enum policy_match policy_set_match(const struct policy_set *set, const char *path);

/* Whether the set has a path as one of the ".env" files. A folder is never one. */
bool policy_set_has_env_file(const struct policy_set *set, const char *path);
