/* Decisions about names and connections. Every layer's denials come first, then every allowlist. */
#include <stdarg.h>
#include <stdio.h>

#include "policy/layers.h"

struct question {
	const char *name;		      /* normalized, or NULL */
	const struct policy_address *address; /* or NULL */
	uint16_t port;
	bool lookup;	     /* then there is no port */
	const char *service; /* of a lookup: the whole name, of which name is the host */
	bool unresolved;     /* the address will never be known */
};

static bh_printf(3) bool answer(struct policy_reason *why, bool allowed, const char *format, ...)
{
	va_list args;

	why->by_default = false;
	va_start(args, format);
	vsnprintf(why->text, sizeof(why->text), format, args);
	va_end(args);
	return allowed;
}

static bool by_rule(struct policy_reason *why, bool allowed, const struct policy_rule *rule,
		    const Policy__Layer *layer)
{
	char text[POLICY_RULE_TEXT_SIZE];

	return answer(why, allowed, "%s by the rule \"%s\" of %s", allowed ? "allowed" : "denied",
		      policy_rule_format(rule, text), layer->origin);
}

static bool denies_address(const struct policy_rule *rule, const struct policy_address *address)
{
	struct policy_address reached = policy_address_reached(address);

	return policy_rule_has_address(rule, address) || policy_rule_has_address(rule, &reached);
}

static bool denies(const struct policy_rule *rule, const struct question *q)
{
	/* A denial of one port leaves the name to be looked up for the others. */
	if (q->lookup ? rule->first_port > 0 : !policy_rule_has_port(rule, q->port))
		return false;
	return (q->name && policy_rule_has_name(rule, q->name)) ||
	       (q->service && policy_rule_has_name(rule, q->service)) ||
	       (q->address && denies_address(rule, q->address));
}

/*
 * Whether a rule allows an address. A private or special one needs a range that was written for it,
 * which 0.0.0.0/0 is not.
 */
static bool opens_address(const struct policy_rule *rule, const struct question *q,
			  bool allow_private)
{
	enum policy_scope scope;
	unsigned block_bits;

	if (!q->address || !policy_rule_has_port(rule, q->port) ||
	    !policy_rule_has_address(rule, q->address))
		return false;
	scope = policy_address_scope(q->address, &block_bits);
	return scope == POLICY_PUBLIC || (scope == POLICY_PRIVATE && allow_private) ||
	       (rule->kind == POLICY_RULE_RANGE && rule->bits >= block_bits);
}

static bool opens_name(const struct policy_rule *rule, const struct question *q)
{
	if (q->service && policy_rule_has_name(rule, q->service))
		return true;
	return q->name && policy_rule_has_name(rule, q->name) &&
	       (q->lookup || policy_rule_has_port(rule, q->port));
}

/* Formats the narrowest rule that would allow the name, or else the address. */
static const char *suggest(const struct question *q, bool by_name,
			   char out[static POLICY_RULE_TEXT_SIZE])
{
	struct policy_rule rule = {
		.kind = by_name ? POLICY_RULE_NAME : POLICY_RULE_RANGE,
		.bits = 128,
		.first_port = q->lookup ? 0 : q->port,
		.last_port = q->lookup ? UINT16_MAX : q->port,
	};

	if (by_name)
		snprintf(rule.name, sizeof(rule.name), "%s", q->name);
	else
		rule.network = *q->address;
	return policy_rule_format(&rule, out);
}

static bool advise(struct policy_reason *why, const Policy__Layer *layer, const char *problem,
		   const char *rule, bool or_private)
{
	if (layer->role == POLICY__ROLE__COMMAND_LINE)
		return answer(why, false, "%s: add --allow %s%s", problem, rule,
			      or_private ? " or --allow-private" : "");
	return answer(why, false, "%s: add \"%s\" to \"allow\"%s in %s", problem, rule,
		      or_private ? ", or set \"allow_private\"," : "", layer->origin);
}

static bool advise_by_default(struct policy_reason *why, const Policy__Layer *layer,
			      const struct question *q)
{
	char rule[POLICY_RULE_TEXT_SIZE];

	advise(why, layer, "no rule allows it", suggest(q, q->name != NULL, rule), false);
	why->by_default = true;
	return false;
}

static bool layer_allows(const Policy__Layer *layer, const struct rules *allow,
			 const struct question *q, struct policy_reason *why)
{
	const struct policy_rule *named = NULL;
	bool allow_private = layer->file->allow_private;
	enum policy_scope scope = POLICY_PUBLIC;
	char rule[POLICY_RULE_TEXT_SIZE];
	unsigned block_bits;

	for (size_t i = 0; i < allow->count; i++) {
		if (opens_address(&allow->items[i], q, allow_private))
			return by_rule(why, true, &allow->items[i], layer);
		if ((!named || named->kind == POLICY_RULE_ANY) && opens_name(&allow->items[i], q))
			named = &allow->items[i];
	}
	if (!named)
		return advise_by_default(why, layer, q);
	if (q->unresolved && named->kind == POLICY_RULE_ANY && !allow_private)
		return advise(why, layer,
			      "only the proxy can resolve it, so its address may be private",
			      suggest(q, true, rule), true);
	if (q->address)
		scope = policy_address_scope(q->address, &block_bits);
	if (scope == POLICY_PUBLIC || (scope == POLICY_PRIVATE && allow_private))
		return by_rule(why, true, named, layer);
	advise(why, layer,
	       scope == POLICY_PRIVATE ? "it resolves to a private or loopback address"
				       : "it resolves to a link-local or metadata address",
	       suggest(q, false, rule), scope == POLICY_PRIVATE);
	why->by_default = named->kind == POLICY_RULE_ANY;
	return false;
}

