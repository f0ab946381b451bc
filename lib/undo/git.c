/*
 * Two things about a git folder do not show in its files one by one. A later commit or branch may
 * need the objects that the run added. And `git status` rewrites the index, which is no change of
 * the user's.
 */
#include <fcntl.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/path.h"
#include "undo/plan.h"

#define DEPTH_MAX 64

static bool is_index(const char *path)
{
	return bh_streq(strrchr(path, '/'), "/index");
}

static bool is_later_file(const struct undo_plan *plan, const char *path, const struct stat *file)
{
	const struct undo_step *step = undo_find_step(plan, path);
	const int64_t started_ns = plan->run->record->started_ns;

	if (is_index(path))
		return false;
	if (step && step->changed)
		return step->conflict;
	return file->st_mtim.tv_sec != started_ns / BH_NS_PER_S
		       ? file->st_mtim.tv_sec > started_ns / BH_NS_PER_S
		       : file->st_mtim.tv_nsec > started_ns % BH_NS_PER_S;
}

/* Tells whether anybody but the run has written in a folder since it began, or might have. */
static bool has_later_files(const struct undo_plan *plan, int parent_fd, const char *path,
			    unsigned depth)
{
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(parent_fd, strrchr(path, '/') + 1);
	struct stat file;

	if (!dir || depth > DEPTH_MAX)
		return true;
	for (struct dirent *found; (found = bh_next_entry(dir));) {
		bh_auto(bh_freep) char *child = bh_format("%s/%s", path, found->d_name);

		if (fstatat(dirfd(dir), found->d_name, &file, AT_SYMLINK_NOFOLLOW) < 0 ||
		    (S_ISDIR(file.st_mode) ? has_later_files(plan, dirfd(dir), child, depth + 1)
					   : is_later_file(plan, child, &file)))
			return true;
	}
	return false;
}

static bool is_used_since(const struct undo_plan *plan, const char *git_dir)
{
	bh_auto(undo_place_close) struct undo_place place = undo_place_open(git_dir);

	return place.dir_fd < 0 || has_later_files(plan, place.dir_fd, git_dir, 0);
}

/* The steps beneath a folder lie together. Returns the first that does not. */
static struct undo_step *end_of(const struct undo_plan *plan, struct undo_step *step,
				const char *dir)
{
	while (step < plan->steps + plan->count && bh_path_within(step->path->text, dir))
		step++;
	return step;
}

/* If a pack is lost, the one that the run made from it has the only copy of the history. */
static bool loses_files(const struct undo_step *step, const struct undo_step *end)
{
	while (step < end && !(step->changed && step->obstacle))
		step++;
	return step < end;
}

static bool will_remain(const struct undo_plan *plan, const char *git_dir, bool force)
{
	bh_auto(bh_freep) char *head = bh_format("%s/HEAD", git_dir);
	const struct undo_step *step = undo_find_step(plan, head);

	return !force || !step || step->before;
}

static void keep_objects(struct undo_plan *plan, const char *git_dir, struct undo_step *step,
			 const struct undo_step *end)
{
	bh_auto(bh_freep) char *objects = bh_format("%s/objects", git_dir);

	for (; step < end; step++) {
		if (step->changed && !step->before && bh_path_within(step->path->text, objects)) {
			step->changed = false;
			step->exempt = plan->keeps_objects = true;
		}
	}
}

static void reset_index(struct undo_plan *plan, struct undo_step *step, const struct undo_step *end)
{
	for (; step < end; step++) {
		if (is_index(step->path->text) && S_ISREG(step->now.mode) && step->conflict) {
			step->conflict = UNDO_NO_CONFLICT;
			plan->resets_index = true;
		}
	}
}

static bool is_git_dir(const struct undo_plan *plan, const char *dir)
{
	bh_auto(bh_freep) char *head = bh_format("%s/HEAD", dir);
	bh_auto(bh_freep) char *objects = bh_format("%s/objects", dir);
	struct journal_stamp found;

	return undo_root_of(plan->run->record, dir) && undo_stamp(head, &found) == 0 &&
	       found.mode && undo_stamp(objects, &found) == 0 && S_ISDIR(found.mode);
}

/* Deals with a git folder, whose first step is given. */
static void spare(struct undo_plan *plan, const char *git_dir, struct undo_step *first, bool force)
{
	const struct undo_step *end = end_of(plan, first, git_dir);
	bool used = is_used_since(plan, git_dir);

	if (!used)
		reset_index(plan, first, end);
	if ((used || loses_files(first, end)) && will_remain(plan, git_dir, force))
		keep_objects(plan, git_dir, first, end);
}

void undo_spare_repositories(struct undo_plan *plan, bool force)
{
	const char *previous = "";

	/* Each folder above a step is looked at once, with the first step beneath it. */
	undo_each_step(step, plan) {
		const char *path = step->path->text;

		for (const char *end = path; (end = strchr(end + 1, '/'));) {
			const size_t length = (size_t)(end - path);
			bh_auto(bh_freep) char *dir = NULL;

			if (strncmp(path, previous, length + 1) == 0)
				continue;
			dir = bh_format("%.*s", (int)length, path);
			if (is_git_dir(plan, dir))
				spare(plan, dir, step, force);
		}
		previous = path;
	}
}
