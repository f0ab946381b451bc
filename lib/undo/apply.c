/*
 * Puts the paths back. A file that the run moved is first parked under a name of its own, since two
 * files may have traded places. Then what the run made goes, and what was there before returns.
 */
#include <fcntl.h>
#include <stdio.h>

#include "base/alloc.h"
#include "undo/plan.h"
#include "undo/restore.h"

#define UNDONE_FLAGS \
	(JOURNAL_BUSY | JOURNAL_MIXED | JOURNAL_WRITTEN | JOURNAL_APPENDED | JOURNAL_ALTERED)

typedef int undo_action(struct undo_plan *plan, struct undo_step *step, struct bh_err *err);

static void attempt(undo_action *action, struct undo_plan *plan, struct undo_step *step)
{
	struct bh_err err;

	if (!undo_is_active(step) || action(plan, step, &err) == 0)
		return;
	step->failure = bh_strdup(err.text);
	step->skipped = true;
}

static void note_path(struct undo_plan *plan, struct undo_step *step, struct journal_file *file)
{
	step->path->state.after = file ? file->number : 0;
	step->path->state.flags = file == step->before ? 0 : JOURNAL_BUSY;
	journal_update_path(plan->run->journal, step->path);
}

/* If we are killed, the next undo must not take what we have left for the user's changes. */
static void note_begun(struct undo_plan *plan, struct undo_step *step)
{
	step->path->state.flags |= JOURNAL_BUSY;
	journal_update_path(plan->run->journal, step->path);
}

static void note_vacated(struct undo_plan *plan, struct undo_step *step)
{
	step->vacated = true;
	note_path(plan, step, NULL);
}

static bool is_as_surveyed(const struct undo_plan *plan, const struct undo_step *step,
			   const struct journal_stamp *now)
{
	if (step->vacated || !step->now.mode)
		return !now->mode;
	/* We may have changed the file ourselves, through another of its names. */
	return journal_same_file(now, &step->now) &&
	       (S_ISDIR(now->mode) || journal_stamps_alike(now, &step->now) ||
		(step->found && plan->files[step->found->number].restored));
}

static int check_as_surveyed(const struct undo_plan *plan, const struct undo_step *step,
			     struct bh_err *err)
{
	struct journal_stamp now;
	int result = undo_stamp(step->path->text, &now);

	if (result < 0)
		return bh_fail(err, -result, "open its folder");
	if (!is_as_surveyed(plan, step, &now))
		return bh_refuse(err, ESTALE, "it has changed just now");
	return 0;
}

/* Renames or links. Returns 0 or -errno. */
static int transfer(const char *from, const char *to, bool link)
{
	bh_auto(undo_place_close) struct undo_place old = undo_place_open(from);
	bh_auto(undo_place_close) struct undo_place new = undo_place_open(to);

	if (old.dir_fd < 0 || new.dir_fd < 0)
		return bh_min(old.dir_fd, new.dir_fd);
	if (link ? linkat(old.dir_fd, old.name, new.dir_fd, new.name, 0)
		 : renameat(old.dir_fd, old.name, new.dir_fd, new.name))
		return -errno;
	return 0;
}

/* Parks it in the topmost folder of its mount, which no step removes. */
static int park(struct undo_plan *plan, struct undo_step *step, struct bh_err *err)
{
	struct undo_whereabouts *where = &plan->files[step->found ? step->found->number : 0];
	const char *path = step->path->text, *end = path;
	int result = -EXDEV;

	if (where->holder != step || !where->wanted || step->found == step->before)
		return 0;
	if (check_as_surveyed(plan, step, err) < 0)
		return bh_err_result(err);
	end += strlen(undo_root_of(plan->run->record, path));
	for (; end && result == -EXDEV; end = strchr(end + 1, '/')) {
		free(where->parked);
		where->parked = undo_parking_path(plan, step->found, path, (size_t)(end - path));
		result = transfer(path, where->parked, false);
	}
	if (result < 0) {
		free(bh_take(&where->parked));
		return bh_fail(err, -result, "move it");
	}
	note_vacated(plan, step);
	return 0;
}

