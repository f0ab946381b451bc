/* Rules about hosts, and the kinds of address. These are pure functions. */
#pragma once

#include "base/err.h"
#include "base/hostname.h"

#define POLICY_ADDRESS_TEXT_SIZE 46
#define POLICY_RULE_TEXT_SIZE (BH_HOSTNAME_SIZE + 16)

/* IPv6, or IPv4 as ::ffff:a.b.c.d. */
struct policy_address {
	uint8_t bytes[16];
};

/* Makes an address. bytes is a struct in_addr for AF_INET, and a struct in6_addr otherwise. */
struct policy_address policy_address_from(int family, const void *bytes);
bool policy_address_parse(const char *text, struct policy_address *out);
bool policy_address_is_ipv4(const struct policy_address *address);
const char *policy_address_format(const struct policy_address *address,
				  char out[static POLICY_ADDRESS_TEXT_SIZE]);

/* Returns where a connection to an address goes: Linux takes 0.0.0.0 and :: for loopback. */
struct policy_address policy_address_reached(const struct policy_address *address);

enum policy_scope {
	POLICY_PUBLIC,
	POLICY_PRIVATE, /* loopback too */
	POLICY_SPECIAL, /* link-local, clouds' metadata services, multicast */
};

/*
 * Returns an address's scope, looking through NAT64 and 6to4. *block_bits is the length of the
 * block that gives it that scope.
 */
enum policy_scope policy_address_scope(const struct policy_address *address, unsigned *block_bits);

/* Copies a name in lower case, with no final dot. Returns false if it is no host name. */
bool policy_name_normalize(const char *name, char out[static BH_HOSTNAME_SIZE]);

enum policy_rule_kind {
	POLICY_RULE_ANY,	/* "*" */
	POLICY_RULE_NAME,	/* "example.com" */
	POLICY_RULE_SUBDOMAINS, /* "*.example.com", which leaves example.com itself out */
	POLICY_RULE_RANGE,	/* "192.0.2.0/24", "192.0.2.7", "[2001:db8::/32]" */
};

struct policy_rule {
	enum policy_rule_kind kind;
	char name[BH_HOSTNAME_SIZE];
	struct policy_address network;
	unsigned bits; /* of 128 */
	uint16_t first_port, last_port;
};

/*
 * Parses a rule: one of the kinds above, with ":PORT" or ":FIRST-LAST" unless it means every port;
 * or a URL.
 */
int policy_rule_parse(const char *text, struct policy_rule *out, struct bh_err *err);
const char *policy_rule_format(const struct policy_rule *rule,
			       char out[static POLICY_RULE_TEXT_SIZE]);

/* Whether a rule covers a name, which must be normalized. */
bool policy_rule_has_name(const struct policy_rule *rule, const char *name);
bool policy_rule_has_address(const struct policy_rule *rule, const struct policy_address *address);

static inline bool policy_rule_has_port(const struct policy_rule *rule, uint16_t port)
{
	return port >= rule->first_port && port <= rule->last_port;
}
