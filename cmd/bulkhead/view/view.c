#include "view/view.h"

#include <fnmatch.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/path.h"
#include "oci/edit.h"

#define SYMLINKS_MAX 40 /* the kernel's own limit */

enum walk_end {
	WALK_ARRIVED,
	WALK_BLOCKED,
	WALK_TAINTED,
};

static void free_entry(struct view_entry *entry)
{
	free(entry->path);
	free(entry->text);
}

void view_free(struct view *view)
{
	while (view->entry_count > 0)
		free_entry(&view->entries[--view->entry_count]);
	free(bh_take(&view->entries));
	while (view->variable_count > 0)
		free(view->variables[--view->variable_count]);
	free(bh_take(&view->variables));
	while (view->private_count > 0)
		free(view->private_folders[--view->private_count]);
	free(bh_take(&view->private_folders));
}

static void add_entry(struct view *view, enum view_kind kind, const char *path, const char *text)
{
	for (size_t i = 0; i < view->entry_count; i++)
		if (view->entries[i].kind == kind && bh_streq(view->entries[i].path, path))
			return;
	view->entries = bh_realloc(view->entries, view->entry_count + 1, sizeof(struct view_entry));
	view->entries[view->entry_count++] =
		(struct view_entry){ kind, bh_strdup(path), bh_strdup(text) };
}

bool view_is_writable(const struct view *view, const char *path)
{
	for (char *const *folder = view->writable; *folder; folder++)
		if (bh_path_within(path, *folder))
			return true;
	return false;
}

static bool is_the_kernels(const char *path)
{
	return bh_path_within(path, "/proc") || bh_path_within(path, "/sys") ||
	       bh_path_within(path, "/dev");
}

/* Root may look on another user's behalf. Anybody else is stopped by the kernel. */
static bool may_enter(const struct view *view, const struct stat *folder)
{
	return view->uid == geteuid() || folder->st_uid == view->uid ||
	       (folder->st_mode & (folder->st_gid == view->gid ? S_IXGRP : S_IXOTH));
}

/* Resolves path into done, one part at a time. The symlinks on the way go to links, if given. */
static enum walk_end walk(const struct view *view, const char *path, char done[static PATH_MAX],
			  struct view *links)
{
	bh_auto(bh_freep) char *pending = bh_strdup(path);
	char target[PATH_MAX], *rest = pending, *part;
	int link_count = 0;

	done[0] = '\0';
	while ((part = strsep(&rest, "/"))) {
		size_t used = strlen(done);
		struct stat found;
		ssize_t length;

		if (bh_streq(part, "..") && used > 0)
			*strrchr(done, '/') = '\0';
		if (bh_streq(part, "") || bh_streq(part, ".") || bh_streq(part, ".."))
			continue;
		if (snprintf(done + used, PATH_MAX - used, "/%s", part) >= (int)(PATH_MAX - used))
			return WALK_BLOCKED;
		if (view_is_writable(view, done))
			return WALK_TAINTED;
		if (is_the_kernels(done) || lstat(done, &found) < 0 ||
		    (S_ISDIR(found.st_mode) && !may_enter(view, &found)))
			return WALK_BLOCKED;
		if (!S_ISLNK(found.st_mode))
			continue;
		length = readlink(done, target, sizeof(target) - 1);
		if (length <= 0 || ++link_count > SYMLINKS_MAX)
			return WALK_BLOCKED;
		target[length] = '\0';
		if (links)
			add_entry(links, VIEW_SYMLINK, done, target);
		done[target[0] == '/' ? 0 : used] = '\0';
		rest = bh_format("%s/%s", target, rest ?: "");
		free(pending);
		pending = rest;
	}
	return WALK_ARRIVED;
}

char *view_resolve(const struct view *view, const char *path)
{
	char done[PATH_MAX];

	if (!path || path[0] != '/' || walk(view, path, done, NULL) != WALK_ARRIVED)
		return NULL;
	return bh_strdup(done[0] ? done : "/");
}

bool view_is_tainted(const struct view *view, const char *path)
{
	char done[PATH_MAX];

	return path[0] != '/' || walk(view, path, done, NULL) == WALK_TAINTED;
}

bool view_is_system(const char *path)
{
	static const char *const folders[] = { "/usr",	 "/bin",   "/sbin",  "/lib",
					       "/lib32", "/lib64", "/libx32" };

	for (size_t i = 0; i < bh_countof(folders); i++)
		if (bh_path_within(path, folders[i]))
			return true;
	return false;
}

