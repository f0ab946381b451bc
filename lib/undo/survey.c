/* Compares what a run left with what is there now. It changes nothing. */
#include <fcntl.h>

#include "base/alloc.h"
#include "base/file.h"
#include "undo/plan.h"
#include "undo/restore.h"

void undo_plan_free(struct undo_plan *plan)
{
	if (!plan->run)
		return;
	undo_each_step(step, plan)
		free(step->failure);
	for (uint32_t number = 1; number <= journal_file_count(plan->run->journal); number++)
		free(plan->files[number].parked);
	free(plan->steps);
	free(plan->files);
	*plan = (struct undo_plan){ 0 };
}

static int compare_to_step(const void *path, const void *step)
{
	return strcmp(path, ((const struct undo_step *)step)->path->text);
}

static int compare_steps(const void *a, const void *b)
{
	return compare_to_step(((const struct undo_step *)a)->path->text, b);
}

struct undo_step *undo_find_step(const struct undo_plan *plan, const char *path)
{
	return bsearch(path, plan->steps, plan->count, sizeof(*plan->steps), compare_to_step);
}

static bool is_as_left(const struct journal_file *file, const struct journal_stamp *now)
{
	const struct journal_stamp *left = file ? &file->state.after : NULL;

	if (!left || S_ISDIR(left->mode))
		return now->mode == (left ? left->mode : 0);
	return journal_same_file(left, now) && journal_stamps_alike(left, now) &&
	       left->ctime_ns == now->ctime_ns;
}

static struct journal_file *identify(const struct journal *journal, const struct undo_step *step)
{
	if (!step->now.mode || S_ISDIR(step->now.mode))
		return NULL;
	if (step->after && journal_same_file(&step->after->state.after, &step->now))
		return step->after;
	return journal_find_file(journal, &step->now);
}

static uint64_t flags_left(const struct undo_step *step)
{
	return step->path->state.flags |
	       (step->after && !undo_is_dir(step->after) ? step->after->state.flags : 0);
}

static bool is_changed(const struct undo_step *step)
{
	return step->before != step->after ||
	       (step->before && step->before->state.flags &
					(JOURNAL_WRITTEN | JOURNAL_APPENDED | JOURNAL_ALTERED)) ||
	       (flags_left(step) & JOURNAL_BUSY && !step->as_left);
}

/* A root is a mount point to the guest, so it can neither go nor come. */
static bool is_within_reach(const Undo__Run *record, const struct undo_step *step)
{
	const char *root = undo_root_of(record, step->path->text);

	return root && (!bh_streq(root, step->path->text) ||
			(undo_is_dir(step->before) && step->before == step->after));
}

static void look_at(const struct undo_run *run, struct undo_step *step)
{
	int result = -ENOENT;

	if (is_within_reach(run->record, step))
		result = undo_stamp(step->path->text, &step->now);
	else
		step->obstacle = UNDO_OUTSIDE;
	if (result < 0 && result != -ENOENT && result != -ENOTDIR && result != -ELOOP)
		step->obstacle = UNDO_UNREADABLE;
	step->has_folder = result == 0;
	step->found = identify(run->journal, step);
	step->as_left = is_as_left(step->after, &step->now);
	step->changed = is_changed(step);
}

static bool holds_other_files(const struct undo_plan *plan, const struct undo_step *step)
{
	bh_auto(bh_closep) int fd = undo_open_file(step->path->text, &step->now, O_PATH);
	bh_auto(bh_close_dirp) DIR *dir = fd < 0 ? NULL : bh_open_dir(fd, ".");

	for (struct dirent *found; dir && (found = bh_next_entry(dir));) {
		bh_auto(bh_freep) char *path = bh_format("%s/%s", step->path->text, found->d_name);
		const struct undo_step *child = undo_find_step(plan, path);

		if (!child || !child->changed)
			return true;
	}
	return false;
}

/* Tells whether a change that was cut off accounts for all that is there, so that none is lost. */
static bool is_half_way(const struct journal *journal, const struct undo_step *step)
{
	if ((flags_left(step) & (JOURNAL_BUSY | JOURNAL_MIXED)) != JOURNAL_BUSY)
		return false;
	if (!step->found)
		return !step->now.mode || (S_ISDIR(step->now.mode) && undo_is_dir(step->before));
	return !(step->found->state.flags & JOURNAL_MIXED) &&
	       (journal_stamps_alike(&step->found->state.after, &step->now) ||
		undo_is_partly_restored(journal, step->found, step->path->text, &step->now));
}

