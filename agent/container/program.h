/* What execve is given: the program, its arguments and its environment. The files are not trusted.
 */
#pragma once

#include "base/err.h"
#include "oci/oci.pb-c.h"

/*
 * Finds a program as runc does. A failure is of the kind PROGRAM_NOT_FOUND or
 * PROGRAM_NOT_EXECUTABLE. The caller frees *path.
 */
int program_find(const char *name, const char *search_path, char **path, struct bh_err *err);

/* Returns the same strings, followed by NULL. The caller frees the array alone. */
char **program_vector(char *const *strings, size_t count);

/* Returns a user's home directory according to a passwd file, or "/". The caller frees it. */
char *program_home(const char *passwd_path, uid_t uid);

/* Replaces our environment. Of two values for a name the last counts, and HOME is never empty. */
int program_set_environment(const Oci__Process *process, struct bh_err *err);

/* Fails if a link in /proc has led the working directory out of the container. */
int program_check_cwd(struct bh_err *err);
