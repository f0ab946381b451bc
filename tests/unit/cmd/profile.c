#include "do/profile_flags.h"

#include "base/message.h"
#include "scratch.h"

struct args {
	struct cli_list allow, env, mounts, profiles;
	const char *memory, *policy, *workspace;
	bool private;
};

static const struct cli_option options[] = {
	CLI_LIST("allow", 0, struct args, allow, "", ""),
	CLI_LIST("env", 'e', struct args, env, "", ""),
	CLI_LIST("mount", 0, struct args, mounts, "", ""),
	CLI_LIST("profile", 'p', struct args, profiles, "", ""),
	CLI_STRING("memory", 'm', struct args, memory, "", ""),
	CLI_STRING("policy", 0, struct args, policy, "", ""),
	CLI_STRING("workspace", 'w', struct args, workspace, "", ""),
	CLI_FLAG("private", 0, struct args, private, ""),
	CLI_END,
};

static const struct cli_command command = { .options = options, .args_size = sizeof(struct args) };

static struct profile_set set;
static struct args args;
static struct bh_err err;

static int tear_down(void **unused)
{
	cli_free_args(options, &args);
	args = (struct args){ 0 };
	profile_set_free(&set);
	return remove_scratch(unused);
}

static void write_profile(const char *name, const char *content)
{
	bh_auto(bh_freep) char *script = bh_format(
		"mkdir -p .config/bulkhead/profiles; echo '{%s}' >.config/bulkhead/profiles/%s.json",
		content, name);

	shell(script);
}

#define FLAGS(...) "\"version\": 1, \"flags\": [" #__VA_ARGS__ "]"

/* Returns the flags that args would be saved as. */
static const char *saved(void)
{
	bh_auto(bh_message_freep) Profile__File *file = bh_message_new(&profile__file__descriptor);
	static struct bh_buf text;

	bh_buf_free(&text);
	assert_works(profile_put_flags(file, options, &args, &err));
	for (size_t i = 0; i < file->n_flags; i++)
		bh_buf_printf(&text, "%s%s", i ? " " : "", file->flags[i]);
	return bh_buf_text(&text);
}

static void profiles_add_up_and_the_command_line_has_the_last_word(void **unused)
{
	write_profile("base", FLAGS("--allow", "a", "-m", "1g", "--private"));
	write_profile("one", FLAGS("-m=2g", "-p", "base", "--mount=~/data:/data"));
	write_profile("two", FLAGS("-p", "base", "--allow=b", "-e", "UNSET", "-e", "HOME"));
	assert_works(profile_set_add(&set, "one", &command, &err));
	assert_works(profile_set_add(&set, "two", &command, &err));
	assert_works(profile_set_parse(
		&set, &command, (char *[]){ "--allow=c", "--private=false", "ls", "-m", NULL },
		&args, &err));
	assert_string_equal(
		saved(), expand("--allow=a --allow=b --allow=c --env=HOME "
				"--mount=~/data:/data --profile=base --profile=base --memory=2g"));
}

static void a_profile_may_have_a_byte_order_mark_and_crlf(void **unused)
{
	write_profile("edited", FLAGS("--allow=a"));
	shell("sed -i 's/^/\\xef\\xbb\\xbf/; s/$/ \\r/' .config/bulkhead/profiles/edited.json");
	assert_works(profile_set_add(&set, "edited", &command, &err));
	assert_string_equal(set.words[0], "--allow=a");
}

static void paths_are_saved_absolute(void **unused)
{
	assert_int_equal(chdir(home), 0);
	args.policy = "rules.json";
	assert_string_equal(saved(), expand("--policy=~/rules.json"));
	assert_int_equal(chdir("/"), 0);
}

static void a_mistake_is_refused_with_the_files_name(void **unused)
{
	static const char *const cases[][2] = {
		{ "\"version\": 2, \"new\": 1", "has version 2, and this release reads version 1" },
		{ "\"version\": 1, \"flag\": []", "flag" },
		{ FLAGS() ", \"secrets\": [{\"host\": \"a\", \"header\": \"b\"}]", "give either" },
		{ FLAGS("--unknown"), "not defined: -unknown" },
		{ FLAGS("--allow"), "needs an argument" },
		{ FLAGS("word"), "\"word\" is not a flag" },
		{ FLAGS("--mount=data"), "paths start with /" },
		{ FLAGS("-w", "/"), "cannot have --workspace" },
		{ FLAGS("-p", "missing"), "no profile \"missing\"" },
		{ FLAGS("-p", "../bad"), "a profile's name has" },
		{ FLAGS("-p", "back"), "leads back to itself" },
	};

	write_profile("back", FLAGS("-p", "bad"));
	for (size_t i = 0; i < bh_countof(cases); i++) {
		write_profile("bad", cases[i][0]);
		assert_true(profile_set_add(&set, "bad", &command, &err) < 0);
		assert_contains(err.text, "/bad.json");
		assert_contains(err.text, cases[i][1]);
	}
}

static void a_second_policy_does_not_replace_a_profiles(void **unused)
{
	write_profile("strict", FLAGS("--policy=/strict.json"));
	assert_works(profile_set_add(&set, "strict", &command, &err));
	assert_int_equal(profile_set_parse(&set, &command, (char *[]){ "--policy=/lax.json", NULL },
					   &args, &err),
			 -EINVAL);
	assert_contains(err.text, "a profile gives /strict.json");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_scratch, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(profiles_add_up_and_the_command_line_has_the_last_word),
		TEST(a_profile_may_have_a_byte_order_mark_and_crlf),
		TEST(paths_are_saved_absolute),
		TEST(a_mistake_is_refused_with_the_files_name),
		TEST(a_second_policy_does_not_replace_a_profiles),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
