#include "undo/choice.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "diff/diff.h"
#include "rootless.h"
#include "settings/settings.h"

static int refuse_no_runs(const char *folder, struct bh_err *err)
{
	bh_auto(bh_freep) char *label = diff_quote(folder);

	return bh_refuse(
		err, ENOENT,
		"no run of `bulkhead do` is recorded for %s: change to its workspace, and use sudo only if the run did",
		label);
}

static int choose_run(struct choice *choice, int64_t number, struct bh_err *err)
{
	if (choice->runs.count == 0)
		return refuse_no_runs(choice->folder, err);
	for (size_t i = 0; i < choice->runs.count; i++) {
		choice->run = &choice->runs.items[i];
		if (number == 0 || number == choice->run->record->number)
			return 0;
	}
	return bh_refuse(err, ENOENT,
			 "run %" PRId64 " is not kept: `bulkhead diff --list` shows those that are",
			 number);
}

/* An old run in a subfolder must not pass for the last one. */
static int check_unambiguous(const struct choice *choice, struct bh_err *err)
{
	const struct undo_run *outer = undo_runs_find_outer(&choice->all, choice->runs.items);
	bh_auto(bh_freep) char *there = outer ? diff_quote(undo_workspace(outer)) : NULL;
	bh_auto(bh_freep) char *here = diff_quote(undo_workspace(choice->run));

	if (!outer)
		return 0;
	return bh_refuse(
		err, EINVAL,
		"the last run was in %s, and an earlier one in %s: choose with --workspace", there,
		here);
}

int choice_make(const struct globals *globals, const struct choice_args *args, struct choice *out,
		struct bh_err *err)
{
	bh_auto(settings_freep) struct settings *settings = NULL;

	out->folder = realpath(args->workspace ?: ".", NULL);
	if (!out->folder)
		return bh_fail(err, errno, "the workspace %s", args->workspace ?: ".");
	if (settings_load(globals->config, globals->engine, &settings, err) < 0 ||
	    undo_runs_find(settings->data_dir, out->folder, &out->runs, err) < 0 ||
	    undo_runs_list(settings->data_dir, &out->all, err) < 0 ||
	    choose_run(out, args->number, err) < 0 ||
	    (!args->workspace && check_unambiguous(out, err) < 0))
		return bh_err_result(err);
	/* The journal has that namespace's ids, and there no mode keeps us from our own files. */
	return rootless_enter(err);
}

void choice_free(struct choice *choice)
{
	undo_runs_free(&choice->all);
	undo_runs_free(&choice->runs);
	free(choice->folder);
}

char *choice_name(const struct undo_run *run)
{
	bh_auto(bh_buf_free) struct bh_buf command = { 0 };

	diff_escape(run->record->command, strlen(run->record->command), &command);
	return bh_format("run %u (%s)", run->record->number, bh_buf_text(&command));
}

int choice_check_recorded(const struct choice *choice, struct bh_err *err)
{
	bh_auto(bh_freep) char *name = choice_name(choice->run);

	if (choice->run->record->limit_bytes > 0)
		return 0;
	return bh_refuse(err, ENOENT, "%s was not recorded, because it had --undo-limit 0", name);
}

void choice_report_nothing(const struct choice *choice, const char *command)
{
	const struct undo_run *end = choice->runs.items + choice->runs.count;
	const struct undo_run *earlier = choice->run + 1;
	bh_auto(bh_freep) char *name = choice_name(choice->run), *other = NULL;

	fprintf(stderr, "bulkhead: %s %s\n", name,
		choice->run->record->undone ? "has been undone" : "changed nothing");
	while (earlier < end && undo_run_is_spent(earlier))
		earlier++;
	if (earlier == end)
		return;
	other = choice_name(earlier);
	fprintf(stderr, "bulkhead: before it came %s: bulkhead %s --run %u\n", other, command,
		earlier->record->number);
}

bool choice_report_gaps(const struct choice *choice)
{
	if (choice->run->journal->incomplete)
		fputs("bulkhead: some of this run's changes could not be recorded\n", stderr);
	return choice->run->journal->incomplete;
}
