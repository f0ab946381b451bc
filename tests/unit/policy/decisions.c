#include <stdio.h>

#include "layer.h"
#include "policy/headers.h"

static struct policy_reason why;

static bool connects(const struct policy *policy, const char *name, const char *address_text,
		     uint16_t port)
{
	struct policy_address address;

	assert_true(!address_text || policy_address_parse(address_text, &address));
	return policy_may_connect(policy, name, address_text ? &address : NULL, port, &why);
}

static bool protects(const struct policy *policy, const char *pattern)
{
	bh_auto(bh_freep) const char **patterns = NULL;

	for (size_t count = policy_protected(policy, &patterns); count > 0; count--)
		if (bh_streq(patterns[count - 1], pattern))
			return true;
	return false;
}

/* clang-format off */

static void nothing_is_allowed_by_default_and_a_refusal_names_the_rule(void **unused)
{
	bh_auto(policy_freep) struct policy *flags = policy_new();
	bh_auto(policy_freep) struct policy *installed = policy_new();

	LAYER(flags, COMMAND_LINE, "the command line", "allow": []);
	LAYER(installed, INSTALLED, "p.json", "allow": []);
	assert_false(policy_may_look_up(flags, "Example.COM.", &why));
	assert_string_equal(why.text, "no rule allows it: add --allow example.com");
	assert_false(connects(installed, NULL, "2001:db8::1", 22));
	assert_string_equal(why.text, "no rule allows it: add \"[2001:db8::1]:22\" to \"allow\" in p.json");
}

static void a_name_opens_its_ports_and_not_its_address(void **unused)
{
	bh_auto(policy_freep) struct policy *policy = policy_new();

	LAYER(policy, INSTALLED, "p", "allow": ["a.test:443"]);
	assert_true(policy_may_look_up(policy, "A.test.", &why));
	assert_true(connects(policy, "a.test", "192.0.2.1", 443));
	assert_false(connects(policy, "a.test", "192.0.2.1", 80));
	assert_false(connects(policy, "b.test", "192.0.2.1", 443));
	assert_false(connects(policy, NULL, "192.0.2.1", 443));
	assert_false(connects(policy, "a.test\n", "192.0.2.1", 443));
}

static void private_addresses_need_the_switch_or_their_range(void **unused)
{
	bh_auto(policy_freep) struct policy *plain = policy_new();
	bh_auto(policy_freep) struct policy *switched = policy_new();

	LAYER(plain, COMMAND_LINE, "c", "allow": ["a.test", "*", "0.0.0.0/0", "::/0", "10.1.0.0/16:443"]);
	LAYER(switched, COMMAND_LINE, "c", "allow": ["a.test"], "allow_private": true);
	assert_false(connects(plain, "a.test", "127.0.0.1", 443));
	assert_contains(why.text, "add --allow 127.0.0.1:443 or --allow-private");
	assert_false(connects(plain, NULL, "fd12::1", 443));
	assert_false(connects(plain, "a.test", "10.1.2.3", 80));
	assert_true(connects(plain, "a.test", "10.1.2.3", 443));
	assert_true(connects(plain, NULL, "10.1.2.3", 443));
	assert_true(connects(switched, "a.test", "127.0.0.1", 443));
	assert_false(connects(switched, NULL, "127.0.0.1", 443));
}

static void a_denial_of_loopback_covers_the_unspecified_address(void **unused)
{
	bh_auto(policy_freep) struct policy *policy = policy_new();

	LAYER(policy, ADMINISTRATOR, "denials", "deny": ["127.0.0.0/8:2375", "[::1]:2375"]);
	assert_false(connects(policy, NULL, "0.0.0.0", 2375));
	assert_false(connects(policy, "a.test", "::", 2375));
	assert_true(connects(policy, NULL, "0.0.0.0", 80));
}

