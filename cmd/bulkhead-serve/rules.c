#include "rules.h"

#include <ctype.h>
#include <ifaddrs.h>
#include <netinet/in.h>

#include "base/alloc.h"
#include "protocol/serve_launch.h"
#include "table.h"
#include "transforms.h"

#define RULES_SIZE_MAX (16 * BH_KIB)
#define MASK_LENGTH_MAX 255
#define ALL_TRAFFIC "0.0.0.0/0" /* which to E2B is names and IPv6 too */

static const char *spell(const char *rule)
{
	return bh_streq(rule, ALL_TRAFFIC) ? "*" : rule;
}

static int check_list(const char *key, char *const *rules, size_t count, struct bh_err *err)
{
	struct policy_rule rule;

	for (size_t i = 0; i < count; i++)
		if (policy_rule_parse(spell(rules[i]), &rule, err) < 0)
			return bh_refuse(err, EINVAL, "network.%s: %.300s", key, err->text);
	return 0;
}

static int check_mask(const char *mask, struct bh_err *err)
{
	for (const char *c = mask; c && *c; c++)
		if (!isgraph((unsigned char)*c) || c - mask == MASK_LENGTH_MAX)
			return bh_refuse(err, EINVAL, "network.maskRequestHost is not a host");
	return 0;
}

static int check_rules(const Serve__Network *network, struct bh_err *err)
{
	for (size_t i = 0; i < network->n_rules; i++) {
		const char *host = network->rules[i]->key;

		if (transforms_check(network->rules[i], broker.policy, err) < 0)
			return bh_refuse(err, EINVAL, "network.rules: %.500s", err->text);
		for (size_t earlier = 0; earlier < i; earlier++)
			if (strcasecmp(network->rules[earlier]->key, host) == 0)
				return bh_refuse(err, EINVAL, "network.rules has %s twice", host);
	}
	return 0;
}

static const char *first_unbuilt(const Serve__Network *network)
{
	if (network->egress_proxy)
		return "egressProxy";
	return network->n_dns_servers > 0 ? "dnsServers" : NULL;
}

static int check_https_ports(const Serve__Network *network, struct bh_err *err)
{
	for (size_t i = 0; i < network->n_https_ports; i++) {
		uint32_t port = network->https_ports[i];

		if (port < 1 || port > UINT16_MAX || port == SERVE_PORT_ENVD)
			return bh_refuse(
				err, EINVAL,
				"network.httpsPorts: %u is not a port of the sandbox's own", port);
	}
	return 0;
}

int rules_check(const Serve__Network *network, struct bh_err *err)
{
	if (first_unbuilt(network))
		return bh_refuse(err, EINVAL, "bulkhead does not support network.%s: leave it out",
				 first_unbuilt(network));
	if (serve__network__get_packed_size(network) > RULES_SIZE_MAX)
		return bh_refuse(err, EINVAL, "network may hold at most %d KiB",
				 (int)(RULES_SIZE_MAX / BH_KIB));
	if (check_https_ports(network, err) < 0)
		return bh_err_result(err);
	return check_list("allowOut", network->allow_out, network->n_allow_out, err)
		       ?: check_list("denyOut", network->deny_out, network->n_deny_out, err)
		       ?: check_rules(network, err)
		       ?: check_mask(network->mask_request_host, err);
}

/* E2B refuses names in allowOut unless all else is denied, so that is all that they can mean. */
static bool denies_the_rest(const Serve__Network *network)
{
	struct policy_rule rule;
	struct bh_err ignored;

	for (size_t i = 0; i < network->n_allow_out; i++)
		if (policy_rule_parse(network->allow_out[i], &rule, &ignored) == 0 &&
		    rule.kind != POLICY_RULE_RANGE)
			return true;
	return network->has_allow_internet_access && !network->allow_internet_access;
}

