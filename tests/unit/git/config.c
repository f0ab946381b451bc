#include "unit.h"

#include "git/config.h"

#define FORK "[remote \"fork\"]\nurl = https://other.test/a.git\n"
#define ORIGIN "[remote \"origin\"]\nurl = https://example.test/a.git\n"

static bool is_harmless(const char *old_text, const char *new_text)
{
	bh_auto(git_config_free) struct git_config old = { 0 };
	bh_auto(git_config_free) struct git_config new = { 0 };
	struct bh_err err;

	assert_works(git_config_parse(old_text, strlen(old_text), &old, &err));
	assert_works(git_config_parse(new_text, strlen(new_text), &new, &err));
	return git_config_change_is_harmless(&old, &new, NULL);
}

static void everyday_settings_are_harmless(void **unused)
{
	assert_true(is_harmless("", "[core]\nbare = false\n[user]\nname = Zoë O'Neil\n" ORIGIN));
	assert_true(is_harmless(ORIGIN, ORIGIN
				"[branch \"a/b\"]\nremote = origin\nmerge = refs/heads/a/b"));
	assert_true(is_harmless("", BH_BYTE_ORDER_MARK "[pull] \r\n\trebase = true \r\n"));
	assert_true(
		is_harmless("[core]\npager = less\n", "[core]\npager = less\n[gc]\nauto = 0\n"));
	assert_true(is_harmless(ORIGIN, ORIGIN
				"[remote \"b\"]\nurl = ../b\n[branch \"main\"]\nremote = b"));
}

static void settings_that_run_or_load_something_are_not(void **unused)
{
	static const char *const texts[] = {
		"[core]\nfsmonitor = x",
		"[CORE] HooksPath = x",
		"[include]\npath = x",
		"[alias]\nst = !x",
		"[filter \"a\"]\nclean = x",
		"[user]\nname = a\\\n\n[core]\npager = x",
		"[remote \"a\"]\nurl = ext::sh -c x",
		"[remote \"a\"]\nurl = ssh://-oProxyCommand=x/y",
		"[remote \"a\"]\nurl = helper://x",
		"[submodule \"a\"]\nupdate = !x",
		"[submodule \"../hooks\"]\nactive",
		"[options]\nstrategy = mine",
		"[unknown]\nsetting = 1",
		"[core",
	};

	for (size_t i = 0; i < bh_countof(texts); i++)
		if (is_harmless("", texts[i]))
			fail_msg("accepted %s", texts[i]);
}

static void dropping_or_reordering_such_a_setting_is_not(void **unused)
{
	assert_false(is_harmless("[core]\nhooksPath = /dev/null\n", ""));
	assert_false(
		is_harmless("[core]\npager = a\npager = b\n", "[core]\npager = b\npager = a\n"));
}

static void sending_the_next_push_elsewhere_is_not(void **unused)
{
	assert_false(is_harmless(ORIGIN, "[remote \"origin\"]\nurl = https://other.test/a.git\n"));
	assert_false(is_harmless(ORIGIN, "[remote \"b\"]\nurl = https://other.test/a.git\n"));
	assert_false(is_harmless(FORK, FORK ORIGIN));
	assert_false(is_harmless(FORK ORIGIN "[branch \"a\"]\nremote = origin",
				 FORK ORIGIN "[branch \"a\"]\nremote = fork"));
	assert_false(is_harmless(FORK ORIGIN, FORK ORIGIN "[branch \"a\"]\npushRemote = fork"));
	assert_true(is_harmless(FORK ORIGIN, FORK ORIGIN "[branch \"a\"]\nremote = fork"));
	assert_false(is_harmless(ORIGIN, ORIGIN "url = https://other.test/a.git\n"));
	assert_false(is_harmless(ORIGIN, ORIGIN "[branch \"main\"]\npushRemote = other.test:a"));
	assert_false(
		is_harmless(ORIGIN, ORIGIN
			    "[remote \"b\"]\nurl = other.test:a\n[branch \"main\"]\nremote = b"));
}

#define WHOLE(text) (text), sizeof(text) - 1

static void a_rebase_is_harmless_unless_it_runs_a_program(void **unused)
{
	assert_true(git_todo_is_harmless(WHOLE("pick 1a2b exec x\r\n\n# exec y\nf 3c4d\n")));
	assert_false(git_todo_is_harmless(WHOLE("pick 1a2b\n  exec make\n")));
	assert_false(git_todo_is_harmless(WHOLE("x make")));
	assert_false(git_todo_is_harmless(WHOLE("noop\0\nexec make")));
	assert_true(git_options_are_harmless(WHOLE("ort\n")));
	assert_true(git_options_are_harmless(WHOLE(" '--whitespace=fix'\n")));
	assert_false(git_options_are_harmless(WHOLE("theirs\n")));
	assert_false(git_options_are_harmless(WHOLE(" '--directory=.git/hooks'\n")));
}

static void note_script(const char *word, enum git_word kind, void *context)
{
	if (kind == GIT_WORD_SCRIPT)
		bh_buf_printf(context, "%s;", word);
}

static void commands_name_their_scripts(void **unused)
{
	static const char *const cases[][2] = {
		{ "!./a.sh --flag b", "./a.sh;" },
		{ "python3.11 -u \"my tool.py\" %f", "my tool.py;" },
		{ "A=1 exec \"$(git rev-parse --show-toplevel)/bin/x\" && sh y.sh",
		  "./bin/x;y.sh;" },
		{ ". $HOME/dots/env", "~/dots/env;" },
		{ "less -R", "" },
	};

	for (size_t i = 0; i < bh_countof(cases); i++) {
		bh_auto(bh_buf_free) struct bh_buf found = { 0 };

		git_command_words(cases[i][0], note_script, &found);
		assert_string_equal(bh_buf_text(&found), cases[i][1]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(everyday_settings_are_harmless),
		cmocka_unit_test(settings_that_run_or_load_something_are_not),
		cmocka_unit_test(dropping_or_reordering_such_a_setting_is_not),
		cmocka_unit_test(sending_the_next_push_elsewhere_is_not),
		cmocka_unit_test(a_rebase_is_harmless_unless_it_runs_a_program),
		cmocka_unit_test(commands_name_their_scripts),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
