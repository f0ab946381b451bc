/* A tenant's network rules, in JSON. None may open what the operator has not. */
#include "fuzz.h"
#include "json/json.h"
#include "policy/policy.h"
#include "rules.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char *const closed[] = { "10.0.0.1", "127.0.0.1", "192.0.2.9", "fe80::1" };
	bh_auto(bh_message_freep) Serve__Network *network = NULL;
	bh_auto(policy_freep) struct policy *policy = policy_new();
	Policy__File operators = POLICY__FILE__INIT;
	struct policy_address address;
	struct policy_reason why;
	struct bh_err err;

	operators.allow = (char *[]){ "*" };
	operators.deny = (char *[]){ "192.0.2.9" };
	operators.n_allow = operators.n_deny = 1;
	if (json_decode((const char *)data, size, &serve__network__descriptor, 0, &network, &err) <
		    0 ||
	    rules_check(network, &err) < 0)
		return 0;
	policy_add(policy, POLICY__ROLE__COMMAND_LINE, "fuzz", rules_policy(&operators, network));
	for (size_t i = 0; i < bh_countof(closed); i++)
		if (!policy_address_parse(closed[i], &address) ||
		    policy_may_connect(policy, NULL, &address, 443, &why) ||
		    policy_may_connect(policy, "a.example", &address, 443, &why))
			abort();
	return 0;
}