static enum undo_conflict find_conflict(const struct undo_plan *plan, const struct undo_step *step)
{
	if (S_ISDIR(step->now.mode) && !undo_is_dir(step->before) && holds_other_files(plan, step))
		return UNDO_ADDED_TO;
	if ((step->as_left && !(flags_left(step) & JOURNAL_MIXED)) ||
	    is_half_way(plan->run->journal, step) ||
	    undo_is_as_before(plan->run->journal, step->before, step->path->text, &step->now))
		return UNDO_NO_CONFLICT;
	if (step->as_left)
		return UNDO_CHANGED_DURING;
	return flags_left(step) & JOURNAL_BUSY ? UNDO_CUT_OFF : UNDO_CHANGED_SINCE;
}

/* The best holder of a file is one of its homes, and the next best one that nobody has touched. */
static int rank_holder(const struct undo_step *step)
{
	return step ? 1 + step->as_left + 2 * (step->found == step->before) : 0;
}

static void note_whereabouts(struct undo_plan *plan, struct undo_step *step)
{
	const struct journal_file *arrived = step->found ?: step->after;

	if (arrived && arrived != step->before)
		plan->files[arrived->number].destination = step;
	if (step->before && !plan->files[step->before->number].home)
		plan->files[step->before->number].home = step;
	if (step->found && rank_holder(step) > rank_holder(plan->files[step->found->number].holder))
		plan->files[step->found->number].holder = step;
}

char *undo_parking_path(const struct undo_plan *plan, const struct journal_file *file,
			const char *dir, size_t dir_length)
{
	return bh_format("%.*s/.bulkhead-undo-%u-%u", (int)dir_length, dir,
			 plan->run->record->number, file->number);
}

/* Looks for a file that an interrupted undo has left in a folder above its home. */
static char *find_parked(const struct undo_plan *plan, const struct undo_step *home)
{
	const char *path = home->path->text, *root = undo_root_of(plan->run->record, path);

	for (const char *end = path + strlen(root); end && *end; end = strchr(end + 1, '/')) {
		bh_auto(bh_freep) char *parked =
			undo_parking_path(plan, home->before, path, (size_t)(end - path));
		struct journal_stamp found;

		if (undo_stamp(parked, &found) == 0 &&
		    journal_same_file(&found, &home->before->state.after))
			return bh_take(&parked);
	}
	return NULL;
}

static void relate(struct undo_plan *plan, struct undo_step *step)
{
	const char *path = step->path->text;
	bh_auto(bh_freep) char *dir = bh_format("%.*s", (int)(strrchr(path, '/') - path), path);
	struct undo_whereabouts *file = &plan->files[step->before ? step->before->number : 0];

	step->parent = undo_find_step(plan, dir);
	if (!step->changed || step->obstacle)
		return;
	step->conflict = find_conflict(plan, step);
	if (step->before && !undo_is_dir(step->before) && step->before->state.after.nlink > 0 &&
	    !file->holder && !file->parked)
		file->parked = find_parked(plan, step);
}

void undo_survey(struct undo_run *run, struct undo_plan *out)
{
	const struct journal *journal = run->journal;

	*out = (struct undo_plan){
		.run = run,
		.steps = bh_alloc(HASH_COUNT(journal->paths) + 1, sizeof(*out->steps)),
		.files = bh_alloc(journal_file_count(journal) + 1, sizeof(*out->files)),
	};
	for (struct journal_path *path = journal->paths; path; path = path->hh.next)
		out->steps[out->count++] = (struct undo_step){
			.path = path,
			.before = journal_file(journal, path->state.before),
			.after = journal_file(journal, path->state.after),
		};
	qsort(out->steps, out->count, sizeof(*out->steps), compare_steps);
	undo_each_step(step, out) {
		look_at(run, step);
		note_whereabouts(out, step);
	}
	undo_each_step(step, out)
		relate(out, step);
}
