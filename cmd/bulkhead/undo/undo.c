/* bulkhead undo: puts back what a run of `bulkhead do` changed. */
#include <fcntl.h>
#include <signal.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "commands.h"
#include "diff/diff.h"
#include "undo/choice.h"
#include "undo/show.h"

struct undo_args {
	struct choice_args choice;
	bool force, keep, dry_run;
};

struct tally {
	size_t done;	  /* paths that go back */
	size_t conflicts; /* that others have changed */
	size_t lost;	  /* that cannot go back */
	size_t left;	  /* that stay, for any reason */
};

/* A folder that stays for the sake of a file in it needs no line of its own. */
static bool is_lost(const struct undo_step *step)
{
	return step->failure ||
	       (step->obstacle && (step->obstacle != UNDO_NOT_EMPTY || step->before));
}

static struct tally count(const struct undo_plan *plan)
{
	struct tally tally = { 0 };

	undo_each_step(step, plan) {
		if (!step->changed)
			continue;
		tally.done += !step->skipped;
		tally.left += step->skipped;
		tally.conflicts += step->conflict != UNDO_NO_CONFLICT;
		tally.lost += is_lost(step);
	}
	return tally;
}

/* Prints a line for each path that is out of the ordinary. With outcomes, it says what was done. */
static void report_steps(const struct undo_plan *plan, bool outcomes)
{
	undo_each_step(step, plan) {
		bh_auto(bh_freep) char *label = NULL, *failure = NULL;

		if (!step->changed || (!step->conflict && !is_lost(step)))
			continue;
		label = undo_label(plan->run, step->path->text);
		failure = diff_quote(step->failure ?: "");
		if (step->failure)
			fprintf(stderr, "bulkhead: cannot put back %s: %s\n", label, failure);
		else if (is_lost(step))
			fprintf(stderr, "bulkhead: cannot put back %s: it %s\n", label,
				undo_describe_obstacle(step->obstacle));
		else if (outcomes)
			fprintf(stderr, "bulkhead: %s %s, which %s\n",
				step->skipped ? "kept" : "overwrote", label,
				undo_describe_conflict(step));
		else
			fprintf(stderr, "bulkhead: %s %s\n", label, undo_describe_conflict(step));
	}
}

static int refuse(const struct tally *tally, bool has_gaps, struct bh_err *err)
{
	return bh_refuse(
		err, EBUSY, "nothing was undone: use --keep to undo the rest%s%s",
		tally->conflicts ? " and keep those changes, or --force to overwrite them" : "",
		tally->lost || has_gaps
			? "; that removes the files that the run made, even if they hold what is missing"
			: "");
}

static void print_intentions(const struct undo_plan *plan)
{
	undo_each_step(step, plan) {
		if (undo_is_active(step) && (step->before || step->now.mode)) {
			bh_auto(bh_freep) char *label = undo_label(plan->run, step->path->text);

			printf("would %s %s\n", step->before ? "restore" : "remove", label);
		}
	}
	fflush(stdout);
	report_steps(plan, false);
}

static void report_git(const struct undo_plan *plan)
{
	if (plan->resets_index)
		fputs("bulkhead: git's index was rewritten after the run, and is put back too\n",
		      stderr);
	if (plan->keeps_objects)
		fputs("bulkhead: the git objects that the run added stay, since the repository may need them\n",
		      stderr);
}

static void tell_earlier_runs(const struct choice *choice, const struct undo_plan *plan)
{
	const struct undo_run *end = choice->runs.items + choice->runs.count;
	struct bh_err ignored; /* undoing that run will then find conflicts */

	for (struct undo_run *run = choice->run + 1; run < end; run++) {
		if (!undo_run_is_spent(run) && undo_run_open(run, true, &ignored) == 0)
			undo_carry_over(plan, run->journal);
		undo_run_close(run);
	}
}

/* Ctrl-C waits, so that the workspace is not left half way. */
static void apply_whole(const struct choice *choice, struct undo_plan *plan)
{
	sigset_t all, old;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &old);
	undo_apply(plan);
	tell_earlier_runs(choice, plan);
	report_steps(plan, true);
	sigprocmask(SIG_SETMASK, &old, NULL);
}

