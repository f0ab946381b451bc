#include "policy/headers.h"

#include "base/alloc.h"
#include "base/message.h"
#include "policy/layers.h"

#define HTTPS_PORT 443
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

bool policy_needs_authority(const struct policy *policy)
{
	return policy->contents->n_injections > 0 || policy_has_tenant(policy);
}

Policy__Header *policy_headers_find(const Policy__HostHeaders *list, const char *name)
{
	for (size_t i = 0; i < list->n_headers; i++)
		if (strcasecmp(list->headers[i]->name, name) == 0)
			return list->headers[i];
	return NULL;
}

static void append(Policy__HostHeaders *list, const char *name, const char *value)
{
	Policy__Header *header = bh_message_new(&policy__header__descriptor);

	header->name = bh_strdup(name);
	header->value = bh_strdup(value);
	list->headers = bh_realloc(list->headers, list->n_headers + 1, sizeof(void *));
	list->headers[list->n_headers++] = header;
}

void policy_headers_add(Policy__HostHeaders *list, const char *name, const char *value)
{
	if (!policy_headers_find(list, name))
		append(list, name, value);
}

/*
 * Says how closely a rule fits, or 0 if it does not. An exact name is longer than its parents, and
 * so beats each of their wildcards. Between equals, the rule that has a port wins.
 */
static size_t closeness(const char *text, const char *name, uint16_t port)
{
	struct policy_rule rule;
	struct bh_err ignored;

	if (policy_rule_parse(text, &rule, &ignored) < 0 || !policy_rule_has_name(&rule, name) ||
	    !(rule.first_port > 0 ? policy_rule_has_port(&rule, port) : port == HTTPS_PORT))
		return 0;
	return 2 * strlen(rule.name) + (rule.first_port > 0);
}

static void add_tenants(Policy__HostHeaders *list, const Policy__Narrowing *narrowing,
			uint16_t port)
{
	const Policy__HostHeaders *closest = NULL;
	size_t best = 0;

	for (size_t i = 0; narrowing && i < narrowing->n_hosts; i++) {
		size_t score = closeness(narrowing->hosts[i]->host, list->host, port);

		closest = score > best ? narrowing->hosts[i] : closest;
		best = bh_max(best, score);
	}
	for (size_t i = 0; closest && i < closest->n_headers; i++)
		policy_headers_add(list, closest->headers[i]->name, closest->headers[i]->value);
}

Policy__HostHeaders *policy_headers(const struct policy *policy, const char *name, uint16_t port)
{
	Policy__HostHeaders *list = bh_message_new(&policy__host_headers__descriptor);
	const Policy__Packed *contents = policy->contents;
	char normal[BH_HOSTNAME_SIZE];

	list->host = bh_strdup(policy_name_normalize(name, normal) ? normal : "");
	for (size_t i = 0; i < contents->n_injections; i++) {
		const Policy__Injection *secret = contents->injections[i];

		if (closeness(secret->host, list->host, port) > 0)
			append(list, secret->header, secret->value);
	}
	for (size_t i = 0; i < contents->n_layers; i++)
		add_tenants(list, contents->layers[i]->file->narrowing, port);
	return list;
}

int policy_header_check_name(const char *name, struct bh_err *err)
{
	static const char *const framing[] = { "Host", "Content-Length", "Transfer-Encoding",
					       "Connection", "Upgrade" };

	for (size_t i = 0; i < bh_countof(framing); i++)
		if (strcasecmp(name, framing[i]) == 0)
			return bh_refuse(err, EINVAL,
					 "\"%s\" frames a request, and cannot hold a secret", name);
	if (!*name || name[strspn(name, NAME_CHARACTERS)])
		return bh_refuse(err, EINVAL, "\"%s\" is not the name of a header", name);
	return 0;
}