/* Whether a tenant's denial holds a question, with no exception for it. */
static bool is_narrowed(const struct layer_rules *rules, const struct question *q)
{
	for (size_t i = 0; i < rules->excepted.count; i++)
		if (denies(&rules->excepted.items[i], q) ||
		    opens_name(&rules->excepted.items[i], q))
			return false;
	for (size_t i = 0; i < rules->narrowed.count; i++)
		if (denies(&rules->narrowed.items[i], q) ||
		    (q->unresolved && rules->narrowed.items[i].kind == POLICY_RULE_RANGE))
			return true;
	return false;
}

static bool decide(const struct policy *policy, const struct question *q, struct policy_reason *why)
{
	const Policy__Packed *contents = policy->contents;

	for (size_t i = 0; i < contents->n_layers; i++)
		for (size_t k = 0; k < policy->rules[i].deny.count; k++)
			if (denies(&policy->rules[i].deny.items[k], q))
				return by_rule(why, false, &policy->rules[i].deny.items[k],
					       contents->layers[i]);
	for (size_t i = 0; i < contents->n_layers; i++)
		if (is_narrowed(&policy->rules[i], q))
			return answer(why, false, "denied by the sandbox's own network rules");
	answer(why, true, "no denial holds it, and there is no allowlist");
	for (size_t i = 0; i < contents->n_layers; i++)
		if (contents->layers[i]->role != POLICY__ROLE__ADMINISTRATOR &&
		    !layer_allows(contents->layers[i], &policy->rules[i].allow, q, why))
			return false;
	return true;
}

bool policy_may_look_up(const struct policy *policy, const char *name, struct policy_reason *why)
{
	char normal[BH_HOSTNAME_SIZE];

	if (!policy_name_normalize(name, normal))
		return answer(why, false, "that is not a host name");
	return decide(policy, &(struct question){ .name = normal, .lookup = true }, why);
}

bool policy_may_look_up_service(const struct policy *policy, const char *name, const char *host,
				struct policy_reason *why)
{
	char service[BH_HOSTNAME_SIZE], normal[BH_HOSTNAME_SIZE];

	if (!policy_name_normalize(name, service) || !policy_name_normalize(host, normal))
		return answer(why, false, "that is not a host name");
	return decide(policy, &(struct question){ normal, .lookup = true, .service = service },
		      why);
}

bool policy_may_connect(const struct policy *policy, const char *name,
			const struct policy_address *address, uint16_t port,
			struct policy_reason *why)
{
	char normal[BH_HOSTNAME_SIZE];

	if (name ? !policy_name_normalize(name, normal) : !address)
		return answer(why, false, "that is not a host name");
	return decide(policy, &(struct question){ name ? normal : NULL, address, port }, why);
}

bool policy_may_connect_unresolved(const struct policy *policy, const char *name, uint16_t port,
				   struct policy_reason *why)
{
	char normal[BH_HOSTNAME_SIZE], text[POLICY_RULE_TEXT_SIZE];

	if (!policy_name_normalize(name, normal))
		return answer(why, false, "that is not a host name");
	for (size_t i = 0; i < policy->contents->n_layers; i++) {
		for (size_t k = 0; k < policy->rules[i].deny.count; k++) {
			const struct policy_rule *rule = &policy->rules[i].deny.items[k];

			if (rule->kind == POLICY_RULE_RANGE && policy_rule_has_port(rule, port))
				return answer(
					why, false,
					"only the proxy can resolve it, so the denial \"%s\" of %s cannot be checked: add the name to the host's /etc/hosts",
					policy_rule_format(rule, text),
					policy->contents->layers[i]->origin);
		}
	}
	return decide(policy, &(struct question){ normal, .port = port, .unresolved = true }, why);
}

bool policy_gates(const struct policy *policy)
{
	for (size_t i = 0; policy && i < policy->contents->n_layers; i++)
		if (policy->contents->layers[i]->role != POLICY__ROLE__ADMINISTRATOR ||
		    policy->rules[i].deny.count > 0)
			return true;
	return false;
}

bool policy_has_tenant(const struct policy *policy)
{
	for (size_t i = 0; policy && i < policy->contents->n_layers; i++)
		if (policy->contents->layers[i]->file->narrowing)
			return true;
	return false;
}

bool policy_allows_nothing(const struct policy *policy)
{
	for (size_t i = 0; i < policy->contents->n_layers; i++)
		if (policy->contents->layers[i]->role != POLICY__ROLE__ADMINISTRATOR &&
		    policy->rules[i].allow.count == 0)
			return true;
	return false;
}
