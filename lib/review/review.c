#include "review/review.h"

#include <sys/file.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/path.h"
#include "review/indexes.h"
#include "review/judge.h"
#include "review/ledgers.h"

/* Each may let others follow: a config, a commondir, a .git file, and that of a submodule in it. */
#define ROUNDS_MAX 8

static int lock(struct review *review, struct bh_err *err)
{
	return flock(review->records_fd, LOCK_EX) < 0 ? bh_fail(err, errno, "lock the records") : 0;
}

void review_unlock(struct review *review)
{
	flock(review->records_fd, LOCK_UN);
}

static int compare_waiting(const void *path, const void *waiting)
{
	return strcmp(path, (*(Review__Waiting *const *)waiting)->path);
}

/* A store can be much older than a change in it. */
static void correct_time(const Review__Workspace *workspace, struct review_change *change)
{
	Review__Waiting **waiting = workspace->n_waiting ? bsearch(change->path, workspace->waiting,
								   workspace->n_waiting,
								   sizeof(void *), compare_waiting)
							 : NULL;

	if (waiting)
		change->since_ns = (*waiting)->since_ns;
	else if (change->since_ns < workspace->started_ns &&
		 (!change->new.st_mode ||
		  change->new.st_ctim.tv_sec >= workspace->started_ns / BH_NS_PER_S))
		change->since_ns = workspace->started_ns;
}

