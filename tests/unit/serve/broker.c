#include <sys/mman.h>

#include "base/alloc.h"
#include "capacity.h"
#include "json/json.h"
#include "protocol/serve_launch.h"
#include "protocol/serve_page.h"
#include "rules.h"
#include "traffic.h"
#include "unit.h"

#define RULE(host, name, value)                                                             \
	"{\"rules\": {\"" host "\": [{\"transform\": {\"headers\": {\"" name "\": \"" value \
	"\"}}}]}}"

static void *from_json(const ProtobufCMessageDescriptor *type, const char *text)
{
	void *message = NULL;
	struct bh_err err;

	assert_works(json_decode(text, strlen(text), type, 0, &message, &err));
	return message;
}

static bool reaches(Policy__File *operators, const char *asked, const char *name, const char *to)
{
	bh_auto(bh_message_freep) Serve__Network *network =
		from_json(&serve__network__descriptor, asked);
	bh_auto(policy_freep) struct policy *policy = policy_new();
	struct policy_address address;
	struct policy_reason why;
	struct bh_err err;

	assert_works(rules_check(network, &err));
	assert_true(policy_address_parse(to, &address));
	policy_add(policy, POLICY__ROLE__COMMAND_LINE, "test", rules_policy(operators, network));
	return (!name || policy_may_look_up(policy, name, &why)) &&
	       policy_may_connect(policy, name, &address, 443, &why);
}

static void a_tenant_can_only_take_away(void **unused)
{
	bh_auto(bh_message_freep) Policy__File *open =
		from_json(&policy__file__descriptor, "{\"allow\": [\"*\"]}");
	bh_auto(bh_message_freep) Policy__File *one =
		from_json(&policy__file__descriptor, "{\"allow\": [\"a.example\"]}");
	const char *list =
		"{\"denyOut\": [\"0.0.0.0/0\"], \"allowOut\": [\"*.example\", \"10.0.0.1\", \"169.254.0.1\"]}";
	const char *hole = "{\"denyOut\": [\"192.0.2.0/24\"], \"allowOut\": [\"192.0.2.1\"]}";

	assert_true(reaches(open, "{}", "b.test", "192.0.2.1"));
	assert_true(reaches(open, list, "b.example", "192.0.2.1"));
	assert_false(reaches(open, list, "b.test", "192.0.2.1"));
	assert_false(reaches(open, list, NULL, "2001:db8::1"));
	assert_false(reaches(open, list, NULL, "10.0.0.1"));
	assert_false(reaches(open, list, NULL, "169.254.0.1"));
	assert_false(reaches(open, list, "b.example", "127.0.0.1"));
	assert_true(reaches(one, list, "a.example", "192.0.2.1"));
	assert_false(reaches(one, list, "b.example", "192.0.2.1"));
	assert_true(reaches(open, hole, NULL, "192.0.2.1"));
	assert_false(reaches(open, hole, "b.test", "192.0.2.2"));
	assert_false(reaches(open, "{\"allow_internet_access\": false}", "b.test", "192.0.2.1"));
	assert_true(reaches(open, "{\"allowOut\": [\"192.0.2.2\"]}", "b.test", "192.0.2.1"));
	assert_true(reaches(open, "{\"allowOut\": [\"b.test:443\"]}", "b.test", "192.0.2.1"));
	assert_false(reaches(open, "{\"allowOut\": [\"a.test\"]}", "b.test", "192.0.2.1"));
	assert_false(reaches(one, RULE("b.test", "A", "b"), "b.test", "192.0.2.1"));
}

static void only_a_rule_of_its_own_opens_the_hosts_public_address(void **unused)
{
	bh_auto(bh_message_freep) Policy__File *operators =
		from_json(&policy__file__descriptor, "{\"allow\": [\"*\", \"192.0.2.2:443\"]}");
	const char *const own[] = { "192.0.2.1", "192.0.2.2", "2001:db8::1" };
	struct policy_address address;

	for (size_t i = 0; i < bh_countof(own); i++) {
		assert_true(policy_address_parse(own[i], &address));
		rules_shield(operators, &address);
		assert_int_equal(
			reaches(operators, "{\"allowOut\": [\"0.0.0.0/0\"]}", "a.test", own[i]),
			i == 1);
	}
	assert_true(reaches(operators, "{}", NULL, "192.0.2.3"));
}