/* Removes what is there, unless a rename can replace it or it is a folder that stays. */
static int clear(struct undo_plan *plan, struct undo_step *step, struct bh_err *err)
{
	bh_auto(undo_place_close) struct undo_place place = { -1 };
	const bool is_dir = S_ISDIR(step->now.mode);

	if (step->vacated ||
	    (step->before && (!step->now.mode || is_dir == undo_is_dir(step->before))))
		return 0;
	if (step->now.mode) {
		if (check_as_surveyed(plan, step, err) < 0)
			return bh_err_result(err);
		place = undo_place_open(step->path->text);
		if (unlinkat(place.dir_fd, place.name, is_dir ? AT_REMOVEDIR : 0) < 0)
			return bh_fail(err, errno, "remove it");
	}
	note_vacated(plan, step);
	return 0;
}

/* This is done again later. Doing it early means that a kill leaves no file of root's. */
static void adopt(const struct journal_file *file, const char *path)
{
	struct journal_stamp now;
	struct bh_err ignored;

	if (undo_stamp(path, &now) == 0)
		undo_restore_attributes(file, path, &now, &ignored);
}

static int make_folder(struct undo_step *step, struct bh_err *err)
{
	bh_auto(undo_place_close) struct undo_place place = undo_place_open(step->path->text);

	if (place.dir_fd < 0 || mkdirat(place.dir_fd, place.name, S_IRWXU) < 0)
		return bh_fail(err, place.dir_fd < 0 ? -place.dir_fd : errno, "make it");
	adopt(step->before, step->path->text);
	return 0;
}

/* Links to the file at source, or with NULL makes it anew, and then renames that into place. */
static int put_in_place(struct undo_plan *plan, struct undo_step *step, const char *source,
			struct bh_err *err)
{
	const char *path = step->path->text;
	bh_auto(bh_freep) char *draft =
		undo_parking_path(plan, step->before, path, (size_t)(strrchr(path, '/') - path));
	bh_auto(undo_place_close) struct undo_place place = undo_place_open(draft);
	int result;

	unlinkat(place.dir_fd, place.name, 0);
	result = source ? 0 : undo_rebuild(plan->run->journal, step->before, &place, err);
	if (result == 0 && !source)
		adopt(step->before, draft);
	if (result == 0 && (result = (source ? transfer(source, draft, true) : 0)
					     ?: transfer(draft, path, false)) < 0)
		result = bh_fail(err, -result, "put it in place");
	if (result < 0)
		unlinkat(place.dir_fd, place.name, 0);
	return result;
}

static int unpark(struct undo_whereabouts *where, const char *path, struct bh_err *err)
{
	int result = transfer(where->parked, path, false);

	if (result < 0)
		return bh_fail(err, -result, "move it from %s", where->parked);
	free(bh_take(&where->parked));
	return 0;
}

/* Returns whether the path now has the very file, and not a copy. */
static int bring_back(struct undo_plan *plan, struct undo_step *step, struct bh_err *err)
{
	struct undo_whereabouts *where = &plan->files[step->before->number];
	const char *source = where->restored;

	if (check_as_surveyed(plan, step, err) < 0)
		return bh_err_result(err);
	if (step->found == step->before && !step->vacated)
		return true;
	if (where->parked)
		return unpark(where, step->path->text, err) ?: true;
	if (!source && undo_can_reuse(plan, step->before))
		source = where->holder->path->text;
	if (!source && !undo_can_rebuild(step->before))
		return bh_refuse(err, ENOENT, "it could not be moved back");
	return put_in_place(plan, step, source, err) ?: source != NULL;
}

/* A file that was only moved, and edited afterwards, has no other contents than the user's. */
static int repair(struct undo_plan *plan, struct undo_step *step, bool reused, struct bh_err *err)
{
	const struct undo_step *holder = plan->files[step->before->number].holder;
	const struct journal_file *file = step->before;
	const bool edited = reused && holder && holder->conflict;
	const bool saved = file->state.flags & (JOURNAL_SAVED | JOURNAL_APPENDED) &&
			   S_ISREG(file->state.before.mode);
	const char *path = step->path->text;
	struct journal_stamp now;
	int result = undo_stamp(path, &now);

	if (result < 0 || (now.mode ^ file->state.before.mode) & S_IFMT)
		return bh_fail(err, result < 0 ? -result : ESTALE, "examine it");
	if (reused && saved &&
	    (edited || file->state.flags & JOURNAL_WRITTEN ||
	     now.size != file->state.before.size) &&
	    undo_restore_contents(plan->run->journal, file, path, &now, err) < 0)
		return bh_err_result(err);
	if (saved || !edited)
		undo_restore_time(file, path);
	return undo_restore_attributes(file, path, &now, err);
}