static int refresh(struct review *review, struct bh_err *err)
{
	if (review_list_changes(&review->landmarks.stores, &review->changes, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < review->changes.count; i++)
		correct_time(review->record->workspace, &review->changes.items[i]);
	return 0;
}

int review_open(const char *data_dir, const char *workspace, const struct review_paths *roots,
		struct review **out, struct bh_err *err)
{
	bh_auto(review_closep) struct review *review = bh_new(struct review);
	const Review__Workspace *stored;

	review->records_fd = review_records_open(data_dir, err);
	if (review->records_fd < 0 || lock(review, err) < 0 ||
	    review_record_load(review->records_fd, REVIEW_WORKSPACE, workspace, &review->record,
			       err) < 0)
		return bh_err_result(err);
	review_keep_journal(data_dir, workspace);
	stored = review->record->workspace;
	review->workspace = review->record->path;
	review_paths_add(&review->roots, workspace);
	for (size_t i = 0; i < roots->count; i++)
		review_paths_add(&review->roots, roots->items[i]);
	for (size_t i = 0; i < stored->n_roots; i++)
		review_paths_add(&review->roots, stored->roots[i]);
	review_paths_sort(&review->roots);
	review_records_sweep(review->records_fd, &review->suspect);
	review_find_landmarks(&review->roots, &review->landmarks);
	if (refresh(review, err) < 0)
		return bh_err_result(err);
	*out = bh_take(&review);
	return 0;
}

void review_close(struct review *review)
{
	if (!review)
		return;
	review_keep_journal(NULL, NULL);
	review_paths_free(&review->roots);
	review_paths_free(&review->suspect);
	review_changes_free(&review->changes);
	review_landmarks_free(&review->landmarks);
	bh_message_free(review->record);
	bh_closep(&review->records_fd);
	free(review);
}

static bool is_workspace(int records_fd, const char *folder)
{
	bh_auto(bh_message_freep) Review__Record *record = NULL;
	struct bh_err err;

	return review_record_load(records_fd, REVIEW_WORKSPACE, folder, &record, &err) != 0;
}

char *review_find_workspace(const char *data_dir, const char *folder)
{
	struct bh_err err;
	bh_auto(bh_closep) int records_fd = review_records_open(data_dir, &err);
	bh_auto(bh_freep) char *path = bh_strdup(folder);
	bh_auto(bh_freep) char *top = NULL;

	for (; records_fd >= 0 && *path; *strrchr(path, '/') = '\0') {
		if (is_workspace(records_fd, path))
			return bh_take(&path);
		if (!top && review_mode(path, ".git"))
			top = bh_strdup(path);
	}
	return bh_take(&top) ?: bh_strdup(folder);
}

bool review_is_unsettled(const struct review *review)
{
	return review->record->workspace->unsettled;
}

static bool has_changes_in(const struct review *review, const char *root)
{
	for (size_t i = 0; i < review->changes.count; i++)
		if (bh_path_within(review->changes.items[i].path, root))
			return true;
	return false;
}

/* Once its runs are settled, a root is remembered only for as long as it has changes. */
static int save(struct review *review, bool unsettled, int64_t started_ns, struct bh_err *err)
{
	Review__Workspace *workspace = bh_message_new(&review__workspace__descriptor);

	workspace->has_unsettled = workspace->has_started_ns = true;
	workspace->unsettled = unsettled;
	workspace->started_ns = started_ns;
	for (size_t i = 0; i < review->roots.count; i++)
		if (unsettled || has_changes_in(review, review->roots.items[i]))
			bh_strings_add(&workspace->roots, &workspace->n_roots,
				       review->roots.items[i]);
	workspace->waiting = bh_alloc(review->changes.count + 1, sizeof(void *));
	for (size_t i = 0; i < review->changes.count; i++) {
		Review__Waiting *waiting = bh_message_new(&review__waiting__descriptor);

		waiting->path = bh_strdup(review->changes.items[i].path);
		waiting->since_ns = review->changes.items[i].since_ns;
		workspace->waiting[workspace->n_waiting++] = waiting;
	}
	bh_message_free(review->record->workspace);
	review->record->workspace = workspace;
	return review_record_save(review->records_fd, review->record, err);
}

static int take_survey(struct review *review, struct review_survey *out, struct bh_err *err)
{
	out->roots = &review->roots;
	return review_survey_all(out, &review->landmarks, err);
}

int review_begin_run(struct review *review, struct review_paths *hold, struct bh_err *err)
{
	bh_auto(review_survey_free) struct review_survey survey = { 0 };

	if (take_survey(review, &survey, err) < 0 ||
	    review_update_ledgers(review->records_fd, &survey, &review->suspect, err) < 0)
		return bh_err_result(err);
	review_survey_list(&survey, hold);
	return save(review, true, bh_clock_ns(CLOCK_REALTIME), err);
}

/* Accepting a .git file makes a work tree. */
static int survey_accepted(struct review_survey *survey, const struct review_change *change,
			   struct bh_err *err)
{
	bh_auto(bh_freep) char *folder = review_parent(change->path);

	return bh_streq(review_name(change->path), ".git")
		       ? review_survey_work_tree(survey, folder, err)
		       : 0;
}

/* With a ledger it judges by the history, and without one by what git's own files say. */
static bool is_harmless(const struct review_survey *survey, struct review_ledger *ledger,
			struct review_change *change)
{
	bh_auto(review_case_close) struct review_case subject = { 0 };
	const char *path = ledger ? review_ledger_turn(ledger, change->path) : NULL;

	if ((ledger && !path) || !review_case_open(survey, change, &subject))
		return false;
	if (!ledger)
		return review_content_is_harmless(&subject);
	return !bh_streq(review_name(change->path), "HEAD") && review_ledger_history(ledger) &&
	       review_version_is_harmless(&subject, ledger->history, ledger->repository->top, path);
}

static bool is_busy(const struct review_change *change)
{
	bh_auto(bh_freep) char *folder = review_parent(change->path);

	return review_is_busy(folder);
}

/* Returns how many changes it accepted. */
static int settle_once(struct review *review, struct review_survey *survey,
		       struct review_ledger *ledger, struct bh_err *err)
{
	struct bh_err ignored;
	int count = 0;

	for (size_t i = 0; i < review->changes.count; i++) {
		struct review_change *change = &review->changes.items[i];

		if (is_busy(change) || !is_harmless(survey, ledger, change) ||
		    review_accept(change, &ignored) < 0)
			continue;
		if (survey_accepted(survey, change, err) < 0)
			return bh_err_result(err);
		count++;
	}
	return count > 0 && refresh(review, err) < 0 ? bh_err_result(err) : count;
}

static int settle_git_files(struct review *review, struct review_survey *survey, struct bh_err *err)
{
	int total = 0, count = 1;

	for (int round = 0; round < ROUNDS_MAX && count > 0; round++) {
		count = settle_once(review, survey, NULL, err);
		total += count;
	}
	return count < 0 ? count : total;
}

static int settle_versions(struct review *review, struct review_survey *survey, struct bh_err *err)
{
	bh_auto(review_ledger_close) struct review_ledger ledger = { review->records_fd, survey };

	for (size_t i = 0; i < review->roots.count; i++)
		review_paths_add(&review->suspect, review->roots.items[i]);
	if (review_update_ledgers(review->records_fd, survey, &review->suspect, err) < 0)
		return bh_err_result(err);
	return settle_once(review, survey, &ledger, err);
}

static int check_indexes(struct review *review, const struct review_survey *survey,
			 struct bh_err *err)
{
	return review_check_indexes(survey, review->record->workspace->started_ns,
				    &review->landmarks, err);
}

static bool any_root_is_busy(const struct review *review)
{
	for (size_t i = 0; i < review->roots.count; i++)
		if (review_is_busy(review->roots.items[i]))
			return true;
	return false;
}

int review_settle(struct review *review, struct bh_err *err)
{
	bh_auto(review_survey_free) struct review_survey survey = { 0 };
	bool busy = any_root_is_busy(review);
	int own, unsafe, versions;

	if (take_survey(review, &survey, err) < 0 ||
	    (own = settle_git_files(review, &survey, err)) < 0 ||
	    (unsafe = check_indexes(review, &survey, err)) < 0 ||
	    (unsafe > 0 && refresh(review, err) < 0) ||
	    (versions = settle_versions(review, &survey, err)) < 0 ||
	    save(review, busy, review->record->workspace->started_ns, err) < 0)
		return bh_err_result(err);
	return own + versions;
}

int review_annotate(struct review *review, struct bh_err *err)
{
	bh_auto(review_survey_free) struct review_survey survey = { 0 };

	if (review->changes.count > 0 && take_survey(review, &survey, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < review->changes.count; i++) {
		struct review_change *change = &review->changes.items[i];

		if (is_harmless(&survey, NULL, change))
			change->note = NULL;
	}
	return 0;
}

static int carry_out(const struct review_change *change, enum review_verdict verdict,
		     struct bh_err *err)
{
	if (is_busy(change))
		return bh_refuse(err, EBUSY, "a sandbox is running in its folder: end that first");
	return verdict == REVIEW_ACCEPT ? review_accept(change, err) : review_drop(change, err);
}

/* Lets go of entries that are no longer needed, and of folders that are now empty. */
static int tidy(struct review *review, struct bh_err *err)
{
	bh_auto(review_changes_free) struct review_changes rest = { 0 };

	return review_list_changes(&review->landmarks.stores, &rest, err);
}

/*
 * So that a later switch to another branch, and back, needs no second review. What was accepted may
 * also have completed a repository, whose index nothing has checked.
 */
static int remember(struct review *review, const enum review_verdict *verdicts, struct bh_err *err)
{
	bh_auto(review_survey_free) struct review_survey survey = { 0 };
	bh_auto(review_ledger_close) struct review_ledger ledger = { review->records_fd, &survey };

	if (take_survey(review, &survey, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < review->changes.count; i++)
		if (verdicts[i] == REVIEW_ACCEPT)
			review_ledger_approve(&ledger, review->changes.items[i].path);
	return check_indexes(review, &survey, err);
}

/* Keeps the times in the record true, unless a run has begun while the user was deciding. */
static int forget_decided(struct review *review, struct bh_err *err)
{
	bh_auto(bh_message_freep) Review__Record *now = NULL;
	const Review__Workspace *then = review->record->workspace;
	int stored = review_record_load(review->records_fd, REVIEW_WORKSPACE, review->workspace,
					&now, err);

	if (stored < 0 || refresh(review, err) < 0)
		return bh_err_result(err);
	if (!stored || now->workspace->started_ns != then->started_ns)
		return 0;
	return save(review, now->workspace->unsettled, then->started_ns, err);
}

/* Removals come first, for a new file may need the name of a folder that they empty. */
int review_decide(struct review *review, enum review_verdict *verdicts,
		  void (*failed)(const struct review_change *change, enum review_verdict verdict,
				 const struct bh_err *why, void *context),
		  void *context, struct bh_err *err)
{
	if (lock(review, err) < 0)
		return bh_err_result(err);
	for (int removals = 1; removals >= 0; removals--) {
		for (size_t i = 0; i < review->changes.count; i++) {
			const struct review_change *change = &review->changes.items[i];

			if (verdicts[i] == REVIEW_LATER || (change->new.st_mode == 0) != removals ||
			    carry_out(change, verdicts[i], err) == 0)
				continue;
			failed(change, verdicts[i], err, context);
			verdicts[i] = REVIEW_LATER;
		}
		if (tidy(review, err) < 0)
			return bh_err_result(err);
	}
	return remember(review, verdicts, err) < 0 ? bh_err_result(err)
						   : forget_decided(review, err);
}