static void rules_that_are_malformed_or_not_built_are_named(void **unused)
{
	static const char *const cases[][2] = {
		{ "{\"denyOut\": [\"a b\"]}", "network.denyOut" },
		{ "{\"egressProxy\": {}}", "network.egressProxy" },
		{ "{\"dnsServers\": [\"192.0.2.1\"]}", "network.dnsServers" },
		{ "{\"httpsPorts\": [443, 65536]}", "network.httpsPorts" },
		{ "{\"httpsPorts\": [49983]}", "network.httpsPorts" },
		{ "{\"maskRequestHost\": \"a\\r\\nB: c\"}", "network.maskRequestHost" },
		{ RULE("*", "A", "hush"), "neither a host's name" },
		{ RULE("192.0.2.1", "A", "hush"), "neither a host's name" },
		{ RULE("a.test", "host", "hush"), "frames a request" },
		{ RULE("a.test", "", "hush"), "not the name of a header" },
		{ RULE("a.test", "A\\r\\nB", "hush"), "not the name of a header" },
		{ RULE("a.test", "A: hush", ""), "a colon" },
		{ RULE("a.test", "A", "hush\\r\\nB: c"), "a.test: A has a line break" },
		{ RULE("a.test", "A", "hush ${e2b.secrets.x}"), "stored secrets" },
		{ RULE("a.test", "A", "${e2b.identity.tokens.x}"), "iam tokens" },
		{ "{\"rules\": {\"a.test\": [], \"A.test\": [null, {}]}}", "A.test twice" },
	};
	struct bh_err err;

	for (size_t i = 0; i < bh_countof(cases); i++) {
		bh_auto(bh_message_freep) Serve__Network *network =
			from_json(&serve__network__descriptor, cases[i][0]);

		assert_int_equal(rules_check(network, &err), -EINVAL);
		assert_contains(err.text, cases[i][1]);
		assert_null(strstr(err.text, "hush"));
	}
}

static void rules_are_stored_whole_and_the_last_value_of_a_header_wins(void **unused)
{
	bh_auto(bh_message_freep) Serve__Network *asked = from_json(
		&serve__network__descriptor,
		"{\"rules\": {\"b.test\": [], \"a.test\": [{\"transform\": {\"headers\": {\"A\": \"1\"}}}, {},"
		" {\"transform\": {\"headers\": {\"a\": \" 2 \"}}}]}}");
	bh_auto(bh_freep) char *stored = json_encode(asked, 0);
	bh_auto(bh_message_freep) Serve__Network *network =
		from_json(&serve__network__descriptor, stored);
	bh_auto(bh_message_freep) Policy__File *policy =
		rules_policy(&(Policy__File)POLICY__FILE__INIT, network);

	assert_int_equal(policy->narrowing->n_hosts, 2);
	assert_int_equal(policy->narrowing->hosts[1]->n_headers, 1);
	assert_string_equal(policy->narrowing->hosts[1]->headers[0]->value, "2");
}

static int authorize(bool is_public, uint32_t port, char *envd_token, char *traffic_token)
{
	Serve__Tenancy tenancy = SERVE__TENANCY__INIT;
	Serve__Network network = SERVE__NETWORK__INIT;
	Serve__Access access = SERVE__ACCESS__INIT;
	struct bh_err err;

	network.has_allow_public_traffic = !is_public;
	tenancy.network = &network;
	tenancy.envd_token = "envd";
	tenancy.traffic_token = "traffic";
	access.port = port;
	access.envd_token = envd_token;
	access.traffic_token = traffic_token;
	return traffic_authorize(&tenancy, &access, &err);
}

static void each_port_asks_for_its_own_token(void **unused)
{
	assert_int_equal(authorize(true, SERVE_PORT_ENVD, "envd", NULL), 0);
	assert_int_equal(authorize(true, SERVE_PORT_ENVD, "traffic", "traffic"), -EKEYREJECTED);
	assert_int_equal(authorize(true, SERVE_PORT_ENVD, "", NULL), -EKEYREJECTED);
	assert_int_equal(authorize(true, SERVE_PORT_INTERPRETER, NULL, NULL), -EACCES);
	assert_int_equal(authorize(true, SERVE_PORT_INTERPRETER, "envd", NULL), 0);
	assert_int_equal(authorize(true, SERVE_PORT_INTERPRETER, NULL, "traffic"), 0);
	assert_int_equal(authorize(true, 80, NULL, NULL), 0);
	assert_int_equal(authorize(false, 80, NULL, "traffi"), -EACCES);
	assert_int_equal(authorize(false, 80, NULL, "traffic"), 0);
}

