/* What a sandbox wrote for git, and what a jailed git says of it: one input for every parser. */
#include "fuzz.h"

#include "git/objects.h"
#include "review/survey.h"

static void check_word(const char *word, enum git_word kind, void *context)
{
	if (strlen(word) > *(const size_t *)context + strlen("manifest.scm"))
		abort();
}

/* The input's halves are listings of two versions. A version is no change from itself. */
static void judge_configs(const uint8_t *data, size_t size)
{
	bh_auto(git_config_free) struct git_config old = { 0 };
	bh_auto(git_config_free) struct git_config new = { 0 };

	bh_buf_append(&old.text, data, size / 2);
	bh_buf_append(&new.text, data + size / 2, size - size / 2);
	git_config_split(&old);
	git_config_split(&new);
	git_config_change_is_harmless(&old, &new, "core.worktree");
	if (!old.malformed && old.count < 1000 && !git_config_change_is_harmless(&old, &old, NULL))
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	bh_auto(bh_buf_free) struct bh_buf input = { 0 };
	struct git_commit commit;
	struct git_entry entry;
	const char *text;

	bh_buf_append(&input, data, size);
	text = bh_buf_text(&input);
	judge_configs(data, size);
	git_todo_is_harmless(text, size);
	git_options_are_harmless(text, size);
	git_path_is_plain(text);
	git_paths_are_safe((struct bh_reader){ data, size });
	git_command_words(text, check_word, &size);
	git_script_words(text, check_word, &size);
	git_parse_commit(text, &commit);
	git_search_tree((struct bh_reader){ data, size }, size % 2 ? 20 : 32, "a", &entry);
	free(review_parse_pointer(&input, "gitdir: "));
	return 0;
}