Policy__File *rules_policy(const Policy__File *operators, const Serve__Network *network)
{
	Policy__Narrowing *narrowing = bh_message_new(&policy__narrowing__descriptor);
	Policy__File *policy = bh_message_copy(operators);

	if (denies_the_rest(network))
		bh_strings_add(&narrowing->deny, &narrowing->n_deny, "*");
	for (size_t i = 0; i < network->n_deny_out; i++)
		bh_strings_add(&narrowing->deny, &narrowing->n_deny, spell(network->deny_out[i]));
	for (size_t i = 0; i < network->n_allow_out; i++)
		bh_strings_add(&narrowing->except, &narrowing->n_except,
			       spell(network->allow_out[i]));
	narrowing->hosts = bh_alloc(network->n_rules + 1, sizeof(void *));
	for (size_t i = 0; i < network->n_rules; i++)
		narrowing->hosts[narrowing->n_hosts++] = transforms_flatten(network->rules[i]);
	bh_message_free(policy->narrowing);
	policy->narrowing = narrowing;
	return policy;
}

void rules_shield(Policy__File *operators, const struct policy_address *address)
{
	char text[POLICY_ADDRESS_TEXT_SIZE];
	struct policy_rule rule;
	bool is_open = false;
	struct bh_err ignored;
	unsigned bits;

	if (policy_address_scope(address, &bits) != POLICY_PUBLIC)
		return; /* no broad rule opens it */
	for (size_t i = 0; i < operators->n_allow; i++) {
		if (policy_rule_parse(operators->allow[i], &rule, &ignored) < 0 ||
		    !policy_rule_has_address(&rule, address))
			continue;
		if (rule.kind == POLICY_RULE_RANGE && rule.bits == 128)
			return;
		is_open = true;
	}
	if (is_open)
		bh_strings_add(&operators->deny, &operators->n_deny,
			       policy_address_format(address, text));
}

int rules_shield_host(Policy__File *operators, struct bh_err *err)
{
	struct ifaddrs *all;

	if (getifaddrs(&all) < 0)
		return bh_fail(err, errno, "list the host's addresses");
	for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
		const struct sockaddr_in6 *in6 = (const void *)each->ifa_addr;
		const struct sockaddr_in *in = (const void *)each->ifa_addr;
		struct policy_address address;

		if (!in || (in->sin_family != AF_INET && in->sin_family != AF_INET6))
			continue;
		address = in->sin_family == AF_INET
				  ? policy_address_from(AF_INET, &in->sin_addr)
				  : policy_address_from(AF_INET6, &in6->sin6_addr);
		rules_shield(operators, &address);
	}
	freeifaddrs(all);
	return 0;
}

/* What says who may come in stays as it was created. */
static void replace_network(Serve__Tenancy *tenancy, const Serve__Network *asked)
{
	Serve__Network *old = tenancy->network;

	tenancy->network = bh_message_copy(asked);
	tenancy->network->has_allow_public_traffic = old->has_allow_public_traffic;
	tenancy->network->allow_public_traffic = old->allow_public_traffic;
	free(tenancy->network->mask_request_host);
	tenancy->network->mask_request_host = bh_take(&old->mask_request_host);
	free(tenancy->network->https_ports);
	tenancy->network->https_ports = bh_take(&old->https_ports);
	tenancy->network->n_https_ports = old->n_https_ports;
	bh_message_free(old);
}

int rules_replace(struct request *request, struct bh_err *err)
{
	static const Serve__Network none = SERVE__NETWORK__INIT;
	const Serve__Network *asked = request->call->network ?: &none;
	bh_auto(served_endp) struct served *served = NULL;
	bh_auto(store_entry_freep) struct store_entry *entry = NULL;
	Store__Sandbox *sandbox;
	Policy__File *old;

	if (rules_check(asked, err) < 0 ||
	    table_begin(request->owner, request->call->id, &served, err) < 0 ||
	    served_open(served, STORE_EXCLUSIVE, &entry, err) < 0)
		return bh_err_result(err);
	replace_network(entry->record->tenancy, asked);
	sandbox = entry->record->sandbox;
	old = sandbox->policy;
	sandbox->policy = rules_policy(old, asked);
	bh_message_free(old);
	if (named_save_egress(entry, true, err) < 0)
		return broker_fault(err);
	served_settle(served, entry);
	return 0;
}