bool view_is_mixed(const struct view *view, const char *folder)
{
	static const char *const in_home[] = { "/.cache", "/.config", "/.local", "/.local/share",
					       "/.local/state" };
	const char *rest = bh_skip_prefix(folder, view->home);

	if (!strchr(folder + 1, '/') || bh_path_within(view->home, folder) ||
	    fnmatch("/home/*", folder, FNM_PATHNAME) == 0)
		return true;
	for (size_t i = 0; i < bh_countof(in_home); i++)
		if (bh_streq(rest, in_home[i]))
			return true;
	for (char *const *writable = view->writable; *writable; writable++)
		if (bh_path_within(*writable, folder))
			return true;
	return false;
}

void view_add_symlinks(struct view *view, const char *path)
{
	char done[PATH_MAX];

	walk(view, path, done, view);
}

bool view_may_show(const struct view *view, const char *path)
{
	struct policy_reason why;
	struct stat found;

	return stat(path, &found) == 0 && access(path, R_OK) == 0 && (found.st_mode & S_IROTH) &&
	       (S_ISDIR(found.st_mode) ? !view_is_mixed(view, path) : S_ISREG(found.st_mode)) &&
	       (!view->policy || policy_may_share(view->policy, path, &why));
}

void view_show(struct view *view, const char *path)
{
	bh_auto(bh_freep) char *real = view_resolve(view, path);

	if (!real || !view_may_show(view, real))
		return;
	view_add_symlinks(view, path);
	add_entry(view, VIEW_SHOWN, real, NULL);
}

/* A symlink needs no mask: what it leads to is shown or not on its own account. */
void view_mask(struct view *view, const char *path)
{
	bh_auto(bh_freep) char *real = view_resolve(view, path);
	struct stat found;

	if (real && lstat(path, &found) == 0 && !S_ISLNK(found.st_mode))
		add_entry(view, VIEW_MASKED, real, NULL);
}

void view_write(struct view *view, const char *path, const char *text)
{
	add_entry(view, VIEW_WRITTEN, path, text);
}

void view_set_variable(struct view *view, const char *name, const char *value)
{
	bh_auto(bh_freep) char *entry = bh_format("%s=%s", name, value);

	oci_put_variable(&view->variables, &view->variable_count, entry);
}

void view_pass_variable(struct view *view, const char *name)
{
	const char *value = getenv(name);

	if (value && *value)
		view_set_variable(view, name, value);
}

void view_glob(struct view *view, const char *folder, const char *patterns,
	       void (*visit)(struct view *view, const char *path))
{
	bh_auto(bh_freep) char *copy = bh_strdup(patterns);

	for (char *rest = copy, *pattern; (pattern = strsep(&rest, " "));) {
		bh_auto(bh_buf_free) struct bh_buf whole = { 0 };
		glob_t found = { 0 };

		for (const char *c = folder; *c; c++)
			bh_buf_printf(&whole, "%s%c", strchr("*?[\\", *c) ? "\\" : "", *c);
		bh_buf_printf(&whole, "/%s", pattern);
		glob(bh_buf_text(&whole), GLOB_BRACE, NULL, &found);
		for (size_t i = 0; i < found.gl_pathc; i++)
			visit(view, found.gl_pathv[i]);
		globfree(&found);
	}
}

/* Whether an entry of this kind, other than the one excepted, is path or has it beneath. */
static bool is_covered(const struct view *view, const char *path, enum view_kind kind,
		       const struct view_entry *except)
{
	for (size_t i = 0; i < view->entry_count; i++) {
		const struct view_entry *entry = &view->entries[i];

		if (entry != except && entry->kind == kind && bh_path_within(path, entry->path))
			return true;
	}
	return false;
}

bool view_contains(const struct view *view, const char *path)
{
	return view_is_system(path) || is_covered(view, path, VIEW_SHOWN, NULL);
}

static bool is_needless(const struct view *view, const struct view_entry *entry)
{
	switch (entry->kind) {
	case VIEW_MASKED:
		return !view_contains(view, entry->path) ||
		       is_covered(view, entry->path, VIEW_MASKED, entry);
	case VIEW_WRITTEN:
		return false;
	default:
		return view_is_system(entry->path) ||
		       is_covered(view, entry->path, VIEW_SHOWN, entry);
	}
}

void view_simplify(struct view *view)
{
	for (size_t i = view->entry_count; i-- > 0;) {
		struct view_entry *entry = &view->entries[i];

		if (!is_needless(view, entry))
			continue;
		free_entry(entry);
		memmove(entry, entry + 1, (--view->entry_count - i) * sizeof(*entry));
	}
}
