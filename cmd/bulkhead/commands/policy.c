#include "base/alloc.h"
#include "base/message.h"
#include "commands.h"
#include "policy/file.h"
#include "policy/set.h"

#define REFUSED_STATUS 2

struct policy_args {
	struct cli_list hosts, paths, shares;
	const char *address;
	bool defaults;
};

/*
 * Loads the denials and the named policy. A word with no slash and no dot names an installed one.
 */
static int load(struct policy *policy, const char *word, struct bh_err *err)
{
	Policy__File *file = NULL;

	if (policy_add_denials(policy, err) < 0)
		return bh_err_result(err);
	if (!word)
		return 0;
	if (!strpbrk(word, "/."))
		return policy_add_installed(policy, word, err);
	if (bh_streq(word, POLICY_DENIALS_PATH))
		return 0;
	if (policy_file_load(word, POLICY__ROLE__INSTALLED, &file, err) < 0)
		return bh_err_result(err);
	policy_add(policy, POLICY__ROLE__INSTALLED, word, file);
	return 0;
}

/* Prints rules as they were understood, which is not always as they were written. */
static void print_rules(const char *verb, char *const *rules, size_t count)
{
	char text[POLICY_RULE_TEXT_SIZE];
	struct policy_rule rule;
	struct bh_err err;

	for (size_t i = 0; i < count; i++)
		if (policy_rule_parse(rules[i], &rule, &err) == 0)
			printf("  %-10s%s\n", verb, policy_rule_format(&rule, text));
}

static void print_layer(const Policy__Layer *layer)
{
	const Policy__File *file = layer->file;

	printf("%s is valid\n", layer->origin);
	print_rules("deny", file->deny, file->n_deny);
	for (size_t i = 0; i < file->n_deny_paths; i++)
		printf("  %-10s%s\n", "deny", file->deny_paths[i]);
	print_rules("allow", file->allow, file->n_allow);
	if (file->allow_private)
		printf("  %-10sthose names to resolve to private addresses\n", "allow");
	for (size_t i = 0; i < file->n_secrets; i++)
		printf("  %-10s%s for %s, from %s\n", "header", file->secrets[i]->header,
		       file->secrets[i]->host,
		       file->secrets[i]->from_file ?: file->secrets[i]->from_env);
	for (size_t i = 0; i < file->n_hide; i++)
		printf("  %-10s%s\n", "hide", file->hide[i]);
	if (file->hide_env_files)
		printf("  %-10s.env and its like\n", "hide");
	if (file->audit)
		printf("  %-10s%s\n", "audit", file->audit);
	if (layer->role == POLICY__ROLE__INSTALLED)
		printf("  %-10sby the operator%s\n", "chosen",
		       policy_file_allows_annotation(file) ? ", or by any tenant's annotation"
							   : " alone");
}

static void print_policy(const struct policy *policy)
{
	const Policy__Packed *contents = policy_contents(policy);
	bh_auto(bh_freep) const char **patterns = NULL;
	size_t count = policy_protected(policy, &patterns);
	Policy__Limits limits = policy_limits(policy);

	for (size_t i = 0; i < contents->n_layers; i++)
		print_layer(contents->layers[i]);
	if (contents->n_layers == 0)
		puts("there is no " POLICY_DENIALS_PATH);
	if (limits.memory_mib || limits.cpu_millis || limits.pids || limits.timeout_s)
		printf("limits, where 0 is none: memory_mib %u, cpu_millis %u, pids %u, timeout_s %u\n",
		       limits.memory_mib, limits.cpu_millis, limits.pids, limits.timeout_s);
	for (size_t i = 0; i < count; i++)
		printf("%s %s%s", i ? "" : "protected:", patterns[i], i + 1 == count ? "\n" : "");
}

static void print_patterns(const char *title, const char *const *patterns)
{
	printf("%s:", title);
	for (; *patterns; patterns++)
		printf(" %s", *patterns);
	putchar('\n');
}

static int print_defaults(void)
{
	print_patterns("protected under every policy", policy_default_patterns);
	print_patterns("also protected under bulkhead do", policy_held_patterns);
	return 0;
}

static int say(const char *subject, bool allowed, const char *reason)
{
	printf("%s: %s: %s\n", subject, allowed ? "allowed" : "refused", reason);
	return allowed ? 0 : REFUSED_STATUS;
}

static int explain_host(const struct policy *policy, const char *text, const char *address_text,
			struct bh_err *err)
{
	const struct policy_address *address = NULL;
	char subject[POLICY_RULE_TEXT_SIZE];
	struct policy_address resolved;
	struct policy_reason why;
	struct policy_rule host;
	bool allowed;