static void link_local_and_metadata_need_their_own_range(void **unused)
{
	bh_auto(policy_freep) struct policy *wide = policy_new();
	bh_auto(policy_freep) struct policy *exact = policy_new();

	LAYER(wide, INSTALLED, "p", "allow": ["*", "0.0.0.0/0", "100.64.0.0/10", "fc00::/7"], "allow_private": true);
	LAYER(exact, INSTALLED, "p", "allow": ["169.254.0.0/16:80"]);
	assert_false(connects(wide, "a.test", "169.254.169.254", 80));
	assert_contains(why.text, "link-local or metadata");
	assert_false(connects(wide, NULL, "100.100.100.200", 80));
	assert_false(connects(wide, NULL, "fd00:ec2::254", 80));
	assert_false(connects(wide, NULL, "64:ff9b::169.254.169.254", 80));
	assert_true(connects(exact, NULL, "169.254.169.254", 80));
}

static void nothing_overrides_the_administrator(void **unused)
{
	bh_auto(policy_freep) struct policy *policy = policy_new();

	LAYER(policy, ADMINISTRATOR, "denials", "deny": ["*.bad.test", "198.51.100.0/24", "*:25"], "protect": ["CLAUDE.md"]);
	assert_true(connects(policy, "a.test", "10.0.0.1", 80));
	LAYER(policy, COMMAND_LINE, "c", "allow": ["*", "x.bad.test", "198.51.100.7"], "unprotect": ["CLAUDE.md", ".git"]);
	assert_false(policy_may_look_up(policy, "x.bad.test", &why));
	assert_string_equal(why.text, "denied by the rule \"*.bad.test\" of denials");
	assert_false(connects(policy, "a.test", "198.51.100.7", 443));
	assert_false(connects(policy, NULL, "64:ff9b::198.51.100.7", 443));
	assert_false(connects(policy, "a.test", "192.0.2.1", 25));
	assert_true(policy_may_look_up(policy, "a.test", &why));
	assert_true(protects(policy, "CLAUDE.md"));
	assert_false(protects(policy, ".git/hooks"));
	assert_true(protects(policy, ".gitconfig"));
}

static void a_second_policy_only_tightens(void **unused)
{
	bh_auto(policy_freep) struct policy *policy = policy_new();
	struct bh_err err;

	LAYER(policy, INSTALLED, "operator", "allow": ["a.test", "b.test"], "limits": {"pids": 50, "timeout_s": 9});
	LAYER(policy, INSTALLED, "tenant", "allow": ["b.test", "c.test"], "allow_private": true, "unprotect": [".bashrc"],
	      "limits": {"pids": 99, "memory_mib": 64, "timeout_s": 5}, "secrets": [{"host": "b.test", "header": "X", "from_env": "PATH"}]);
	assert_false(connects(policy, "a.test", NULL, 80));
	assert_true(connects(policy, "b.test", NULL, 80));
	assert_false(connects(policy, "c.test", NULL, 80));
	assert_false(connects(policy, "b.test", "10.0.0.1", 80));
	assert_true(protects(policy, ".bashrc"));
	assert_int_equal(policy_limits(policy).pids, 50);
	assert_int_equal(policy_limits(policy).memory_mib, 64);
	assert_int_equal(policy_limits(policy).timeout_s, 5);
	assert_int_equal(policy_read_secrets(policy, &err), -EINVAL);
	assert_string_equal(err.text, "tenant: its secrets would loosen operator");
}

static const char *headers(const struct policy *policy, const char *name, uint16_t port)
{
	bh_auto(bh_message_freep) Policy__HostHeaders *list = policy_headers(policy, name, port);
	static char text[100];
	int size = 0;

	text[0] = '\0';
	for (size_t i = 0; i < list->n_headers; i++)
		size += snprintf(text + size, sizeof(text) - size, "%s=%s ", list->headers[i]->name,
				 list->headers[i]->value);
	return text;
}

