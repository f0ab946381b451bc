/* Decides which paths go back. One that stays can make others stay, so that no file is lost. */
#include "undo/plan.h"
#include "undo/restore.h"

bool undo_can_reuse(const struct undo_plan *plan, const struct journal_file *file)
{
	const struct undo_whereabouts *where = &plan->files[file->number];
	const struct undo_step *holder = where->holder;

	if (file->state.flags & JOURNAL_WRITTEN && !(file->state.flags & JOURNAL_SAVED))
		return false;
	if (file->state.flags & JOURNAL_APPENDED && holder && holder->conflict)
		return false;
	return where->parked || (holder && (holder->changed ? !holder->skipped : holder->as_left));
}

static enum undo_obstacle check_source(const struct undo_plan *plan, const struct undo_step *step)
{
	if (!step->before || undo_can_rebuild(step->before) || undo_can_reuse(plan, step->before))
		return UNDO_NO_OBSTACLE;
	if (step->before->state.flags & JOURNAL_APPENDED)
		return UNDO_APPENDED;
	return step->before->state.flags & JOURNAL_OVER_CAP ? UNDO_OVER_CAP : UNDO_NO_COPY;
}

static bool will_have_folder(const struct undo_step *step)
{
	return step->parent && undo_is_active(step->parent) ? undo_is_dir(step->parent->before)
							    : step->has_folder;
}

/* An editor may have put a later version in its place, which then is all that is left of it. */
static bool holds_only_copy(const struct undo_plan *plan, const struct undo_step *step)
{
	const struct journal_file *file = step->found ?: step->after;
	const struct undo_whereabouts *where = file ? &plan->files[file->number] : NULL;

	return file && step->now.mode && !undo_can_rebuild(file) && where->home &&
	       where->home->skipped && (!where->holder || where->holder == step);
}

static enum undo_obstacle find_obstacle(const struct undo_plan *plan, const struct undo_step *step)
{
	if (step->before && !will_have_folder(step))
		return UNDO_NO_FOLDER;
	if (holds_only_copy(plan, step))
		return UNDO_ONLY_COPY;
	return check_source(plan, step);
}

/* Returns whether that has changed the plan. */
static bool block(struct undo_step *step, enum undo_obstacle obstacle)
{
	if (!obstacle || !undo_is_active(step))
		return false;
	step->obstacle = obstacle;
	step->skipped = true;
	return true;
}

static bool spread_obstacles(struct undo_plan *plan)
{
	bool spread = false;

	undo_each_step(step, plan)
		spread |= undo_is_active(step) && block(step, find_obstacle(plan, step));
	undo_each_step_backwards(step, plan)
		if (step->now.mode && !undo_is_active(step) && step->parent &&
		    !undo_is_dir(step->parent->before))
			spread |= block(step->parent, UNDO_NOT_EMPTY);
	return spread;
}

static bool is_damaged(const struct undo_plan *plan, const struct journal_file *file)
{
	return file && file->state.flags & JOURNAL_SAVED &&
	       !undo_contents_are_sound(plan->run->journal, file);
}

void undo_decide(struct undo_plan *plan, bool force)
{
	undo_each_step(step, plan) {
		if (!step->changed || step->obstacle)
			continue;
		if (is_damaged(plan, step->before))
			step->obstacle = UNDO_DAMAGED;
		else if (step->before && step->before->state.flags & JOURNAL_OVER_CAP)
			step->obstacle = check_source(plan, step);
	}
	undo_spare_repositories(plan, force);
	undo_each_step(step, plan)
		step->skipped =
			step->changed && (step->obstacle || step->conflict == UNDO_ADDED_TO ||
					  (step->conflict && !force));
	while (spread_obstacles(plan))
		continue;
}
