/*
 * Finds the files that the host obeys unasked, though no pattern names them: what git's
 * configuration points to, and where protected symlinks and the user's start-up files lead. All
 * that it reads in the roots may have been written by an earlier sandbox.
 */
#pragma once

#include "git/config.h"
#include "review/landmarks.h"

struct review_repository {
	char *top; /* of its work tree, or NULL */
	char *git_dir, *common_dir;
};

struct review_parsed;

/* Starts with only the roots set. Every path that it lists lies in a root. */
struct review_survey {
	const struct review_paths *roots; /* the folders that a sandbox can write */
	struct review_paths git_files;	  /* the own files of git's folders */
	struct review_paths obeyed;	  /* all other files */
	struct review_paths patterns;	  /* for repositories that do not exist yet */
	struct review_repository *repositories;
	size_t repository_count;

	/* The rest is private. */
	const char *home; /* NULL for $HOME */
	struct review_paths scripts;
	size_t steps;
	struct review_parsed *parsed;
};

/* Surveys the roots, the repositories around them, and the homes of the user and the roots' owners.
 */
int review_survey_all(struct review_survey *survey, const struct review_landmarks *landmarks,
		      struct bh_err *err);

/* Lists the paths and patterns to hold, without those that the defaults cover. */
void review_survey_list(const struct review_survey *survey, struct review_paths *out);

/* Suits bh_auto. */
void review_survey_free(struct review_survey *survey);

/* Returns where a name leads from a folder, and adds each symlink on the way to out, if any. */
char *review_survey_follow(struct review_survey *survey, const char *folder, const char *name,
			   struct review_paths *out);

/* Adds a file or folder that the host obeys, and where the symlinks in it lead. */
void review_survey_add(struct review_survey *survey, const char *folder, const char *name);

/* These add the files that a shell command, or a script, runs when it is started in a folder. */
void review_survey_command(struct review_survey *survey, const char *folder, const char *command);
void review_survey_script(struct review_survey *survey, const char *folder, const char *path);

/* survey_git.c */

/* Adds one repository. top may be NULL. */
int review_survey_repository(struct review_survey *survey, const char *top, const char *git_dir,
			     struct bh_err *err);

/* Adds the repository that a folder's .git is or names, if any. */
int review_survey_work_tree(struct review_survey *survey, const char *top, struct bh_err *err);

/* Adds what the user's and the system's configuration means to any repository. */
int review_survey_git_defaults(struct review_survey *survey, struct bh_err *err);

/* Whether git reads a file as configuration. */
bool review_survey_parsed(const struct review_survey *survey, const char *path);

void review_parsed_free(struct review_parsed *parsed);

/* Returns the path in a .git or commondir file's text, after a prefix, or NULL. */
char *review_parse_pointer(const struct bh_buf *text, const char *prefix);

/* survey_home.c */

void review_survey_home(struct review_survey *survey, const char *home);
