/*
 * git's own files. A .git file and a commondir say nothing harmful themselves, but make git
 * obey a folder that may not have been protected. So they are judged by what that folder has.
 */
#include "base/alloc.h"
#include "base/path.h"
#include "git/jailed.h"
#include "policy/pattern.h"
#include "review/judge.h"

#define NOTE_FOLDER                                                                             \
	"It makes git obey a folder whose config or hooks may run programs. The sandbox could " \
	"write those, and they are not shown here."
#define NOTE_WORK_TREE                                                                         \
	"It makes a work tree in which git would run hooks or scripts that differ from those " \
	"of the main one. The sandbox could write those, and they are not shown here."
#define NOTE_INDEX                                                                             \
	"git's index is damaged, or would make git write outside the work tree or into .git. " \
	"Drop it, and run `git reset` to make a new one."

static bool is_in(const char *path, const char *folder_name)
{
	bh_auto(bh_freep) char *parent = review_parent(path);

	return bh_streq(review_name(parent), folder_name);
}

/* Whether a folder's config and hooks can have reached the host only by being accepted. */
static bool is_guarded(const char *folder)
{
	bh_auto(bh_freep) char *config = review_join(folder, "config");

	return bh_streq(review_name(folder), ".git") || review_has_git_marks(folder) ||
	       policy_pattern_match(".git/modules/**/config", config) == POLICY_MATCH_PROTECTED;
}

static bool is_git_dir(const char *folder)
{
	return is_guarded(folder) || (is_in(folder, "worktrees") && review_mode(folder, "HEAD"));
}

static char *resolve(const struct review_case *subject, const char *folder, const char *name)
{
	struct review_survey survey = { subject->survey->roots };

	return review_survey_follow(&survey, folder, name, NULL);
}

/* Whether more than git would obey a path, or git for another reason than its name. */
static bool has_other_use(const struct review_case *subject, const char *path)
{
	const struct review_survey *survey = subject->survey;

	for (size_t i = 0; i < survey->obeyed.count; i++)
		if (bh_path_within(path, survey->obeyed.items[i]) &&
		    (!strstr(path, "/.git/") || strstr(survey->obeyed.items[i], "/.git/")))
			return true;
	return review_is_protected(survey->roots, path, false);
}

/* A submodule's config names its work tree, into which the host's git would write. */
static bool work_tree_is_harmless(const struct review_case *subject, const char *folder,
				  const struct git_config *old, const struct git_config *new)
{
	const struct git_setting *before = git_config_find(old, "core.worktree");
	const struct git_setting *after = git_config_find(new, "core.worktree");
	bh_auto(bh_freep) char *top = NULL;
	bh_auto(bh_freep) char *inside = NULL;
	const char *path;

	if (!after || (before && bh_streq(before->value, after->value)))
		return true;
	if (!after->value || !strstr(folder, "/modules/"))
		return false;
	for (path = after->value; bh_skip_prefix(path, "../");)
		path += strlen("../");
	top = resolve(subject, folder, after->value);
	inside = review_join(top, ".git");
	return git_path_is_plain(path) && review_ends_with(top, path) &&
	       !strcasestr(inside, "/.git/") && review_paths_around(subject->survey->roots, top) &&
	       !has_other_use(subject, inside);
}

static bool config_is_harmless(const struct review_case *subject, const char *folder,
			       const struct bh_buf *old_text, const struct bh_buf *new_text)
{
	bh_auto(git_config_free) struct git_config old = { 0 };
	bh_auto(git_config_free) struct git_config new = { 0 };
	struct bh_err err;

	return new_text->size <= GIT_CONFIG_SIZE_MAX &&
	       git_config_parse(old_text->data, old_text->size, &old, &err) == 0 &&
	       git_config_parse(new_text->data, new_text->size, &new, &err) == 0 &&
	       git_config_change_is_harmless(&old, &new, "core.worktree") &&
	       work_tree_is_harmless(subject, folder, &old, &new);
}

