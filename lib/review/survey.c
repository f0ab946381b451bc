#include "review/survey.h"

#include <pwd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/path.h"
#include "git/jailed.h"
#include "policy/pattern.h"
#include "protocol/held.h"

#define SYMLINKS_MAX 40
#define FOLDER_DEPTH_MAX 4
#define STEPS_MAX 2000 /* subfolders and symlinks among one program's settings */
#define SCRIPTS_MAX 2000
#define SCRIPT_SIZE_MAX (256 * BH_KIB)

/* A path that is being resolved. */
struct trail {
	struct review_survey *survey;
	struct review_paths *out;
	char *here;
	unsigned symlinks;
};

static void note(struct trail *trail, const char *path)
{
	if (trail->out && review_paths_around(trail->survey->roots, path))
		review_paths_add(trail->out, path);
}

static void move_to(struct trail *trail, char *path)
{
	free(trail->here);
	trail->here = path;
}

static void follow(struct trail *trail, const char *path);

/* Returns whether the name is no symlink. */
static bool enter(struct trail *trail, const char *name)
{
	bh_auto(bh_freep) char *next = review_join(trail->here, name);
	bh_auto(bh_buf_free) struct bh_buf target = { 0 };
	struct bh_err err;

	if (!S_ISLNK(review_stat(next).st_mode) || trail->symlinks++ >= SYMLINKS_MAX ||
	    review_read(next, &target, &err) < 0) {
		move_to(trail, bh_take(&next));
		return true;
	}
	note(trail, next);
	follow(trail, bh_buf_text(&target));
	return false;
}

static void follow(struct trail *trail, const char *path)
{
	bh_auto(bh_freep) char *copy = bh_strdup(path);
	bool named = false;

	if (path[0] == '/')
		move_to(trail, bh_strdup("/"));
	for (char *rest = copy, *name; (name = strsep(&rest, "/"));) {
		if (bh_streq(name, "..")) {
			/* In "a/../b", a symlink in the place of a would lead elsewhere. */
			if (named && !review_paths_have(trail->survey->roots, trail->here))
				note(trail, trail->here);
			move_to(trail, review_parent(trail->here));
			named = false;
		} else if (*name && !bh_streq(name, ".")) {
			named = enter(trail, name) && !bh_streq(name, ".git");
		}
	}
}

char *review_survey_follow(struct review_survey *survey, const char *folder, const char *name,
			   struct review_paths *out)
{
	struct trail trail = { survey, out, bh_strdup(folder) };
	const char *home = survey->home ?: getenv("HOME");

	if (home && bh_skip_prefix(name, "~/")) {
		follow(&trail, home);
		name += strlen("~/");
	}
	follow(&trail, name);
	return trail.here;
}

/* A root that merely lies in a folder of settings, such as ~/.claude, was chosen on purpose. */
static bool is_root(const struct review_survey *survey, const char *folder, const char *name)
{
	bh_auto(bh_freep) char *path = review_join(folder, name);

	return review_paths_have(survey->roots, path);
}

static void add(struct review_survey *survey, const char *folder, const char *name, unsigned depth)
{
	bh_auto(bh_freep) char *path = review_survey_follow(survey, folder, name, &survey->obeyed);
	bh_auto(bh_close_dirp) DIR *dir = NULL;

	if (review_paths_around(survey->roots, path) && !review_paths_around(&survey->obeyed, path))
		review_paths_add(&survey->obeyed, path);
	if (depth > 0 && !bh_streq(path, "/"))
		dir = bh_open_dir(AT_FDCWD, path);
	for (struct dirent *entry; dir && (entry = bh_next_entry(dir));) {
		if (depth == FOLDER_DEPTH_MAX)
			survey->steps = 0;
		if (entry->d_type != DT_REG && !bh_skip_prefix(entry->d_name, HELD_PREFIX) &&
		    !bh_streq(entry->d_name, "node_modules") && survey->steps++ < STEPS_MAX &&
		    !is_root(survey, path, entry->d_name))
			add(survey, path, entry->d_name, depth - 1);
	}
}

void review_survey_add(struct review_survey *survey, const char *folder, const char *name)
{
	add(survey, folder, name, FOLDER_DEPTH_MAX);
}

