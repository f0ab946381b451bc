#include "report.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/path.h"
#include "json/json.h"

#define SUMMARY_LINES_MAX 20

char *report_name(const struct review *review, const struct review_change *change)
{
	const char *rest = bh_skip_prefix(change->path, review->workspace);

	return diff_quote(rest && *rest == '/' ? rest + 1 : change->path);
}

static const char *verb_of(const struct review_change *change)
{
	return diff_verb(change->own ? 0 : change->old.st_mode, change->new.st_mode);
}

static bool covers_hidden_file(const struct review_change *change)
{
	return change->own && change->old.st_mode;
}

static void print_line(FILE *out, const struct review *review, const struct review_change *change)
{
	bh_auto(bh_freep) char *name = report_name(review, change);
	const char *remark = review_conflicts(change) ? " (changed on the host too)" : "";

	fprintf(out, "%-7s  %s%s\n", verb_of(change), name,
		covers_hidden_file(change) ? " (in place of a hidden file)" : remark);
}

void report_line(const struct review *review, const struct review_change *change)
{
	print_line(stdout, review, change);
}

static void print_notes(const struct review_change *change)
{
	bh_auto(bh_freep) char *source = diff_quote(change->source);

	if (covers_hidden_file(change))
		printf("Note: The host has a hidden file of this name, which is never overwritten. "
		       "The sandbox's own is %s\n",
		       source);
	else if (review_conflicts(change))
		puts("Note: The host's file has changed since the sandbox saw it. Accepting undoes "
		     "that.");
	if (change->note)
		printf("Note: %s\n", change->note);
}

int report_diff(const struct review *review, const struct review_change *change)
{
	const char *rest = bh_skip_prefix(change->path, review->workspace);
	bool color = isatty(STDOUT_FILENO) && !*(getenv("NO_COLOR") ?: "");
	bh_auto(bh_freep) char *name = report_name(review, change);
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	struct bh_err err;
	int result = review_format_change(change, rest && *rest == '/' ? rest + 1 : change->path,
					  color ? DIFF_COLOR : 0, &text, &err);

	fputs(bh_buf_text(&text), stdout);
	print_notes(change);
	fflush(stdout);
	if (result < 0)
		fprintf(stderr, "bulkhead: show %s: %s\n", name, err.text);
	return result;
}

void report_json(const struct review *review, const bool *chosen)
{
	struct json_writer *json = json_writer_new(0);
	bh_auto(bh_freep) char *text = NULL;

	json_open_array(json, NULL);
	for (size_t i = 0; i < review->changes.count; i++) {
		const struct review_change *change = &review->changes.items[i];

		if (!chosen[i])
			continue;
		json_open_object(json, NULL);
		json_put_string(json, "path", change->path);
		json_put_string(json, "change", verb_of(change));
		json_put_string(json, "held", change->new.st_mode ? change->source : NULL);
		json_put_bool(json, "conflict",
			      review_conflicts(change) || covers_hidden_file(change));
		json_put_string(json, "note", change->note);
		json_close_object(json);
	}
	json_close_array(json);
	text = json_writer_finish(json);
	puts(text);
}

static void print_advice(const struct review *review)
{
	bh_auto(bh_freep) char *here = getcwd(NULL, 0);
	bh_auto(bh_freep) char *workspace = diff_quote(review->workspace);
	bool inside = here && bh_path_within(here, review->workspace);

	fprintf(stderr, "%s `bulkhead review`%s%s to accept or drop %s.\n",
		review_is_unsettled(review) ? "When the other commands here have ended, run"
					    : "Run",
		inside ? "" : " in ", inside ? "" : workspace,
		review->changes.count == 1 ? "it" : "them");
}

void report_waiting(const struct review *review)
{
	size_t count = review->changes.count;

	if (count == 0)
		return;
	if (count == 1)
		fputs("bulkhead: 1 change to a protected file is held, and the host does not have it yet:\n",
		      stderr);
	else
		fprintf(stderr,
			"bulkhead: %zu changes to protected files are held, and the host does not have them yet:\n",
			count);
	for (size_t i = 0; i < bh_min(count, SUMMARY_LINES_MAX); i++) {
		fputs("  ", stderr);
		print_line(stderr, review, &review->changes.items[i]);
	}
	if (count > SUMMARY_LINES_MAX)
		fprintf(stderr, "  and %zu more\n", count - SUMMARY_LINES_MAX);
	print_advice(review);
}
