#include "unit.h"

#include "base/macro.h"
#include "image/source.h"

static void a_source_gives_a_name(void **unused)
{
	static const char *const cases[][3] = {
		{ "python:3.12", "python:3.12", "docker://python:3.12" },
		{ "docker:24-dind", "docker:24-dind", "docker://docker:24-dind" },
		{ "docker://localhost:5000/a/b:tag", "localhost:5000/a/b:tag" },
		{ "docker-daemon:app:1", "app:1" },
		{ "docker-archive:/a.tar/app.tar.gz", "app" },
		{ "docker-archive:all.tar:team/app:1", "team/app:1" },
		{ "oci:../app/", "app" },
		{ "oci:app:v2", "app:v2" },
		{ "oci:", "" },
	};

	for (size_t i = 0; i < bh_countof(cases); i++) {
		bh_auto(bh_freep) char *name = image_source_name(cases[i][0]);
		bh_auto(bh_freep) char *whole = image_source_for_skopeo(cases[i][0]);

		assert_string_equal(name, cases[i][1]);
		assert_string_equal(whole, cases[i][2] ?: cases[i][0]);
	}
}

static void only_a_registry_on_loopback_needs_no_tls(void **unused)
{
	assert_true(image_source_is_loopback("localhost:5000/a"));
	assert_true(image_source_is_loopback("docker://127.0.0.1/a"));
	assert_false(image_source_is_loopback("localhost:5000"));
	assert_false(image_source_is_loopback("localhost.example/a"));
	assert_false(image_source_is_loopback("127.0.0.1.example/a"));
	assert_false(image_source_is_loopback("example.test/localhost/a"));
	assert_false(image_source_is_loopback("oci:localhost/a"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_source_gives_a_name),
		cmocka_unit_test(only_a_registry_on_loopback_needs_no_tls),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