struct place {
	struct review_survey *survey;
	const char *folder;
	bool in_script;
};

static void add_word(const char *word, enum git_word kind, void *context)
{
	const struct place *place = context;
	bh_auto(bh_freep) char *path =
		review_survey_follow(place->survey, place->folder, word, NULL);
	mode_t mode = review_stat(path).st_mode;

	/* A package runs others in turn, so to hold its first file would only hinder installs. */
	if (place->in_script && policy_enter_dependencies(word))
		return;
	if (S_ISREG(mode) ? kind == GIT_WORD_SCRIPT || mode & S_IXUSR
			  : !mode && kind == GIT_WORD_SCRIPT && strpbrk(word, "./")) {
		review_survey_add(place->survey, place->folder, word);
		review_survey_script(place->survey, place->folder, path);
	}
}

void review_survey_command(struct review_survey *survey, const char *folder, const char *command)
{
	git_jailed_command_words(command, add_word, &(struct place){ survey, folder });
}

/* Whether a file is for a shell: it says so in its first line, or names no other interpreter. */
static bool is_shell_script(const char *path, const struct bh_buf *content)
{
	const char *text = bh_buf_text(content), *extension = strrchr(review_name(path) + 1, '.');

	if (strlen(text) != content->size)
		return false;
	if (bh_skip_prefix(text, "#!"))
		return memmem(text, strcspn(text, "\n"), "sh", 2);
	return !extension || review_ends_with(extension, "sh") || bh_streq(extension, ".local");
}

void review_survey_script(struct review_survey *survey, const char *folder, const char *path)
{
	bh_auto(bh_freep) char *key = bh_format("%s\n%s", folder, path);
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	struct stat info = review_stat(path);
	struct bh_err err;

	if (!S_ISREG(info.st_mode) || (size_t)info.st_size > SCRIPT_SIZE_MAX ||
	    bh_path_within(path, "/usr") || survey->scripts.count >= SCRIPTS_MAX ||
	    review_paths_have(&survey->scripts, key))
		return;
	review_paths_add(&survey->scripts, key);
	if (review_read(path, &text, &err) == 0 && is_shell_script(path, &text))
		git_jailed_script_words(bh_buf_text(&text), add_word,
					&(struct place){ survey, folder, true });
}

/* direnv asks again when an .envrc changes, but not when a file that it loads does. */
static void survey_envrc(struct review_survey *survey, const char *folder)
{
	bh_auto(bh_freep) char *path = review_survey_follow(survey, folder, ".envrc", NULL);

	review_survey_script(survey, folder, path);
}

static void add_beneath(const char *rest, void *context)
{
	const struct place *place = context;
	bh_auto(bh_freep) char *path = review_join(place->folder, rest);

	review_survey_add(place->survey, "/", path);
}

static void survey_symlink(struct review_survey *survey, const char *path)
{
	if (review_is_protected(survey->roots, path, true))
		review_survey_add(survey, "/", path);
	else if (!bh_streq(review_name(path), ".git"))
		review_complete_patterns(path, add_beneath, &(struct place){ survey, path });
}

/* A repository above a root may keep its hooks inside it. */
static int survey_above(struct review_survey *survey, const char *path, struct bh_err *err)
{
	bh_auto(bh_freep) char *parent = review_parent(path);

	if (bh_streq(path, "/"))
		return 0;
	survey_envrc(survey, parent);
	return review_survey_work_tree(survey, parent, err) < 0 ? bh_err_result(err)
								: survey_above(survey, parent, err);
}

static bool has_git_dir(const struct review_survey *survey, const char *folder)
{
	for (size_t i = 0; i < survey->repository_count; i++)
		if (bh_streq(survey->repositories[i].git_dir, folder))
			return true;
	return false;
}

static int survey_repositories(struct review_survey *survey,
			       const struct review_landmarks *landmarks, struct bh_err *err)
{
	for (size_t i = 0; i < survey->roots->count; i++)
		if (survey_above(survey, survey->roots->items[i], err) < 0)
			return bh_err_result(err);
	for (size_t i = 0; i < landmarks->work_trees.count; i++)
		if (review_survey_work_tree(survey, landmarks->work_trees.items[i], err) < 0)
			return bh_err_result(err);
	for (size_t i = 0; i < landmarks->git_dirs.count; i++) {
		const char *folder = landmarks->git_dirs.items[i];

		if ((review_has_git_marks(folder) || review_mode(folder, "commondir")) &&
		    !has_git_dir(survey, folder) &&
		    review_survey_repository(survey, NULL, folder, err) < 0)
			return bh_err_result(err);
	}
	return 0;
}

