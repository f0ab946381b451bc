#include "verdicts.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/path.h"
#include "report.h"
#include "review/survey.h"

/* The last name is not followed, for a change may be to a symlink. */
static char *resolve(const char *folder, const char *typed)
{
	struct review_survey nowhere = { &(struct review_paths){ 0 } };
	const char *name = review_name(typed);
	bool plain = *name && !bh_streq(name, ".") && !bh_streq(name, "..");
	bh_auto(bh_freep) char *start =
		bh_format("%.*s", (int)(plain ? (size_t)(name - typed) : strlen(typed)), typed);
	bh_auto(bh_freep) char *parent = review_survey_follow(&nowhere, folder, start, NULL);

	return plain ? review_join(parent, name) : bh_take(&parent);
}

static bool choose_from(const struct review *review, const char *folder, const char *typed,
			bool *chosen)
{
	bh_auto(bh_freep) char *path = resolve(folder, typed);
	bool found = false;

	for (size_t i = 0; *typed && i < review->changes.count; i++)
		if (bh_path_within(review->changes.items[i].path, path))
			found = chosen[i] = true;
	return found;
}

/* Lists show paths from the workspace's top, so those work anywhere. "." only means here. */
int verdicts_choose(const struct review *review, char *const *paths, bool *chosen,
		    struct bh_err *err)
{
	bh_auto(bh_freep) char *here = getcwd(NULL, 0);

	for (size_t i = 0; i < review->changes.count; i++)
		chosen[i] = !*paths;
	for (; *paths; paths++) {
		bh_auto(bh_freep) char *quoted = diff_quote(*paths);
		bool only_here = (*paths)[strspn(*paths, "./")] == '\0';

		if (!choose_from(review, here ?: review->workspace, *paths, chosen) &&
		    (only_here || !choose_from(review, review->workspace, *paths, chosen)))
			return bh_refuse(err, ENOENT,
					 "no change to %s is held: `bulkhead review --list` shows "
					 "those that are",
					 quoted);
	}
	return 0;
}

struct outcome {
	const struct review *review;
	int status;
};

static void report_failure(const struct review_change *change, enum review_verdict verdict,
			   const struct bh_err *why, void *context)
{
	struct outcome *outcome = context;
	bh_auto(bh_freep) char *name = report_name(outcome->review, change);

	fprintf(stderr, "bulkhead: cannot %s %s: %s\n",
		verdict == REVIEW_ACCEPT ? "accept" : "drop", name, why->text);
	outcome->status = 1;
}

static int carry_out(struct review *review, enum review_verdict *verdicts, struct outcome *outcome,
		     struct bh_err *err)
{
	size_t count = review->changes.count, totals[REVIEW_DROP + 1] = { 0 };

	if (review_decide(review, verdicts, report_failure, outcome, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < count; i++)
		totals[verdicts[i]]++;
	printf("%zu accepted, %zu dropped, %zu still held\n", totals[REVIEW_ACCEPT],
	       totals[REVIEW_DROP], review->changes.count);
	return outcome->status;
}

int verdicts_give(struct review *review, const bool *chosen, enum review_verdict verdict,
		  bool force, struct bh_err *err)
{
	bh_auto(bh_freep) enum review_verdict *verdicts =
		bh_alloc(review->changes.count + 1, sizeof(*verdicts));
	struct outcome outcome = { review };

	for (size_t i = 0; i < review->changes.count; i++) {
		const struct review_change *change = &review->changes.items[i];

		if (!chosen[i])
			continue;
		if (verdict == REVIEW_ACCEPT && !force && !change->own &&
		    review_conflicts(change)) {
			bh_err_set(err, EEXIST, false,
				   "the host's file has changed since the sandbox saw it: add "
				   "--force to overwrite it");
			report_failure(change, verdict, err, &outcome);
		} else {
			verdicts[i] = verdict;
		}
	}
	return carry_out(review, verdicts, &outcome, err);
}

/* Returns the first letter of an answer. The end of the input is "quit". */
static char read_answer(const char *name, size_t number, size_t count)
{
	static const char *const answers[] = { "accept", "drop", "skip", "quit" };
	bh_auto(bh_freep) char *line = NULL;
	size_t room = 0;

	for (;;) {
		char *word;

		printf("(%zu/%zu) %s: [a]ccept, [d]rop, [s]kip or [q]uit? ", number, count, name);
		fflush(stdout);
		if (getline(&line, &room, stdin) < 0) {
			putchar('\n');
			return 'q';
		}
		word = line + strspn(line, " \t");
		word[strcspn(word, " \t\r\n")] = '\0';
		for (size_t i = 0; *word && i < bh_countof(answers); i++)
			if (strncasecmp(answers[i], word, strlen(word)) == 0)
				return answers[i][0];
	}
}

int verdicts_ask(struct review *review, const bool *chosen, struct bh_err *err)
{
	bh_auto(bh_freep) enum review_verdict *verdicts =
		bh_alloc(review->changes.count + 1, sizeof(*verdicts));
	size_t count = 0, number = 0;
	char answer = 's';

	for (size_t i = 0; i < review->changes.count; i++)
		count += chosen[i];
	review_unlock(review);
	for (size_t i = 0; i < review->changes.count && answer != 'q'; i++) {
		bh_auto(bh_freep) char *name = report_name(review, &review->changes.items[i]);

		if (!chosen[i])
			continue;
		report_diff(review, &review->changes.items[i]);
		answer = read_answer(name, ++number, count);
		if (answer == 'a' || answer == 'd')
			verdicts[i] = answer == 'a' ? REVIEW_ACCEPT : REVIEW_DROP;
		putchar('\n');
	}
	return carry_out(review, verdicts, &(struct outcome){ review }, err);
}