/* A run that counts as undone may lose its copies, so the files must be on disk first. */
static int sync_roots(const Undo__Run *record, struct bh_err *err)
{
	for (size_t i = 0; i < record->n_roots; i++) {
		bh_auto(bh_closep) int fd =
			open(record->roots[i], O_RDONLY | O_DIRECTORY | O_CLOEXEC);

		if (fd >= 0 && syncfs(fd) < 0)
			return bh_fail(err, errno, "sync %s", record->roots[i]);
	}
	return 0;
}

static int apply(const struct choice *choice, struct undo_plan *plan, struct bh_err *err)
{
	bh_auto(bh_freep) char *name = choice_name(choice->run);
	Undo__Run *record = choice->run->record;
	struct tally tally;

	apply_whole(choice, plan);
	if (sync_roots(record, err) < 0)
		return bh_err_result(err);
	report_git(plan);
	tally = count(plan);
	printf("Undid %s%s: put back %zu path%s.\n",
	       tally.left || choice->run->journal->incomplete ? "part of " : "", name, tally.done,
	       tally.done == 1 ? "" : "s");
	record->has_undone = record->undone = tally.left == 0;
	return undo_run_save(choice->run, err) ?: tally.lost || choice->run->journal->incomplete;
}

static int undo(const struct choice *choice, const struct undo_args *args, struct bh_err *err)
{
	bh_auto(undo_plan_free) struct undo_plan plan = { 0 };
	const bool has_gaps = choice_report_gaps(choice);
	struct tally tally;

	undo_survey(choice->run, &plan);
	undo_decide(&plan, !args->keep);
	tally = count(&plan);
	if (tally.done + tally.left == 0 && !has_gaps) {
		choice_report_nothing(choice, "undo");
		return 0;
	}
	if (!args->force && !args->keep && (tally.conflicts || tally.lost || has_gaps)) {
		report_steps(&plan, false);
		return refuse(&tally, has_gaps, err);
	}
	if (!args->dry_run)
		return apply(choice, &plan, err);
	print_intentions(&plan);
	report_git(&plan);
	return tally.lost || has_gaps;
}

static int check_at_rest(const struct choice *choice, struct bh_err *err)
{
	const struct undo_run *live = undo_runs_find_live(&choice->all, choice->run);
	bh_auto(bh_freep) char *name = live ? choice_name(live) : NULL;
	bh_auto(bh_freep) char *place = live ? diff_quote(undo_workspace(live)) : NULL;

	if (!live)
		return 0;
	return bh_refuse(err, EBUSY, "%s is still going on in %s: end it first", name, place);
}

static int undo_run(const struct cli_call *call, struct bh_err *err)
{
	const struct undo_args *args = call->args;
	bh_auto(choice_free) struct choice choice = { 0 };

	if (args->force && args->keep)
		return bh_refuse(err, EINVAL, "--force and --keep exclude each other");
	if (choice_make(call->globals, &args->choice, &choice, err) < 0 ||
	    choice_check_recorded(&choice, err) < 0 || check_at_rest(&choice, err) < 0 ||
	    undo_run_open(choice.run, !args->dry_run, err) < 0)
		return bh_err_result(err);
	return undo(&choice, args, err);
}

static const struct cli_option undo_options[] = {
	CLI_FLAG("keep", 'k', struct undo_args, keep,
		 "keep the files that were changed afterwards, and undo what else it can"),
	CLI_FLAG("force", 'f', struct undo_args, force,
		 "overwrite the files that were changed afterwards, and undo what else it can"),
	CLI_FLAG("dry-run", 'n', struct undo_args, dry_run, "only say what it would do"),
	CHOICE_OPTIONS(struct undo_args),
	CLI_END,
};

const struct cli_command cmd_undo = {
	.name = "undo",
	.summary = "put back what the last `bulkhead do` changed in this workspace",
	.options = undo_options,
	.args_size = sizeof(struct undo_args),
	.own_wording = true,
	.run = undo_run,
};