static void a_secret_goes_to_one_host_over_https_and_survives_packing(void **unused)
{
	bh_auto(policy_freep) struct policy *policy = policy_new();
	bh_auto(policy_freep) struct policy *gates = NULL;
	bh_auto(bh_buf_free) struct bh_buf packed = { 0 };
	struct bh_err err;

	LAYER(policy, INSTALLED, "p", "allow": ["a.test"],
	      "secrets": [{"host": "A.test", "header": "Authorization", "prefix": "Bearer ", "from_env": "THE_TOKEN"}]);
	setenv("THE_TOKEN", "one\r\nHost: two", 1);
	assert_int_equal(policy_read_secrets(policy, &err), -EINVAL);
	assert_null(strstr(err.text, "two"));
	setenv("THE_TOKEN", "\xef\xbb\xbftoken\r\n", 1);
	assert_int_equal(policy_read_secrets(policy, &err), 0);

	policy_pack(policy, &packed);
	assert_int_equal(policy_unpack(packed.data, packed.size, &gates, &err), 0);
	assert_true(connects(gates, "a.test", NULL, 443));
	assert_string_equal(headers(gates, "a.test", 443), "Authorization=Bearer token ");
	assert_string_equal(headers(gates, "a.test", 80), "");
	assert_string_equal(headers(gates, "x.a.test", 443), "");
}

static void a_tenants_closest_rule_adds_headers_and_replaces_no_secret(void **unused)
{
	bh_auto(policy_freep) struct policy *policy = policy_new();
	struct bh_err err;

	LAYER(policy, COMMAND_LINE, "p", "allow": ["a.test"],
	      "secrets": [{"host": "a.test", "header": "Key", "from_env": "THE_TOKEN"}],
	      "narrowing": {"hosts": [
		      {"host": "*.test", "headers": [{"name": "KEY", "value": "wide"}, {"name": "W", "value": "1"}]},
		      {"host": "*.b.test", "headers": [{"name": "Key", "value": "deep"}]},
		      {"host": "C.b.test"},
		      {"host": "d.test:8443", "headers": [{"name": "Key", "value": "port"}]}]});
	setenv("THE_TOKEN", "token", 1);
	assert_int_equal(policy_read_secrets(policy, &err), 0);
	assert_string_equal(headers(policy, "a.test", 443), "Key=token W=1 ");
	assert_string_equal(headers(policy, "b.test", 443), "KEY=wide W=1 ");
	assert_string_equal(headers(policy, "x.y.B.test.", 443), "Key=deep ");
	assert_string_equal(headers(policy, "c.b.test", 443), "");
	assert_string_equal(headers(policy, "d.test", 8443), "Key=port ");
	assert_string_equal(headers(policy, "b.test", 8443), "");
	assert_string_equal(headers(policy, "test", 443), "");
	assert_string_equal(headers(policy, "", 443), "");
	assert_false(connects(policy, "d.test", NULL, 8443));
}

static void a_denied_path_rules_out_what_holds_it_and_what_it_holds(void **unused)
{
	bh_auto(policy_freep) struct policy *policy = policy_new();

	LAYER(policy, ADMINISTRATOR, "denials", "deny_paths": ["/no-such/keys/"]);
	assert_false(policy_gates(policy));
	assert_false(policy_may_share(policy, "/no-such/keys", &why));
	assert_false(policy_may_share(policy, "/no-such/keys/a", &why));
	assert_false(policy_may_share(policy, "/no-such", &why));
	assert_true(policy_may_share(policy, "/no-such/keysake", &why));

	LAYER(policy, INSTALLED, "linked", "deny_paths": ["/var/run/no-such.sock", "/gone/./a/../b"]);
	assert_false(policy_may_share(policy, "/run", &why));
	assert_false(policy_may_share(policy, "/gone/b", &why));
}

