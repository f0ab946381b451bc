/* bulkhead-review: finds what to hold before a run, settles after it, and takes the user's
 * verdicts. */
#include <stdio.h>

#include "base/alloc.h"
#include "protocol/review.h"
#include "report.h"
#include "verdicts.h"

static int begin(struct review *review, struct bh_err *err)
{
	bh_auto(review_paths_free) struct review_paths hold = { 0 };

	if (review_begin_run(review, &hold, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < hold.count; i++)
		fwrite(hold.items[i], 1, strlen(hold.items[i]) + 1, stdout);
	return 0;
}

static int end(struct review *review, struct bh_err *err)
{
	if (review_settle(review, err) < 0)
		return bh_err_result(err);
	review_unlock(review);
	report_waiting(review);
	return 0;
}

/* A run that was killed has left even its harmless changes. */
static int catch_up(struct review *review, struct bh_err *err)
{
	int count = review_is_unsettled(review) ? review_settle(review, err) : 0;

	if (count > 0)
		fprintf(stderr, "bulkhead: accepted %d harmless change%s that a run had left\n",
			count, count == 1 ? "" : "s");
	if (count >= 0 && review_is_unsettled(review) && review->changes.count > 0)
		fputs("bulkhead: a sandbox is still running here, and its changes can be accepted or "
		      "dropped once it has ended\n",
		      stderr);
	return count < 0 ? count : review_annotate(review, err);
}

/* A pager may keep us waiting, so others need not. */
static int print(struct review *review, const char *task, const bool *chosen)
{
	int status = 0;

	review_unlock(review);
	if (bh_streq(task, REVIEW_LIST_JSON)) {
		report_json(review, chosen);
		return 0;
	}
	if (review->changes.count == 0)
		fputs("No changes are held.\n", stderr);
	for (size_t i = 0; i < review->changes.count; i++) {
		if (chosen[i] && bh_streq(task, REVIEW_LIST))
			report_line(review, &review->changes.items[i]);
		else if (chosen[i] && report_diff(review, &review->changes.items[i]) < 0)
			status = 1;
	}
	return status;
}

static int serve_user(struct review *review, const char *task, char *const *paths,
		      struct bh_err *err)
{
	bh_auto(bh_freep) bool *chosen = NULL;
	bool force = bh_streq(task, REVIEW_FORCE_NAMED);

	if (catch_up(review, err) < 0)
		return bh_err_result(err);
	chosen = bh_alloc(review->changes.count + 1, sizeof(bool));
	if (verdicts_choose(review, paths, chosen, err) < 0)
		return bh_err_result(err);
	if (force || bh_streq(task, REVIEW_ACCEPT_NAMED))
		return verdicts_give(review, chosen, REVIEW_ACCEPT, force, err);
	if (bh_streq(task, REVIEW_DROP_NAMED))
		return verdicts_give(review, chosen, REVIEW_DROP, false, err);
	if (bh_streq(task, REVIEW_ASK) && review->changes.count > 0 && !review_is_unsettled(review))
		return verdicts_ask(review, chosen, err);
	return print(review, task, chosen);
}

static int run(const char *task, const char *data_dir, const char *folder, char **paths,
	       struct bh_err *err)
{
	bool begins = bh_streq(task, REVIEW_BEGIN), ends = bh_streq(task, REVIEW_END);
	bh_auto(bh_freep) char *workspace =
		begins || ends ? bh_strdup(folder) : review_find_workspace(data_dir, folder);
	bh_auto(review_closep) struct review *review = NULL;
	struct review_paths mounts = { paths };

	while (begins && paths[mounts.count])
		mounts.count++;
	if (review_open(data_dir, workspace, &mounts, &review, err) < 0)
		return bh_err_result(err);
	if (begins || ends)
		return begins ? begin(review, err) : end(review, err);
	return serve_user(review, task, paths, err);
}

int main(int argc, char **argv)
{
	struct bh_err err;
	int status;

	if (argc < 4) {
		fputs(REVIEW_PROGRAM " is started by bulkhead, not by hand\n", stderr);
		return 1;
	}
	status = run(argv[1], argv[2], argv[3], argv + 4, &err);
	if (status >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
		status = bh_fail(&err, errno, "write the output");
	if (status < 0)
		fprintf(stderr, "bulkhead: %s\n", err.text);
	return status != 0;
}