bool review_settings_are_harmless(const struct review_case *subject)
{
	return config_is_harmless(subject, "/", &subject->old, &subject->new);
}

static bool has_harmless_config(const struct review_case *subject, const char *folder,
				const char *name)
{
	bh_auto(bh_freep) char *path = review_join(folder, name);
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	mode_t mode = review_stat(path).st_mode;
	struct bh_err err;

	return !mode || (S_ISREG(mode) && review_read(path, &text, &err) == 0 &&
			 config_is_harmless(subject, folder, &(struct bh_buf){ 0 }, &text));
}

static bool has_only_samples(const char *folder)
{
	bh_auto(bh_freep) char *hooks = review_join(folder, "hooks");
	bh_auto(review_paths_free) struct review_paths names = { 0 };

	if (review_stat(hooks).st_mode && review_list_folder(hooks, &names) < 0)
		return false;
	for (size_t i = 0; i < names.count; i++)
		if (!review_ends_with(names.items[i], ".sample"))
			return false;
	return true;
}

/* Whether a folder, as it is on the host, would make git run nothing. */
static bool runs_nothing(const struct review_case *subject, const char *folder)
{
	return faccessat(AT_FDCWD, folder, R_OK | X_OK, AT_EACCESS) == 0 &&
	       has_harmless_config(subject, folder, "config") &&
	       has_harmless_config(subject, folder, "config.worktree") &&
	       has_only_samples(folder) && !review_mode(folder, "sequencer");
}

/* Only the commondir that git itself writes is understood. */
static bool is_linked_soundly(const struct review_case *subject, const char *folder,
			      const struct bh_buf *commondir)
{
	bh_auto(bh_freep) char *common = resolve(subject, folder, "../..");

	return bh_streq(bh_buf_text(commondir), "../..\n") && is_in(folder, "worktrees") &&
	       is_guarded(common) && !review_mode(common, "commondir") &&
	       (strstr(folder, "/.git/") || runs_nothing(subject, folder));
}

/* Whether git would obey nothing in a folder that the user has not accepted. */
static bool is_sound(const struct review_case *subject, const char *folder)
{
	bh_auto(bh_freep) char *path = review_join(folder, "commondir");
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	struct bh_err err;

	if (!review_stat(path).st_mode)
		return is_guarded(folder);
	return S_ISREG(review_stat(path).st_mode) && review_read(path, &text, &err) == 0 &&
	       is_linked_soundly(subject, folder, &text);
}

/* A relative hooksPath, or a script's path, means another file in each work tree. */
static bool matches_main_tree(const struct review_case *subject, const char *top,
			      const char *git_dir)
{
	bh_auto(review_survey_free) struct review_survey survey = { subject->survey->roots };
	bh_auto(bh_freep) char *main_top = NULL;
	struct bh_err err;

	if (review_survey_repository(&survey, top, git_dir, &err) < 0)
		return false;
	if (bh_streq(review_name(survey.repositories[0].common_dir), ".git"))
		main_top = review_parent(survey.repositories[0].common_dir);
	for (size_t i = 0; i < survey.obeyed.count; i++) {
		const char *path = survey.obeyed.items[i];
		bh_auto(bh_freep) char *model = main_top && bh_path_within(path, top)
							? bh_path_relocate(path, top, main_top)
							: NULL;

		if (review_stat(path).st_mode &&
		    !review_paths_around(&subject->survey->obeyed, path) &&
		    !review_is_protected(survey.roots, path, true) &&
		    !(model && review_same(path, model)))
			return false;
	}
	return true;
}

static bool judge_git_file(struct review_case *subject, const char *top)
{
	bh_auto(bh_freep) char *name = review_parse_pointer(&subject->new, "gitdir: ");
	bh_auto(bh_freep) char *git_dir = name ? resolve(subject, top, name) : NULL;

	subject->change->note = NOTE_FOLDER;
	if (subject->change->old.st_mode || !git_dir ||
	    !review_paths_around(subject->survey->roots, git_dir) || !is_sound(subject, git_dir))
		return false;
	subject->change->note = NOTE_WORK_TREE;
	return matches_main_tree(subject, top, git_dir);
}