	if (policy_rule_parse(text, &host, err) < 0)
		return bh_wrap(err, "--host");
	if (host.kind == POLICY_RULE_RANGE && host.bits == 128)
		address = &host.network;
	else if (host.kind != POLICY_RULE_NAME)
		return bh_refuse(err, EINVAL, "--host: \"%s\" is not one host", text);
	else if (address_text && !policy_address_parse(address_text, &resolved))
		return bh_refuse(err, EINVAL, "--address: \"%s\" is not an address", address_text);
	else if (address_text)
		address = &resolved;
	if (host.first_port != host.last_port)
		host.first_port = host.last_port = host.first_port ?: 443;
	allowed = policy_may_connect(policy, host.name[0] ? host.name : NULL, address,
				     host.first_port, &why);
	return say(policy_rule_format(&host, subject), allowed, why.text);
}

static bool is_hidden(const struct policy *policy, const char *path)
{
	bh_auto(bh_message_freep) Policy__Tree *tree = policy_tree(policy, NULL, true);
	struct policy_set *set = tree->hidden ? policy_set_new(tree->hidden, "/") : NULL;
	bool hidden = set && (policy_set_match(set, path) == POLICY_MATCH_PROTECTED ||
			      policy_set_has_env_file(set, path));

	policy_set_free(set);
	return hidden;
}

static int explain_path(const struct policy *policy, const char *path)
{
	bh_auto(bh_freep) const char **patterns = NULL;
	bh_auto(bh_freep) char *from_top = bh_format("/%s", path);
	size_t count = policy_protected(policy, &patterns);

	if (is_hidden(policy, from_top))
		return say(path, false, "the policy hides it");
	for (size_t i = 0; i < count; i++) {
		bh_auto(bh_freep) char *reason =
			bh_format("protected by the pattern \"%s\"", patterns[i]);

		if (policy_pattern_match(patterns[i], path) == POLICY_MATCH_PROTECTED)
			return say(path, false, reason);
	}
	if (policy_git_is_guarded(patterns, count) &&
	    policy_git_match(from_top) != POLICY_MATCH_NONE)
		return say(path, false, "a file of that name could lead git to another config");
	return say(path, true, "no pattern protects it");
}

static int explain_share(const struct policy *policy, const char *path, struct bh_err *err)
{
	bh_auto(bh_freep) char *real = realpath(path, NULL);
	struct policy_reason why;
	bool allowed;

	if (!real)
		return bh_fail(err, errno, "--share %s", path);
	allowed = policy_may_share(policy, real, &why);
	return say(real, allowed, why.text);
}

static int explain(const struct policy *policy, const struct policy_args *args, struct bh_err *err)
{
	int status = 0; /* an error makes it negative, and it stays so */

	for (size_t i = 0; i < args->hosts.count && status >= 0; i++)
		status |= explain_host(policy, args->hosts.items[i], args->address, err);
	for (size_t i = 0; i < args->shares.count && status >= 0; i++)
		status |= explain_share(policy, args->shares.items[i], err);
	for (size_t i = 0; i < args->paths.count && status >= 0; i++)
		status |= explain_path(policy, args->paths.items[i]);
	return status < 0 ? bh_err_result(err) : status;
}

static int policy_run(const struct cli_call *call, struct bh_err *err)
{
	bh_auto(policy_freep) struct policy *policy = policy_new();
	const struct policy_args *args = call->args;

	if (!bh_streq(call->operands[0], "check"))
		return bh_refuse(err, EINVAL, "no command \"policy %s\": there is \"policy check\"",
				 call->operands[0]);
	if (args->address && args->hosts.count == 0)
		return bh_refuse(err, EINVAL, "--address needs --host");
	if (args->defaults)
		return print_defaults();
	if (load(policy, call->operands[1] ?: call->globals->policy, err) < 0)
		return bh_err_result(err);
	if (args->hosts.count + args->paths.count + args->shares.count > 0)
		return explain(policy, args, err);
	print_policy(policy);
	return 0;
}

static const struct cli_option policy_options[] = {
	CLI_LIST("host", 0, struct policy_args, hosts, "HOST[:PORT]",
		 "explain a connection; the port is 443 unless given"),
	CLI_STRING("address", 0, struct policy_args, address, "ADDRESS",
		   "suppose that the host resolves to this"),
	CLI_LIST("path", 0, struct policy_args, paths, "PATH",
		 "explain a change to this file of a workspace"),
	CLI_LIST("share", 0, struct policy_args, shares, "PATH",
		 "explain showing this path of the host to a guest"),
	CLI_FLAG("defaults", 0, struct policy_args, defaults,
		 "only list the files that are protected by default"),
	CLI_END,
};

const struct cli_command cmd_policy = {
	.name = "policy",
	.operands = "check [NAME | FILE]",
	.summary = "validate a policy beneath the administrator's denials, or explain a decision",
	.min_operands = 1,
	.max_operands = 2,
	.options = policy_options,
	.args_size = sizeof(struct policy_args),
	.run = policy_run,
};
