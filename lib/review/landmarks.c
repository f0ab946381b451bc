#include "review/landmarks.h"

#include <limits.h>

#include "base/alloc.h"
#include "base/file.h"
#include "policy/pattern.h"
#include "protocol/held.h"

/* Leaves room for the names in a store. */
#define PATH_SIZE_MAX (PATH_MAX - 2 * NAME_MAX - 64)

static unsigned char type_of(DIR *dir, const struct dirent *entry)
{
	struct stat info;

	if (entry->d_type != DT_UNKNOWN ||
	    fstatat(dirfd(dir), entry->d_name, &info, AT_SYMLINK_NOFOLLOW) < 0)
		return entry->d_type;
	return IFTODT(info.st_mode);
}

static void add_entry(struct review_paths *paths, const char *folder, const char *name)
{
	bh_auto(bh_freep) char *path = review_join(folder, name);

	review_paths_add(paths, path);
}

static void note_entry(const char *folder, const char *name, unsigned char type,
		       struct review_landmarks *out)
{
	if (strcasecmp(name, ".git") == 0)
		review_paths_add(&out->work_trees, folder);
	if (strcasecmp(name, "HEAD") == 0 && type != DT_DIR)
		review_paths_add(&out->git_dirs, folder);
	if (bh_streq(name, ".envrc") && !strstr(folder, "/node_modules"))
		review_paths_add(&out->envrcs, folder);
	if (type == DT_LNK && !strstr(folder, "/node_modules"))
		add_entry(&out->symlinks, folder, name);
}

/* Notes what a folder has, and adds its subfolders to the queue. */
static void look_in(const char *folder, struct review_paths *queue, struct review_landmarks *out)
{
	bh_auto(bh_close_dirp) DIR *dir =
		strlen(folder) < PATH_SIZE_MAX ? bh_open_dir(AT_FDCWD, folder) : NULL;

	if (!dir || faccessat(dirfd(dir), ".", X_OK, AT_EACCESS) < 0) {
		struct stat info = review_stat(folder);

		if (info.st_mode && (geteuid() == 0 || info.st_uid == geteuid()))
			review_paths_add(&out->closed, folder);
		return;
	}
	for (struct dirent *entry; (entry = bh_next_entry(dir));) {
		unsigned char type = type_of(dir, entry);

		note_entry(folder, entry->d_name, type, out);
		if (type == DT_DIR)
			add_entry(bh_skip_prefix(entry->d_name, HELD_PREFIX) ? &out->stores : queue,
				  folder, entry->d_name);
	}
}

void review_find_landmarks(const struct review_paths *roots, struct review_landmarks *out)
{
	bh_auto(review_paths_free) struct review_paths queue = { 0 };

	for (size_t i = 0; i < roots->count; i++)
		if (review_paths_around(roots, roots->items[i]) == roots->items[i] &&
		    S_ISDIR(review_stat(roots->items[i]).st_mode))
			review_paths_add(&queue, roots->items[i]);
	while (queue.count > 0) {
		bh_auto(bh_freep) char *folder = queue.items[--queue.count];

		look_in(folder, &queue, out);
	}
	review_paths_sort(&out->stores);
	review_paths_sort(&out->work_trees);
	review_paths_sort(&out->git_dirs);
	review_paths_sort(&out->symlinks);
	review_paths_sort(&out->envrcs);
	review_paths_sort(&out->closed);
}

void review_landmarks_free(struct review_landmarks *landmarks)
{
	review_paths_free(&landmarks->stores);
	review_paths_free(&landmarks->work_trees);
	review_paths_free(&landmarks->git_dirs);
	review_paths_free(&landmarks->symlinks);
	review_paths_free(&landmarks->envrcs);
	review_paths_free(&landmarks->closed);
}

bool review_has_git_marks(const char *folder)
{
	const char *const *mark = policy_git_marks;

	while (*mark && review_mode(folder, *mark))
		mark++;
	return !*mark;
}

static const char *const *const pattern_lists[] = { policy_default_patterns, policy_held_patterns };

static bool is_for_git(const char *pattern)
{
	return bh_skip_prefix(pattern, ".git/") || bh_skip_prefix(pattern, "rebase-") ||
	       bh_streq(pattern, ".gitmodules");
}

bool review_is_protected(const struct review_paths *roots, const char *path, bool git)
{
	const char *root = review_paths_around(roots, path);
	bh_auto(bh_freep) char *folded = root ? policy_fold(path + strlen(root)) : NULL;
	bh_auto(bh_freep) char *project =
		root ? bh_format("%.*s", (int)policy_project_length(folded), folded) : NULL;

	for (size_t i = 0; folded && i < bh_countof(pattern_lists); i++)
		for (const char *const *pattern = pattern_lists[i]; *pattern; pattern++)
			if ((git || !is_for_git(*pattern)) &&
			    policy_pattern_match(*pattern, policy_spares_dependencies(*pattern)
								   ? project
								   : folded) ==
				    POLICY_MATCH_PROTECTED)
				return true;
	return false;
}

void review_complete_patterns(const char *path, void (*found)(const char *rest, void *context),
			      void *context)
{
	for (size_t i = 0; i < bh_countof(pattern_lists); i++) {
		for (const char *const *pattern = pattern_lists[i]; *pattern; pattern++) {
			for (const char *slash = *pattern; (slash = strchr(slash, '/')); slash++) {
				bh_auto(bh_freep) char *start =
					bh_format("/%.*s", (int)(slash - *pattern), *pattern);

				if (review_ends_with(path, start) && !strchr(slash, '*'))
					found(slash + 1, context);
			}
		}
	}
}
