/* What is protected and hidden unless the user says otherwise. The functions are pure. */
#pragma once

#include "base/macro.h"

/* Files that a shell, git, an agent or an editor on the host would obey. NULL ends the list. */
extern const char *const policy_default_patterns[];

/* More such files. Builds and installs write these, so they count only where changes are held. */
extern const char *const policy_held_patterns[];

/* Whether an entry of "unprotect" lifts a pattern of either list, and whether one covers a path. */
bool policy_lifts_defaults(const char *entry);
bool policy_defaults_cover(const char *path);

/* Returns what follows a path's first folder of installed dependencies, or NULL if it has none. */
const char *policy_enter_dependencies(const char *path);

/*
 * Returns how much of a path concerns the project itself: all up to the end of its first folder of
 * installed dependencies, or of ".git", where a branch may have any name.
 */
size_t policy_project_length(const char *path);

/* Whether such folders are exempt from a default pattern, where changes are held. */
bool policy_spares_dependencies(const char *pattern);

/* Whether a file's name is ".env" or the like, and not that of a template. */
bool policy_is_env_file(const char *name);