static int load_keys(const char *text, struct keys *keys, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = memfd_create("keys", MFD_CLOEXEC);
	bh_auto(bh_freep) char *path = bh_format("/proc/self/fd/%d", fd);

	assert_int_equal(bh_write_all(fd, text, strlen(text)), 0);
	return keys_load(path, keys, err);
}

static void a_file_of_keys_is_read_as_people_save_it(void **unused)
{
	bh_auto(keys_free) struct keys keys = { 0 };
	struct bh_err err;

	assert_works(load_keys(BH_BYTE_ORDER_MARK "one \r\n\r\n# note\r\n\ttwo", &keys, &err));
	assert_int_equal(keys.count, 2);
	assert_string_not_equal(keys_find(&keys, "one"), keys_find(&keys, "two"));
	assert_null(keys_find(&keys, ""));
	assert_int_equal(load_keys("one\nsecret two\n", &keys, &err), -EINVAL);
	assert_contains(err.text, "line 2");
	assert_null(strstr(err.text, "secret"));
}

static void a_host_is_full_before_a_sandbox_could_harm_others(void **unused)
{
	struct bh_err err;

	assert_works(capacity_check((struct capacity){ 2 * BH_GIB, 2 * BH_GIB }, 1024, 0, &err));
	assert_int_equal(capacity_check((struct capacity){ 2 * BH_GIB, 2 * BH_GIB }, 1024, 8, &err),
			 -EAGAIN);
	assert_int_equal(capacity_check((struct capacity){ BH_GIB, 2 * BH_GIB }, 1024, 0, &err),
			 -EAGAIN);
	assert_int_equal(capacity_check((struct capacity){ 2 * BH_GIB, BH_MIB }, 1024, 0, &err),
			 -EAGAIN);
	assert_works(capacity_check_save((struct capacity){ 0, 2 * BH_GIB }, 1024, &err));
	assert_int_equal(capacity_check_save((struct capacity){ 0, 2 * BH_GIB }, 1025, &err),
			 -EAGAIN);
}

/* Lists items named by single letters, all made at one time. */
static Serve__Page *cut(const char *letters, char *token)
{
	Serve__Page *reply = bh_message_new(&serve__page__descriptor);
	bh_auto(page_free) struct page page = { 0 };
	Serve__Query query = SERVE__QUERY__INIT;
	struct bh_err err;

	query.has_limit = query.limit = 2;
	query.next_token = token;
	for (; *letters; letters++) {
		Serve__SnapshotInfo *item = bh_message_new(&serve__snapshot_info__descriptor);

		item->id = bh_format("%c", *letters);
		page_add(&page, 1, item->id, item);
	}
	assert_works(page_cut(&page, &query, &reply->snapshots, &reply->n_snapshots,
			      &reply->next_token, &err));
	return reply;
}

static void the_next_page_is_right_though_its_predecessor_has_gone(void **unused)
{
	bh_auto(bh_message_freep) Serve__Page *first = cut("acbd", NULL);
	bh_auto(bh_message_freep) Serve__Page *second = cut("abe", first->next_token);

	assert_string_equal(first->snapshots[1]->id, "c");
	assert_int_equal(second->n_snapshots, 2);
	assert_string_equal(second->snapshots[0]->id, "b");
	assert_null(second->next_token);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_tenant_can_only_take_away),
		cmocka_unit_test(only_a_rule_of_its_own_opens_the_hosts_public_address),
		cmocka_unit_test(rules_that_are_malformed_or_not_built_are_named),
		cmocka_unit_test(rules_are_stored_whole_and_the_last_value_of_a_header_wins),
		cmocka_unit_test(each_port_asks_for_its_own_token),
		cmocka_unit_test(a_file_of_keys_is_read_as_people_save_it),
		cmocka_unit_test(a_host_is_full_before_a_sandbox_could_harm_others),
		cmocka_unit_test(the_next_page_is_right_though_its_predecessor_has_gone),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