static void restamp(struct undo_plan *plan, const struct undo_step *step)
{
	struct journal_stamp now;

	if (undo_stamp(step->path->text, &now) < 0 ||
	    (now.mode ^ step->before->state.before.mode) & S_IFMT)
		return;
	step->before->state.after = now;
	journal_update_file(plan->run->journal, step->before);
}

static int restore(struct undo_plan *plan, struct undo_step *step, struct bh_err *err)
{
	struct undo_whereabouts *where = &plan->files[step->before ? step->before->number : 0];
	int result;

	if (!step->before)
		return 0;
	if (undo_is_dir(step->before))
		return S_ISDIR(step->now.mode) ? 0 : make_folder(step, err);
	result = bring_back(plan, step, err);
	if (result < 0)
		return result;
	result = where->restored ? 0 : repair(plan, step, result, err);
	if (result == 0) {
		where->restored = step->path->text;
		step->before->state.flags &= ~(uint64_t)UNDONE_FLAGS;
	} else {
		step->before->state.flags |= JOURNAL_ALTERED; /* so the next undo tries again */
	}
	restamp(plan, step);
	note_path(plan, step, step->before);
	return result;
}

static int restore_folder(struct undo_plan *plan, struct undo_step *step, struct bh_err *err)
{
	struct journal_stamp now;

	if (!undo_is_dir(step->before))
		return 0;
	if (undo_stamp(step->path->text, &now) < 0 || !S_ISDIR(now.mode))
		return bh_refuse(err, ESTALE, "it has changed just now");
	if (undo_restore_attributes(step->before, step->path->text, &now, err) < 0)
		return bh_err_result(err);
	step->before->state.flags &= ~(uint64_t)UNDONE_FLAGS;
	note_path(plan, step, step->before);
	return 0;
}

/* A folder keeps a later time if others have changed it too. */
static bool has_only_our_changes(const struct undo_step *step)
{
	return undo_is_active(step) ||
	       (!step->changed && !(step->before->state.flags & JOURNAL_MIXED) &&
		journal_stamps_alike(&step->before->state.after, &step->now));
}

/* Tells whether a path has its former file, as far as the journal knows. */
static bool is_back(const struct undo_step *step)
{
	return step->before && (step->changed ? !step->skipped : step->as_left);
}

static void finish(struct undo_plan *plan, struct undo_step *step)
{
	attempt(restore_folder, plan, step);
	if (step->exempt)
		note_path(plan, step, NULL);
	if (!is_back(step))
		return;
	if (undo_is_dir(step->before) && has_only_our_changes(step))
		undo_restore_time(step->before, step->path->text);
	restamp(plan, step);
}

void undo_apply(struct undo_plan *plan)
{
	undo_each_step(step, plan)
		if (undo_is_active(step) && step->before && step->before != step->found)
			plan->files[step->before->number].wanted =
				undo_can_reuse(plan, step->before);
	undo_each_step(step, plan)
		if (undo_is_active(step))
			note_begun(plan, step);
	undo_each_step(step, plan)
		attempt(park, plan, step);
	undo_each_step_backwards(step, plan)
		attempt(clear, plan, step);
	undo_each_step(step, plan)
		attempt(restore, plan, step);
	undo_each_step_backwards(step, plan)
		finish(plan, step);
}

void undo_carry_over(const struct undo_plan *plan, struct journal *earlier)
{
	undo_each_step(step, plan) {
		const struct journal_file_state *state =
			is_back(step) ? &step->before->state : NULL;
		struct journal_file *file =
			state ? journal_find_file(earlier, &state->before) : NULL;

		if (file && file->state.after.ctime_ns == state->before.ctime_ns) {
			file->state.after = state->after;
			journal_update_file(earlier, file);
		}
	}
}