static void a_service_is_allowed_and_denied_with_its_host(void **unused)
{
	bh_auto(policy_freep) struct policy *policy = policy_new();

	LAYER(policy, INSTALLED, "p", "allow": ["a.test:1", "*.b.test", "c.test"], "deny": ["*.c.test", "x.b.test"]);
	assert_true(policy_may_look_up_service(policy, "_ldap._tcp.a.test", "a.test", &why));
	assert_true(policy_may_look_up_service(policy, "_ldap._tcp.b.test", "b.test", &why));
	assert_false(policy_may_look_up_service(policy, "_ldap._tcp.c.test", "c.test", &why));
	assert_false(policy_may_look_up_service(policy, "_ldap._tcp.x.b.test", "x.b.test", &why));
	assert_false(policy_may_look_up_service(policy, "_ldap._tcp.d.test", "d.test", &why));
}

static void a_name_without_an_address_passes_no_rule_about_addresses(void **unused)
{
	bh_auto(policy_freep) struct policy *policy = policy_new();

	LAYER(policy, COMMAND_LINE, "flags", "allow": ["*", "a.test"], "deny": ["192.0.2.0/24:22", "a.test:25"]);
	assert_true(policy_may_connect_unresolved(policy, "a.test", 443, &why));
	assert_false(policy_may_connect_unresolved(policy, "a.test", 25, &why));
	assert_false(policy_may_connect_unresolved(policy, "", 443, &why));
	assert_false(policy_may_connect_unresolved(policy, "b.test", 443, &why));
	assert_contains(why.text, "add --allow b.test:443 or --allow-private");
	assert_false(policy_may_connect_unresolved(policy, "a.test", 22, &why));
	assert_contains(why.text, "\"192.0.2.0/24:22\" of flags cannot be checked");
}

static void a_refusal_says_whether_any_rule_asked_for_the_destination(void **unused)
{
	bh_auto(policy_freep) struct policy *policy = policy_new();
	struct policy_address loopback;

	assert_true(policy_address_parse("127.0.0.1", &loopback));
	LAYER(policy, COMMAND_LINE, "flags", "allow": ["*:3000", "localhost:5432"], "deny": ["127.0.0.1:22"]);
	assert_true(!policy_may_connect(policy, NULL, &loopback, 80, &why) && why.by_default);
	assert_true(!policy_may_connect(policy, "localhost", &loopback, 3000, &why) && why.by_default);
	assert_false(policy_may_connect(policy, "localhost", &loopback, 5432, &why) || why.by_default);
	assert_false(policy_may_connect(policy, "localhost", &loopback, 22, &why) || why.by_default);
}

static void one_empty_allowlist_allows_nothing_and_denials_are_none(void **unused)
{
	bh_auto(policy_freep) struct policy *policy = policy_new();

	LAYER(policy, ADMINISTRATOR, "denials", "deny": ["b.test"]);
	LAYER(policy, INSTALLED, "p", "allow": ["a.test"]);
	assert_false(policy_allows_nothing(policy));
	LAYER(policy, COMMAND_LINE, "flags", "allow": []);
	assert_true(policy_allows_nothing(policy));
}

/* clang-format on */

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(nothing_is_allowed_by_default_and_a_refusal_names_the_rule),
		cmocka_unit_test(a_name_opens_its_ports_and_not_its_address),
		cmocka_unit_test(private_addresses_need_the_switch_or_their_range),
		cmocka_unit_test(a_denial_of_loopback_covers_the_unspecified_address),
		cmocka_unit_test(link_local_and_metadata_need_their_own_range),
		cmocka_unit_test(nothing_overrides_the_administrator),
		cmocka_unit_test(a_second_policy_only_tightens),
		cmocka_unit_test(a_secret_goes_to_one_host_over_https_and_survives_packing),
		cmocka_unit_test(a_tenants_closest_rule_adds_headers_and_replaces_no_secret),
		cmocka_unit_test(a_denied_path_rules_out_what_holds_it_and_what_it_holds),
		cmocka_unit_test(a_service_is_allowed_and_denied_with_its_host),
		cmocka_unit_test(a_name_without_an_address_passes_no_rule_about_addresses),
		cmocka_unit_test(a_refusal_says_whether_any_rule_asked_for_the_destination),
		cmocka_unit_test(one_empty_allowlist_allows_nothing_and_denials_are_none),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
