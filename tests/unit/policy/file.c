#include "layer.h"

#include <stdio.h>
#include <sys/mman.h>

#include "base/fd.h"

static int load(const char *text, Policy__Role role, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = memfd_create("policy", MFD_CLOEXEC);
	bh_auto(bh_message_freep) Policy__File *file = NULL;
	char path[32];

	assert_int_equal(bh_write_all(fd, text, strlen(text)), 0);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	return policy_file_load(path, role, &file, err);
}

static void a_file_saved_on_windows_loads(void **unused)
{
	struct bh_err err;

	assert_int_equal(
		load("\xef\xbb\xbf{\r\n\"version\": 1,\r\n\"allow\": [\"HTTPS://Example.com./\"]\r\n}\r\n",
		     POLICY__ROLE__INSTALLED, &err),
		0);
}

static void null_is_absent_where_that_lifts_no_restriction(void **unused)
{
	struct bh_err err;

	assert_int_equal(
		load("{\"version\": 1, \"description\": null, \"allow\": null, \"secrets\": null}",
		     POLICY__ROLE__INSTALLED, &err),
		0);
	assert_int_equal(load("{\"version\": 1, \"allow\": [null]}", POLICY__ROLE__INSTALLED, &err),
			 -EINVAL);
}

static void an_error_names_the_line_and_the_key(void **unused)
{
	static const char *const cases[][2] = {
		{ "{}", "line 1: version: " },
		{ "{\n\"version\": 2}", "line 2: version: " },
		{ "{\"version\": 1,\n\"alow\": []}", "line 2: alow" },
		{ "{\"version\": 1,\n\"allow\": \"a.test\"}", "line 2: allow" },
		{ "{\"version\": 1,\n\"allow\": [\"a.test\",\n\"b..test\"]}",
		  "line 3: allow: \"b..test\"" },
		{ "{\"version\": 1,\n\"deny\": [\"a.test\"],\n\"deny\": []}", "line 3: deny" },
		{ "{\"version\": 1,\n\n\"protect\": [\"/a\"]}", "line 3: protect: " },
		{ "{\"version\": 1,\n\"unprotect\": [\"README\"]}", "line 2: unprotect: " },
		{ "{\"version\": 1,\n\"deny_paths\": [\"/home/*/.ssh\"]}", "line 2: deny_paths: " },
		{ "{\"version\": 1,\n\"audit\": \"log\"}", "line 2: audit: " },
		{ "{\"version\": 1,\n\"deny_paths\": [\"/home/me/.ssh \"]}",
		  "line 2: deny_paths: " },
		{ "{\"version\": 1, \"limits\": {\n\"memory_mib\": null}}",
		  "line 2: limits.memory_mib: null" },
		{ "{\"version\": 1,\n\"limits\": null}", "line 2: limits: null" },
		{ "{\"version\": 1,\n\"deny\": null}", "line 2: deny: null" },
		{ "{\"version\": 1,\n\"deny\": [\"a.test\", null]}", "line 2: deny[1]: null" },
		{ "{\"version\": 1,\n\"audit\": null}", "line 2: audit: null" },
		{ "{\"version\": 1,\n\"audit\": \"\"}", "line 2: audit: " },
		{ "{\"version\": 1, \"limits\": {\"pids\": 9,\n\"PIDS\": 99}}",
		  "line 2: limits.PIDS: given twice" },
		{ "{\"version\": 1, \"limits\": {\n\"pids\": 0}}", "line 2: limits.pids: " },
		{ "{\"version\": 1, \"secrets\": [\n{\"host\": \"a.test\", \"header\": \"X\"}]}",
		  "line 2: secrets: give either" },
		{ "{\"version\": 1, \"secrets\": [{\"header\": \"X\", \"from_env\": \"A\",\n\"host\": \"*.test\"}]}",
		  "line 2: secrets.host: " },
		{ "{\"version\": 1, \"secrets\": [{\"host\": \"a.test\", \"from_env\": \"A\",\n\"header\": \"host\"}]}",
		  "secrets.header: " },
	};

	for (size_t i = 0; i < bh_countof(cases); i++) {
		struct bh_err err;

		if (load(cases[i][0], POLICY__ROLE__INSTALLED, &err) != -EINVAL)
			fail_msg("%s was not refused", cases[i][0]);
		assert_contains(err.text, cases[i][1]);
	}
}

static void the_administrators_file_cannot_grant(void **unused)
{
	struct bh_err err;

	assert_int_equal(
		load("{\"version\": 1,\n\"allow\": [\"*\"]}", POLICY__ROLE__ADMINISTRATOR, &err),
		-EINVAL);
	assert_contains(err.text, "line 2: allow: ");
}

static void a_name_from_a_tenant_is_never_a_path(void **unused)
{
	static const char *const names[] = { "", ".", "../config", "/etc/passwd", "a/b", "a.json" };

	for (size_t i = 0; i < bh_countof(names); i++) {
		struct bh_err err;
		char *path = NULL;

		assert_int_equal(policy_installed_path(names[i], &path, &err), -EINVAL);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_file_saved_on_windows_loads),
		cmocka_unit_test(null_is_absent_where_that_lifts_no_restriction),
		cmocka_unit_test(an_error_names_the_line_and_the_key),
		cmocka_unit_test(the_administrators_file_cannot_grant),
		cmocka_unit_test(a_name_from_a_tenant_is_never_a_path),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
