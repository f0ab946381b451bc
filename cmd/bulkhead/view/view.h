/*
 * What `bulkhead do` shows of the host besides /usr and the workspace: the user's tools, the files
 * of /etc that programs need, and git's settings. This code only reads the host and makes a list.
 *
 * The user's own files and environment are trusted. The folders that the sandbox can write are not,
 * because an earlier sandbox may have written them: no path through one of them is followed.
 */
#pragma once

#include <sys/types.h>

#include "base/err.h"
#include "policy/policy.h"

enum view_kind {
	VIEW_SHOWN,   /* a file or folder of the host, at its own path */
	VIEW_MASKED,  /* one inside a folder that is shown, which must look empty */
	VIEW_SYMLINK, /* text is its target */
	VIEW_WRITTEN, /* a file of our making, and text is its content */
};

struct view_entry {
	enum view_kind kind;
	char *path; /* resolved, but for its last part */
	char *text;
};

struct view {
	/* The caller sets these, and they stay the caller's. Paths are resolved. */
	const char *home;
	char *const *writable;	     /* ends with NULL */
	const struct policy *policy; /* optional: what it denies is left out */
	uid_t uid;		     /* whose view it is, in our user namespace */
	gid_t gid;

	struct view_entry *entries;
	size_t entry_count;
	char **variables; /* NAME=VALUE */
	size_t variable_count;
	char **private_folders; /* of the PATH, left out because others may not read them */
	size_t private_count;
};

/* Suits bh_auto. */
void view_free(struct view *view);

/*
 * Resolves an absolute path. Returns NULL if it is missing, if the way there enters a writable
 * folder, or if the user could not go that way. The caller frees the result.
 */
char *view_resolve(const struct view *view, const char *path);

/* Whether a resolved path lies in a writable folder. */
bool view_is_writable(const struct view *view, const char *path);

/* Whether the way to a path, or to where it would be, enters a writable folder. */
bool view_is_tainted(const struct view *view, const char *path);

/* Whether a resolved path lies in /usr or its like, which every sandbox has. */
bool view_is_system(const char *path);

/* Whether a resolved folder is one in which unrelated things are kept, such as the home or /opt. */
bool view_is_mixed(const struct view *view, const char *folder);

/* Whether a resolved path is neither private, nor denied by the policy, nor a mixed folder. */
bool view_may_show(const struct view *view, const char *path);

/* Adds the symlinks on the way to a path, but not what they lead to. */
void view_add_symlinks(struct view *view, const char *path);

/* Adds those, and what they lead to, if that may be shown. */
void view_show(struct view *view, const char *path);

void view_mask(struct view *view, const char *path);
void view_write(struct view *view, const char *path, const char *text);
void view_set_variable(struct view *view, const char *name, const char *value);

/* Passes one of our own variables on, if it is set. */
void view_pass_variable(struct view *view, const char *name);

/* Calls visit for what lies in folder and matches one of the patterns, which spaces separate. */
void view_glob(struct view *view, const char *folder, const char *patterns,
	       void (*visit)(struct view *view, const char *path));

/* Whether a folder that is shown, or /usr, has a resolved path in it. */
bool view_contains(const struct view *view, const char *path);

/* Drops the entries that others make needless. Call it last. */
void view_simplify(struct view *view);

/* credentials.c */

/* Whether a text has anything that looks like a password or a token. It errs towards yes. */
bool view_has_credentials(const char *text);

/* Shows a small text file, unless it has any. If only its comments do, it gets a copy without. */
void view_show_screened(struct view *view, const char *path);

/* Masks the files in which package managers keep tokens, in the prefix of an installation. */
void view_mask_credentials(struct view *view, const char *prefix);

/* etc.c */

/* Adds the files of /etc that programs need, and the user's locale and time zone. */
void view_add_etc(struct view *view);

/* tools.c */

/* Adds the programs on our PATH, and sets the sandbox's. That also has the folders of base_path. */
void view_add_tools(struct view *view, const char *base_path);

/* layouts.c */

/* Shows a resolved folder of the PATH, and what its programs need from around it. */
void view_show_installation(struct view *view, const char *folder);

/* Shows one resolved program, and what it needs from around it. */
void view_show_program(struct view *view, const char *path);

/* git.c */

/*
 * Adds the author and the harmless settings that git has for a resolved folder. With in_image, they
 * come on top of the sandbox's /etc/gitconfig, and not in its place.
 */
int view_add_git(struct view *view, const char *folder, bool in_image, struct bh_err *err);
