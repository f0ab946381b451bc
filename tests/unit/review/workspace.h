/* A workspace ~/w, in which scripts play both the user and the file server. */
#pragma once

#include "cmd/scratch.h"

#include "review/review.h"

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_workspace, remove_scratch)

/*
 * Runs a script in the workspace. `put PATH` holds its input as the new version, `gone PATH` holds
 * a removal, and `withhold PATH...` holds what the script has just made.
 */
static inline void in_workspace(const char *script)
{
	bh_auto(bh_freep) char *whole = bh_format(
		"cd w; S=.bulkhead-held-1\n"
		"entry() { s=$(dirname \"$1\")/$S; mkdir -p \"$s\"; [ -e \"$s/.gitignore\" ] ||\n"
		"  echo '*' >\"$s/.gitignore\"; echo \"$s/$(basename \"$1\")\"; }\n"
		"put() { cat >\"$(entry \"$1\").new\"; }; gone() { : >\"$(entry \"$1\").gone\"; }\n"
		"withhold() { for f; do mv \"$f\" \"$(entry \"$f\").new\"; done; }\n"
		"commit() { git add -A; git commit -q --allow-empty -m \"${1:-work}\"; }\n"
		"no_stores() { test -z \"$(find . -name '.bulkhead-held*')\"; }\n%s",
		script);

	shell(whole);
}

static inline int make_workspace(void **state)
{
	int result = make_scratch(state);

	shell("mkdir w; printf '[user]\\nname=t\\nemail=t@example.test\\n[init]\\ndefaultBranch=main\\n"
	      "[protocol \"file\"]\\nallow=always\\n' >.gitconfig");
	return result;
}

static inline struct review *open_review(void)
{
	struct review *review = NULL;
	struct bh_err err;

	assert_works(review_open(expand("~/data"), expand("~/w"), &(struct review_paths){ 0 },
				 &review, &err));
	return review;
}

static inline void add_name(struct bh_buf *names, const char *path)
{
	bh_buf_printf(names, "%s%s", names->size ? " " : "",
		      bh_skip_prefix(path, expand("~/w/")) ?: path);
}

/* These return names between spaces, which are valid until the next call. */

static inline const char *names_of(const struct review *review)
{
	static struct bh_buf names;

	bh_buf_free(&names);
	for (size_t i = 0; i < review->changes.count; i++)
		add_name(&names, review->changes.items[i].path);
	return bh_buf_text(&names);
}

/* Returns what the run must hold besides the defaults. */
static inline const char *begin_run(void)
{
	bh_auto(review_closep) struct review *review = open_review();
	bh_auto(review_paths_free) struct review_paths hold = { 0 };
	static struct bh_buf names;
	struct bh_err err;

	bh_buf_free(&names);
	assert_works(review_begin_run(review, &hold, &err));
	for (size_t i = 0; i < hold.count; i++)
		add_name(&names, hold.items[i]);
	return bh_buf_text(&names);
}

/* These two return what is still held. */
static inline const char *end_run(void)
{
	bh_auto(review_closep) struct review *review = open_review();
	struct bh_err err;

	assert_works(review_settle(review, &err));
	return names_of(review);
}

static inline const char *run(const char *script)
{
	begin_run();
	in_workspace(script);
	return end_run();
}

static inline void note_failure(const struct review_change *change, enum review_verdict verdict,
				const struct bh_err *why, void *context)
{
	*(struct bh_err *)context = *why;
}

/* Gives a verdict to the changes whose paths have part in them. Returns the last failure, or "". */
static inline const char *decide_in(struct review *review, enum review_verdict verdict,
				    const char *part)
{
	bh_auto(bh_freep) enum review_verdict *verdicts =
		bh_alloc(review->changes.count + 1, sizeof(*verdicts));
	static struct bh_err failure;
	struct bh_err err;

	failure.text[0] = '\0';
	for (size_t i = 0; i < review->changes.count; i++)
		if (strstr(review->changes.items[i].path + strlen(review->workspace), part))
			verdicts[i] = verdict;
	assert_works(review_decide(review, verdicts, note_failure, &failure, &err));
	return failure.text;
}

/* Returns what is still held. */
static inline const char *decide(enum review_verdict verdict, const char *part)
{
	bh_auto(review_closep) struct review *review = open_review();

	assert_string_equal(decide_in(review, verdict, part), "");
	return names_of(review);
}