/* It would bring the repository's hooksPath to any work tree that uses the folder already. */
static bool judge_commondir(struct review_case *subject, const char *folder)
{
	const struct review_survey *survey = subject->survey;

	subject->change->note = NOTE_FOLDER;
	if (!subject->change->new.st_mode)
		return runs_nothing(subject, folder);
	for (size_t i = 0; i < survey->repository_count; i++)
		if (bh_streq(survey->repositories[i].git_dir, folder))
			return false;
	return !is_guarded(folder) && is_linked_soundly(subject, folder, &subject->new);
}

/* The files of a rebase or a cherry-pick that has stopped. */
static bool judge_progress(struct review_case *subject, const char *folder, const char *name)
{
	if (bh_streq(name, "git-rebase-todo") || bh_streq(name, "todo"))
		return git_jailed_todo_is_harmless(&subject->new);
	if (bh_streq(name, "opts"))
		return config_is_harmless(subject, "/", &(struct bh_buf){ 0 }, &subject->new);
	return review_is_protected(subject->survey->roots, subject->change->path, true) &&
	       git_jailed_options_are_harmless(&subject->new);
}

static bool judge_by_name(struct review_case *subject, const char *folder, const char *name)
{
	const struct review_change *change = subject->change;
	bh_auto(bh_freep) char *above = review_parent(folder);
	const char *folder_name = review_name(folder);

	if (bh_streq(name, "index") && review_mode(folder, "HEAD"))
		subject->change->note = NOTE_INDEX;
	if (bh_streq(name, ".git"))
		return !change->new.st_mode || judge_git_file(subject, folder);
	if (bh_streq(name, "commondir"))
		return judge_commondir(subject, folder);
	if (bh_streq(name, ".gitmodules") ||
	    ((bh_streq(name, "config") || bh_streq(name, "config.worktree")) &&
	     (is_git_dir(folder) || review_paths_have(&subject->survey->git_files, change->path))))
		return config_is_harmless(subject, folder, &subject->old, &subject->new);
	/* git never runs a sample, but the user may rename one that they know. */
	if (bh_streq(folder_name, "hooks") && review_ends_with(name, ".sample"))
		return !change->old.st_mode || !change->new.st_mode;
	return (bh_streq(folder_name, "rebase-merge") || bh_streq(folder_name, "rebase-apply") ||
		bh_streq(folder_name, "sequencer")) &&
	       is_git_dir(above) && judge_progress(subject, folder, name);
}

static bool is_mark(const char *name)
{
	const char *const *mark = policy_git_marks;

	while (*mark && strcasecmp(*mark, name) != 0)
		mark++;
	return *mark;
}

/* A name that is hidden, but that the host does not use, is like any other. */
static bool own_file_is_harmless(const struct review_case *subject)
{
	const struct review_change *change = subject->change;

	return S_ISREG(change->new.st_mode) && bh_streq(change->source, change->entry) &&
	       !is_mark(review_name(change->path)) && !has_other_use(subject, change->path) &&
	       !strcasestr(change->path, "/.git");
}

bool review_content_is_harmless(struct review_case *subject)
{
	const struct review_change *change = subject->change;
	bh_auto(bh_freep) char *folder = review_parent(change->path);

	if (change->own)
		return own_file_is_harmless(subject);
	if (S_ISDIR(change->new.st_mode))
		return !is_mark(review_name(change->path)); /* it is empty */
	return !S_ISLNK(change->old.st_mode) && !S_ISLNK(change->new.st_mode) &&
	       !has_other_use(subject, change->path) &&
	       judge_by_name(subject, folder, review_name(change->path));
}