static int survey_for_user(struct review_survey *survey, const struct review_landmarks *landmarks,
			   struct bh_err *err)
{
	const char *home = survey->home ?: getenv("HOME");

	if (home && home[0] == '/')
		review_survey_home(survey, home);
	if (review_survey_git_defaults(survey, err) < 0)
		return bh_err_result(err);
	return survey_repositories(survey, landmarks, err);
}

/* Under sudo, the start-up files that matter are those of whoever owns the files. */
static int survey_for_owner(struct review_survey *survey, const char *root,
			    const struct review_landmarks *landmarks, struct bh_err *err)
{
	uid_t uid = review_stat(root).st_uid;
	const struct passwd *owner = geteuid() == 0 && uid != 0 ? getpwuid(uid) : NULL;
	bh_auto(bh_freep) char *home = owner ? bh_strdup(owner->pw_dir) : NULL;
	bh_auto(review_survey_free) struct review_survey theirs = { survey->roots, .home = home };

	if (home && survey_for_user(&theirs, landmarks, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < theirs.obeyed.count; i++)
		review_paths_add(&survey->obeyed, theirs.obeyed.items[i]);
	for (size_t i = 0; i < theirs.patterns.count; i++)
		review_paths_add(&survey->patterns, theirs.patterns.items[i]);
	return 0;
}

int review_survey_all(struct review_survey *survey, const struct review_landmarks *landmarks,
		      struct bh_err *err)
{
	for (size_t i = 0; i < landmarks->closed.count; i++)
		review_paths_add(&survey->obeyed, landmarks->closed.items[i]);
	for (size_t i = 0; i < landmarks->symlinks.count; i++)
		survey_symlink(survey, landmarks->symlinks.items[i]);
	if (survey_for_user(survey, landmarks, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < survey->roots->count; i++)
		if (survey_for_owner(survey, survey->roots->items[i], landmarks, err) < 0)
			return bh_err_result(err);
	for (size_t i = 0; i < landmarks->envrcs.count; i++)
		survey_envrc(survey, landmarks->envrcs.items[i]);
	review_paths_sort(&survey->obeyed);
	return git_jailed_check(err);
}

/* A policy is stored as JSON, so a name that is not UTF-8 is held with the folder that has it. */
static void add_spellable(struct review_paths *out, const char *path)
{
	bh_auto(bh_freep) char *copy = bh_strdup(path);
	char *next = copy;

	while (*next && bh_utf8_size(next))
		next += bh_utf8_size(next);
	if (*next) {
		*next = '\0';
		*(strrchr(copy, '/') ?: copy) = '\0';
	}
	if (*copy)
		review_paths_add(out, copy);
}

void review_survey_list(const struct review_survey *survey, struct review_paths *out)
{
	const struct review_paths *lists[] = { &survey->git_files, &survey->obeyed,
					       &survey->patterns };

	for (size_t i = 0; i < bh_countof(lists); i++) {
		for (size_t k = 0; k < lists[i]->count; k++) {
			const char *path = lists[i]->items[k];

			/* So that --unprotect still lifts a default. */
			if (!review_is_protected(survey->roots, path, true))
				add_spellable(out, path);
		}
	}
	review_paths_sort(out);
}

void review_survey_free(struct review_survey *survey)
{
	review_paths_free(&survey->git_files);
	review_paths_free(&survey->obeyed);
	review_paths_free(&survey->patterns);
	review_paths_free(&survey->scripts);
	review_parsed_free(survey->parsed);
	for (size_t i = 0; i < survey->repository_count; i++) {
		free(survey->repositories[i].top);
		free(survey->repositories[i].git_dir);
		free(survey->repositories[i].common_dir);
	}
	free(survey->repositories);
	*survey = (struct review_survey){ survey->roots };
}
