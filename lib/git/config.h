/*
 * git's configuration files, which may be hostile. The host's own git parses them, in a jail, so
 * that we see the settings that it would see.
 */
#pragma once

#include "base/buffer.h"
#include "base/err.h"

#define GIT_CONFIG_SIZE_MAX (4 * BH_MIB)

struct git_setting {
	const char *key;   /* section.subsection.name, with the first and last in lower case */
	const char *value; /* NULL for a bare name, which means true */
};

/* Starts as { 0 }. */
struct git_config {
	struct git_setting *settings;
	size_t count;
	bool malformed; /* git stopped at a mistake, after these settings */
	struct bh_buf text;
};

/* Parses one file, and follows none of its includes. */
int git_config_parse(const void *data, size_t size, struct git_config *out, struct bh_err *err);

/* Splits the output of `git config --list -z`, which is in config->text. */
void git_config_split(struct git_config *config);

/* Suits bh_auto. */
void git_config_free(struct git_config *config);

/* Returns the last setting with a key, or NULL. */
const struct git_setting *git_config_find(const struct git_config *config, const char *key);

/* Whether a key has a form such as "core.editor", "remote.*.url", "color.*" or "diff.*.*". */
bool git_key_is(const char *key, const char *form);

/* harmless.c. These are pure functions. */

/* Whether a setting is known to run nothing, and to lead git to no other file. */
bool git_setting_is_harmless(const struct git_setting *setting);

/*
 * Whether two versions differ only in harmless settings, and send no remote or submodule elsewhere.
 * The caller judges the settings with the key in except, which may be NULL.
 */
bool git_config_change_is_harmless(const struct git_config *old, const struct git_config *new,
				   const char *except);

/* Whether a path is relative, has only ordinary characters, and has no part "..", "." or ".git". */
bool git_path_is_plain(const char *path);

/* Whether all the paths in `git ls-files -z` stay in the work tree, and out of any .git. */
bool git_paths_are_safe(struct bh_reader listing);

/* Whether the list of commands of a rebase or a cherry-pick runs no program. */
bool git_todo_is_harmless(const char *text, size_t size);

/* The same for the files in which a rebase or `git am` keeps its strategy and its options. */
bool git_options_are_harmless(const char *text, size_t size);

/* scripts.c. These are pure functions too. */

enum git_word {
	GIT_WORD_SCRIPT,   /* the command would run a file of this name */
	GIT_WORD_ARGUMENT, /* it might, if the file is executable */
};

typedef void git_word_found(const char *word, enum git_word kind, void *context);

/*
 * Calls found for each word of a shell command that may name a file. What a leading variable or
 * substitution stands for is unknown, so it becomes ".", but for $HOME, which becomes "~".
 */
void git_command_words(const char *command, git_word_found *found, void *context);

/* Does the same for each line that is no comment. */
void git_script_words(const char *script, git_word_found *found, void *context);
