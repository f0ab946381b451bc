#include "gate.h"
#include "policy/layer.h"

struct policy *gate_policy;

/* Returns what a proxy would be asked for, if a name has resolved to 192.0.2.1. */
static const char *target_of(const char *name, uint16_t port)
{
	static struct route route;

	route_aim(&route, &(struct permit){ net_endpoint_ipv4(0xc0000201, port) }, name);
	return route.target;
}

/* clang-format off */

static void a_proxy_gets_the_address_if_the_rules_depend_on_it(void **unused)
{
	bh_auto(policy_freep) struct policy *plain = policy_new();
	bh_auto(policy_freep) struct policy *switched = policy_new();

	LAYER(plain, COMMAND_LINE, "c", "allow": ["*", "a.test"], "deny": ["203.0.113.0/24:22"]);
	LAYER(switched, COMMAND_LINE, "c", "allow": ["*"], "allow_private": true);
	gate_policy = plain;
	assert_string_equal(target_of("a.test", 443), "a.test:443");
	assert_string_equal(target_of("a.test", 22), "192.0.2.1:22");
	assert_string_equal(target_of("b.test", 443), "192.0.2.1:443");
	gate_policy = switched;
	assert_string_equal(target_of("b.test", 443), "b.test:443");
	gate_policy = NULL;
}

/* clang-format on */

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_proxy_gets_the_address_if_the_rules_depend_on_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
