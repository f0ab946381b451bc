/*
 * Runs the parsers of what a sandbox wrote in a child process, which can only talk to us. It is
 * started at the first call. If it fails, this call and all later ones answer false or find
 * nothing. For a process with one thread.
 */
#pragma once

#include "git/config.h"
#include "git/objects.h"

/* Fails if the child has, so that what was not found may still be there. */
int git_jailed_check(struct bh_err *err);

/* Each does what the function without "jailed" in its name does. */
bool git_jailed_parse_commit(const struct bh_buf *text, struct git_commit *out);
bool git_jailed_search_tree(const struct bh_buf *tree, size_t id_size, const char *name,
			    struct git_entry *out);
bool git_jailed_todo_is_harmless(const struct bh_buf *text);
bool git_jailed_options_are_harmless(const struct bh_buf *text);
bool git_jailed_paths_are_safe(const struct bh_buf *listing);
void git_jailed_command_words(const char *command, git_word_found *found, void *context);
void git_jailed_script_words(const char *script, git_word_found *found, void *context);

/* Returns a verdict, and may append to out. */
typedef bool git_parser(const struct bh_buf *input, const struct bh_buf *argument,
			struct bh_buf *out);

/* Runs any parser there. out must be empty, and what it gets is untrusted. */
bool git_jailed_run(git_parser *parse, struct bh_reader input, struct bh_reader argument,
		    struct bh_buf *out);
