#include "transforms.h"

#include <ctype.h>

#include "base/alloc.h"
#include "base/message.h"
#include "policy/headers.h"

#define HTTPS_PORT 443
#define BLANKS " \t"

/* Blanks around a value are no part of it, and HTTP/2 forbids them. */
static char *trim(const char *value)
{
	size_t length = strlen(value += strspn(value, BLANKS));

	while (length > 0 && isblank((unsigned char)value[length - 1]))
		length--;
	return bh_format("%.*s", (int)length, value);
}

/* It goes backwards, so that the last value for a name wins. */
Policy__HostHeaders *transforms_flatten(const Serve__HostRulesEntry *entry)
{
	Policy__HostHeaders *list = bh_message_new(&policy__host_headers__descriptor);

	list->host = bh_strdup(entry->key ?: "");
	for (size_t i = entry->n_value; i-- > 0;) {
		const Serve__Transform *transform = entry->value[i]->transform;

		for (size_t k = transform ? transform->n_headers : 0; k-- > 0;) {
			bh_auto(bh_freep) char *value = trim(transform->headers[k]->value ?: "");

			policy_headers_add(list, transform->headers[k]->key ?: "", value);
		}
	}
	return list;
}

static int check_header(const Oci__StringEntry *header, struct bh_err *err)
{
	const char *value = header->value ?: "";

	/* A name that is malformed may be a whole line, with its value. */
	if (strpbrk(header->key, ": "))
		return bh_refuse(err, EINVAL, "a header's name has a colon or a space");
	if (policy_header_check_name(header->key, err) < 0)
		return bh_err_result(err);
	for (const char *c = value; *c; c++)
		if (iscntrl((unsigned char)*c) && *c != '\t')
			return bh_refuse(err, EINVAL,
					 "%s has a line break or another control character",
					 header->key);
	if (strstr(value, "${e2b.secrets."))
		return bh_refuse(
			err, EINVAL,
			"bulkhead does not support stored secrets (${e2b.secrets.NAME}): give %s its value",
			header->key);
	if (strstr(value, "${e2b.identity."))
		return bh_refuse(
			err, EINVAL,
			"bulkhead does not support iam tokens (${e2b.identity.tokens.NAME}): give %s its value",
			header->key);
	return 0;
}

static int check_transform(const Serve__Transform *transform, const Policy__HostHeaders *secrets,
			   struct bh_err *err)
{
	for (size_t i = 0; transform && i < transform->n_headers; i++) {
		if (check_header(transform->headers[i], err) < 0)
			return bh_err_result(err);
		if (secrets && policy_headers_find(secrets, transform->headers[i]->key))
			return bh_refuse(err, EINVAL,
					 "the server's own policy sets %s there: leave it out",
					 transform->headers[i]->key);
	}
	return 0;
}

int transforms_check(const Serve__HostRulesEntry *entry, const struct policy *operators,
		     struct bh_err *err)
{
	bh_auto(bh_message_freep) Policy__HostHeaders *secrets = NULL;
	struct policy_rule rule;

	if (policy_rule_parse(entry->key, &rule, err) < 0)
		return bh_err_result(err);
	if (rule.kind != POLICY_RULE_NAME && rule.kind != POLICY_RULE_SUBDOMAINS)
		return bh_refuse(err, EINVAL, "\"%s\" is neither a host's name nor *.NAME",
				 entry->key);
	if (operators && rule.kind == POLICY_RULE_NAME)
		secrets = policy_headers(operators, rule.name, rule.first_port ?: HTTPS_PORT);
	for (size_t i = 0; i < entry->n_value; i++)
		if (check_transform(entry->value[i]->transform, secrets, err) < 0)
			return bh_wrap(err, "%s", entry->key);
	return 0;
}
