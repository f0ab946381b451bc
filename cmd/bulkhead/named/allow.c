/* bulkhead sandbox allow. */
#include "base/alloc.h"
#include "named/sandbox.h"
#include "policy/rule.h"

struct allow_args {
	bool remove;
	struct cli_switch allow_private;
};

/* Takes out each rule that means the same as text. Returns how many there were. */
static int drop_rule(Policy__File *policy, const char *text, struct bh_err *err)
{
	char wanted[POLICY_RULE_TEXT_SIZE], other[POLICY_RULE_TEXT_SIZE];
	size_t count = policy->n_allow;
	struct policy_rule rule;

	if (policy_rule_parse(text, &rule, err) < 0)
		return bh_err_result(err);
	policy_rule_format(&rule, wanted);
	policy->n_allow = 0;
	for (size_t i = 0; i < count; i++) {
		if (policy_rule_parse(policy->allow[i], &rule, err) == 0 &&
		    bh_streq(policy_rule_format(&rule, other), wanted))
			free(policy->allow[i]);
		else
			policy->allow[policy->n_allow++] = policy->allow[i];
	}
	return (int)(count - policy->n_allow);
}

static int change_rules(Policy__File *policy, char *const *rules, bool remove, struct bh_err *err)
{
	for (; *rules; rules++) {
		int dropped = drop_rule(policy, *rules, err);

		if (dropped < 0)
			return dropped;
		if (!remove)
			bh_strings_add(&policy->allow, &policy->n_allow, *rules);
		else if (dropped == 0)
			return bh_refuse(err, ENOENT,
					 "it has no rule \"%s\": leave the rules out to list them",
					 *rules);
	}
	return 0;
}

static int allow_run(const struct cli_call *call, struct bh_err *err)
{
	const struct allow_args *args = call->args;
	bh_auto(data_close) struct data data = { 0 };
	bh_auto(store_entry_freep) struct store_entry *sandbox = NULL;
	bool narrower = args->remove || (call->operand_count == 1 && !args->allow_private.on);
	Policy__File *policy;

	if (data_open(call->globals, &data, err) < 0 ||
	    store_get(data.store, STORE_SANDBOX, call->operands[0], STORE_EXCLUSIVE, &sandbox,
		      err) < 0)
		return bh_err_result(err);
	policy = sandbox->record->sandbox ? sandbox->record->sandbox->policy : NULL;
	if (!policy)
		return bh_refuse(err, EBADMSG, "the record of %s has no policy", sandbox->name);
	if (call->operand_count == 1 && !args->allow_private.given) {
		for (size_t i = 0; i < policy->n_allow; i++)
			puts(policy->allow[i]);
		return 0;
	}
	if (args->allow_private.given) {
		policy->has_allow_private = true;
		policy->allow_private = args->allow_private.on && !args->remove;
	}
	if (change_rules(policy, call->operands + 1, args->remove, err) < 0 ||
	    named_save_egress(sandbox, narrower, err) < 0)
		return bh_wrap(err, "change the rules of %s", sandbox->name);
	return 0;
}

static const struct cli_option allow_options[] = {
	CLI_FLAG("remove", 0, struct allow_args, remove,
		 "take these rules away, and cut what they allowed"),
	CLI_SWITCH("allow-private", 0, struct allow_args, allow_private,
		   "let allowed names resolve to private and loopback addresses"),
	CLI_END,
};

const struct cli_command cmd_sandbox_allow = {
	.name = "sandbox allow",
	.operands = "NAME [HOST[:PORT]...]",
	.summary = "let a sandbox connect to more hosts or to fewer, or list its rules",
	.min_operands = 1,
	.max_operands = CLI_ANY_NUMBER,
	.options = allow_options,
	.args_size = sizeof(struct allow_args),
	.own_wording = true,
	.run = allow_run,
};
