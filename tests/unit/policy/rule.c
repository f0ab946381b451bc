#include "unit.h"

#include "policy/rule.h"

static void rules_are_read_as_people_write_them(void **unused)
{
	static const char *const cases[][2] = {
		{ "example.com", "example.com" },
		{ " Example.COM. \r", "example.com" },
		{ "example.com/", "example.com" },
		{ "example.com:*", "example.com" },
		{ "*.Example.com:443", "*.example.com:443" },
		{ "example.com.:8000-8099", "example.com:8000-8099" },
		{ "HTTPS://user:pw@Example.com/a/b?c=d:1#e", "example.com:443" },
		{ "http://example.com:8080/simple/", "example.com:8080" },
		{ "https://example.com\\@other.test/", "example.com:443" },
		{ "ssh://git@example.com/repo.git", "example.com:22" },
		{ "git+https://example.com/a/b", "example.com:443" },
		{ "postgres://example.com:5432/db", "example.com:5432" },
		{ "*", "*" },
		{ "*:443", "*:443" },
		{ "192.0.2.7:5432", "192.0.2.7:5432" },
		{ "192.0.2.77/24", "192.0.2.0/24" },
		{ "192.0.2.0/24:80", "192.0.2.0/24:80" },
		{ "::ffff:192.0.2.7", "192.0.2.7" },
		{ "2001:DB8::1", "2001:db8::1" },
		{ "[2001:db8::ff/32]:443", "[2001:db8::/32]:443" },
		{ "http://[2001:db8::1]/x", "[2001:db8::1]:80" },
	};

	for (size_t i = 0; i < bh_countof(cases); i++) {
		char text[POLICY_RULE_TEXT_SIZE];
		struct policy_rule rule;
		struct bh_err err;

		if (policy_rule_parse(cases[i][0], &rule, &err) < 0)
			fail_msg("%s", err.text);
		assert_string_equal(policy_rule_format(&rule, text), cases[i][1]);
	}
}

static void a_bad_rule_is_refused_with_its_cause(void **unused)
{
	static const char *const cases[][2] = {
		{ "", "not a host name" },
		{ "a..b", "not a host name" },
		{ "a b.test", "not a host name" },
		{ "127.1", "not a host name" },
		{ "0x7f000001", "not a host name" },
		{ "010.0.0.1", "not a host name" },
		{ "[::1", "not a host name" },
		{ "*example.com", "a star can only lead" },
		{ "a.*.example.com", "a star can only lead" },
		{ "b\xc3\xbc"
		  "cher.test",
		  "xn--" },
		{ "example.com/private", "not a path" },
		{ "postgres://example.com/db", "give the port" },
		{ "example.com:0", "the port" },
		{ "example.com:65536", "the port" },
		{ "example.com:9-8", "the port" },
		{ "example.com:", "the port" },
		{ "192.0.2.0/33", "from 0 to 32" },
		{ "2001:db8::/129", "from 0 to 128" },
	};

	for (size_t i = 0; i < bh_countof(cases); i++) {
		struct policy_rule rule;
		struct bh_err err;

		assert_int_equal(policy_rule_parse(cases[i][0], &rule, &err), -EINVAL);
		assert_contains(err.text, cases[i][1]);
	}
}

static void a_star_covers_subdomains_and_nothing_that_merely_ends_alike(void **unused)
{
	struct policy_rule rule;
	struct bh_err err;

	assert_int_equal(policy_rule_parse("*.example.com", &rule, &err), 0);
	assert_true(policy_rule_has_name(&rule, "a.example.com"));
	assert_true(policy_rule_has_name(&rule, "a.b.example.com"));
	assert_false(policy_rule_has_name(&rule, "example.com"));
	assert_false(policy_rule_has_name(&rule, "badexample.com"));
	assert_false(policy_rule_has_name(&rule, "a.example.com.test"));
}

static void addresses_have_the_scope_of_where_they_end_up(void **unused)
{
	static const struct {
		const char *address;
		enum policy_scope scope;
	} cases[] = {
		{ "9.255.255.255", POLICY_PUBLIC },
		{ "10.0.0.0", POLICY_PRIVATE },
		{ "172.15.255.255", POLICY_PUBLIC },
		{ "172.31.255.255", POLICY_PRIVATE },
		{ "172.32.0.0", POLICY_PUBLIC },
		{ "192.168.0.1", POLICY_PRIVATE },
		{ "100.64.0.1", POLICY_PRIVATE },
		{ "127.9.9.9", POLICY_PRIVATE },
		{ "0.0.0.0", POLICY_PRIVATE },
		{ "169.254.169.254", POLICY_SPECIAL },
		{ "100.100.100.200", POLICY_SPECIAL },
		{ "168.63.129.16", POLICY_SPECIAL },
		{ "255.255.255.255", POLICY_SPECIAL },
		{ "::", POLICY_PRIVATE },
		{ "::1", POLICY_PRIVATE },
		{ "::ffff:127.0.0.1", POLICY_PRIVATE },
		{ "fd12::1", POLICY_PRIVATE },
		{ "fe80::1", POLICY_SPECIAL },
		{ "fd00:ec2::254", POLICY_SPECIAL },
		{ "64:ff9b::a9fe:a9fe", POLICY_SPECIAL },
		{ "2002:a00:1::", POLICY_PRIVATE },
		{ "64:ff9b::c000:201", POLICY_PUBLIC },
		{ "2001:db8::1", POLICY_PUBLIC },
	};

	for (size_t i = 0; i < bh_countof(cases); i++) {
		struct policy_address address;
		unsigned bits;

		assert_true(policy_address_parse(cases[i].address, &address));
		if (policy_address_scope(&address, &bits) != cases[i].scope)
			fail_msg("%s has the wrong scope", cases[i].address);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(rules_are_read_as_people_write_them),
		cmocka_unit_test(a_bad_rule_is_refused_with_its_cause),
		cmocka_unit_test(a_star_covers_subdomains_and_nothing_that_merely_ends_alike),
		cmocka_unit_test(addresses_have_the_scope_of_where_they_end_up),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
