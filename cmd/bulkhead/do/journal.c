/* Records the run's changes to the workspace, for `bulkhead diff` and `bulkhead undo`. */
#include "base/alloc.h"
#include "base/file.h"
#include "base/message.h"
#include "base/path.h"
#include "do/plan.h"
#include "undo/show.h"
#include "units.h"

#define COMMAND_SHOWN_MAX 60

static int parse_limit(const char *text, uint64_t *out, struct bh_err *err)
{
	int64_t bytes = UNDO_DEFAULT_LIMIT;

	if (text && units_parse_size(text, &bytes, err) < 0)
		return bh_wrap(err, "--undo-limit");
	if (bytes < 0)
		return bh_refuse(err, EINVAL, "--undo-limit: %s is out of range", text);
	*out = (uint64_t)bytes;
	return 0;
}

static int prepare(struct do_plan *plan, struct bh_err *err)
{
	uint64_t limit_bytes;

	return parse_limit(plan->args->undo_limit, &limit_bytes, err);
}

static char *describe_command(char *const *words)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	int size = COMMAND_SHOWN_MAX;

	for (char *const *word = words; *word; word++)
		bh_buf_printf(&text, word > words ? " %s" : "%s", *word);
	if (text.size <= COMMAND_SHOWN_MAX)
		return bh_strdup(*words ? bh_buf_text(&text) : "a shell");
	while (size > 0 && (text.data[size] & 0xc0) == 0x80) /* within a UTF-8 character */
		size--;
	return bh_format("%.*s...", size, bh_buf_text(&text));
}

/* A mount within a root hides the host's files there, or makes them read-only. */
static void exclude_mounts(const Store__Sandbox *sandbox, Undo__Run *record)
{
	for (size_t i = 0; i < sandbox->n_mounts; i++) {
		const Oci__Mount *mount = sandbox->mounts[i];

		if (undo_root_of(record, mount->destination) &&
		    !(access_is_writable(mount) && bh_streq(mount->source, mount->destination)))
			bh_strings_add(&record->excluded, &record->n_excluded, mount->destination);
	}
}

static Root__Journal *describe_journal(const struct undo_run *run)
{
	Root__Journal journal = ROOT__JOURNAL__INIT;

	journal.folder = run->path;
	journal.limit_bytes = run->record->limit_bytes;
	journal.roots = run->record->roots;
	journal.n_roots = run->record->n_roots;
	return bh_message_copy(&journal);
}

static int begin_run(struct do_plan *plan, uint64_t limit_bytes, struct bh_err *err)
{
	bh_auto(bh_message_freep) Undo__Run *record = bh_message_new(&undo__run__descriptor);
	const char *data_dir = plan->data.store->path;

	bh_strings_add(&record->roots, &record->n_roots, plan->workspace);
	if (plan->git_dir)
		bh_strings_add(&record->roots, &record->n_roots, plan->git_dir);
	exclude_mounts(plan->sandbox, record);
	record->command = describe_command(plan->command);
	record->sandbox = bh_strdup(plan->args->name);
	record->limit_bytes = limit_bytes;
	if (undo_run_begin(data_dir, record, &plan->run, err) < 0)
		return bh_wrap(err, "record the run for undo");
	undo_runs_prune(data_dir, UNDO_KEPT_BYTES);
	if (limit_bytes == 0) /* no VM takes the lock that tells undo to wait */
		return undo_run_open(&plan->run, true, err);
	plan->visit.journal = describe_journal(&plan->run);
	return 0;
}

/* All who work in one sandbox share the run of the one that started it. */
static int join_run(struct do_plan *plan, uint64_t limit_bytes, struct bh_err *err)
{
	bh_auto(undo_runs_free) struct undo_runs runs = { 0 };

	if (undo_runs_find(plan->data.store->path, plan->workspace, &runs, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < runs.count && !plan->run.record; i++) {
		if (bh_streq(runs.items[i].record->sandbox, plan->args->name)) {
			plan->run = runs.items[i];
			runs.items[i] = (struct undo_run){ .fd = -1 };
		}
	}
	if (plan->args->undo_limit &&
	    limit_bytes != (plan->run.record ? plan->run.record->limit_bytes : 0))
		return bh_refuse(
			err, EINVAL,
			"sandbox %s is running with another --undo-limit: leave that out to join it",
			plan->args->name);
	return 0;
}

static int before(struct do_plan *plan, struct bh_err *err)
{
	uint64_t limit_bytes;

	if (parse_limit(plan->args->undo_limit, &limit_bytes, err) < 0)
		return bh_err_result(err);
	return (plan->visit.first ? begin_run : join_run)(plan, limit_bytes, err);
}

/* Counts the files with a flag whose former contents are gone, and names one of them. */
static size_t count_lost(const struct undo_run *run, uint64_t flag, char **example)
{
	size_t count = 0;

	for (struct journal_path *path = run->journal->paths; path; path = path->hh.next) {
		const struct journal_file *file = journal_file(run->journal, path->state.before);

		if (file && file->state.flags & flag &&
		    (file->state.flags & JOURNAL_WRITTEN || file->state.after.nlink == 0 ||
		     path->state.after != path->state.before) &&
		    count++ == 0)
			*example = undo_label(run, path->text);
	}
	return count;
}

static void report_lost(const struct undo_run *run, uint64_t flag, const char *reason)
{
	bh_auto(bh_freep) char *example = NULL;
	size_t count = count_lost(run, flag, &example);

	if (count == 1)
		fprintf(stderr, "bulkhead: undo cannot put back %s: %s\n", example, reason);
	else if (count > 1)
		fprintf(stderr, "bulkhead: undo cannot put back %zu files, such as %s: %s\n", count,
			example, reason);
}

static void report_losses(const struct undo_run *run)
{
	bh_auto(bh_freep) char *over_cap =
		bh_format("the run passed the cap of %s on saved files, which --undo-limit sets",
			  data_format_size(run->record->limit_bytes).text);

	report_lost(run, JOURNAL_OVER_CAP, over_cap);
	report_lost(run, JOURNAL_UNSAVED, "it was unreadable, or the data folder's disk was full");
	if (run->journal->incomplete)
		fputs("bulkhead: undo cannot put back all of this run: it changed too many files to record, moved a folder out of the workspace, or the data folder's disk was full\n",
		      stderr);
}

/* The command's status stays its own, whatever has become of the journal. */
static int after(struct do_plan *plan, struct bh_err *err)
{
	/* A sandbox that never started must not pass for the last run. */
	if (plan->visit.first && plan->visit.link.dir_fd < 0 && undo_run_is_spent(&plan->run))
		return bh_remove_tree(AT_FDCWD, plan->run.path, err);
	if (!plan->run.record || plan->run.record->limit_bytes == 0)
		return 0;
	if (undo_run_open(&plan->run, false, err) == 0)
		report_losses(&plan->run);
	else if (plan->visit.last)
		fprintf(stderr, "bulkhead: undo cannot put back %s\n", err->text);
	undo_run_close(&plan->run);
	return 0;
}

const struct do_step do_journal_step = { .prepare = prepare, .before = before, .after = after };
