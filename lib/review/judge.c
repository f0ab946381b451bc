#include "review/judge.h"

#include "base/alloc.h"
#include "protocol/held.h"

/* Others may not gain the right to write it, nor its owner lose that to read it. */
static bool has_harmless_mode(const struct review_change *change)
{
	mode_t old = change->old.st_mode, new = change->new.st_mode;

	if (S_ISDIR(old) || (S_ISDIR(new) && old))
		return false;
	return !new || S_ISLNK(new) ||
	       ((S_ISREG(new) || S_ISDIR(new)) && new &S_IRUSR && !(new & ~old &S_IWOTH));
}

bool review_case_open(const struct review_survey *survey, struct review_change *change,
		      struct review_case *out)
{
	struct bh_err err;

	*out = (struct review_case){ survey, change };
	return !(change->own && change->old.st_mode) && !review_conflicts(change) &&
	       has_harmless_mode(change) &&
	       (!change->old.st_mode || review_read(change->path, &out->old, &err) == 0) &&
	       (!change->new.st_mode || review_read(change->source, &out->new, &err) == 0);
}

void review_case_close(struct review_case *subject)
{
	bh_buf_free(&subject->old);
	bh_buf_free(&subject->new);
}

static bool has_crlf(const struct bh_buf *text)
{
	return text->size > 0 && memmem(text->data, text->size, "\r\n", 2);
}

/* Asks about a version as it is, and then as git would store it if it converts line ends. */
static bool ask(bool (*question)(struct git_history *history, const struct git_version *version),
		struct git_history *history, struct git_version version, bool converted)
{
	bh_auto(bh_buf_free) struct bh_buf stored = { 0 };
	const char *text = version.data;

	if (question(history, &version))
		return true;
	for (size_t i = 0; converted && i < version.size; i++) {
		if (text[i] == '\n' && (i == 0 || text[i - 1] != '\r'))
			return false;
		if (text[i] != '\r' || text[i + 1] != '\n')
			bh_buf_append(&stored, &text[i], 1);
	}
	version.data = stored.data;
	version.size = stored.size;
	return converted && question(history, &version);
}

/* The symlink was not there before the run, so its target was safe only if a pattern covers it. */
static bool leads_to_protected(const struct review_case *subject)
{
	struct review_survey survey = { subject->survey->roots };
	bh_auto(bh_freep) char *folder = review_parent(subject->change->path);
	bh_auto(bh_freep) char *target =
		review_survey_follow(&survey, folder, bh_buf_text(&subject->new), NULL);

	if (review_is_protected(survey.roots, target, false))
		return true;
	subject->change->note = "It leads to a file that the sandbox may have changed.";
	return false;
}

/* Whether a worktree or a submodule has lost its .git, and all else in it is to go too. */
static bool is_being_removed(const char *top)
{
	bh_auto(review_paths_free) struct review_paths names = { 0 };
	bool removed = !review_mode(top, ".git") && review_list_folder(top, &names) == 0;

	for (size_t i = 0; removed && i < names.count; i++) {
		bh_auto(bh_freep) char *record =
			bh_format(HELD_STORE "/%s" HELD_GONE, names.items[i]);

		removed = bh_streq(names.items[i], HELD_STORE) || review_mode(top, record);
	}
	return removed;
}

bool review_version_is_harmless(struct review_case *subject, struct git_history *history,
				const char *top, const char *path)
{
	const struct review_change *change = subject->change;
	struct git_version old = { path, change->old.st_mode, subject->old.data,
				   subject->old.size };
	struct git_version new = { path, change->new.st_mode, subject->new.data,
				   subject->new.size };

	/* An older version of an included file may point to files that were not protected. */
	if (new.mode && review_survey_parsed(subject->survey, change->path) &&
	    !review_settings_are_harmless(subject))
		return false;
	/* What no commit has is the user's only copy. */
	if (old.mode && !ask(git_history_has, history, old, has_crlf(&subject->old)))
		return false;
	if (!new.mode)
		return is_being_removed(top) || git_history_lacks(history, path);
	return ask(git_history_vouches, history, new, !old.mode || has_crlf(&subject->old)) &&
	       (!S_ISLNK(new.mode) || leads_to_protected(subject));
}
