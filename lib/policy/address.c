#include <arpa/inet.h>

#include "policy/rule.h"

#define IPV4_OFFSET 12
#define V4(a, b, c, d, bits) { { [10] = 0xff, 0xff, a, b, c, d } }, 96 + (bits)

static const struct policy_address ipv4_prefix = { { [10] = 0xff, 0xff } };

/*
 * The blocks that are not public, from IANA's registries and the clouds' manuals. The first match
 * counts.
 */
static const struct block {
	struct policy_address network;
	unsigned bits;
	enum policy_scope scope;
} blocks[] = {
	{ V4(169, 254, 0, 0, 16), POLICY_SPECIAL },
	{ V4(100, 100, 100, 200, 32), POLICY_SPECIAL }, /* Alibaba's metadata */
	{ V4(168, 63, 129, 16, 32), POLICY_SPECIAL },	/* Azure's wire server */
	{ V4(192, 0, 0, 0, 24), POLICY_SPECIAL },	/* with Oracle's metadata */
	{ V4(224, 0, 0, 0, 3), POLICY_SPECIAL },
	{ V4(0, 0, 0, 0, 8), POLICY_PRIVATE }, /* Linux takes 0.0.0.0 for loopback */
	{ V4(10, 0, 0, 0, 8), POLICY_PRIVATE },
	{ V4(100, 64, 0, 0, 10), POLICY_PRIVATE },
	{ V4(127, 0, 0, 0, 8), POLICY_PRIVATE },
	{ V4(172, 16, 0, 0, 12), POLICY_PRIVATE },
	{ V4(192, 168, 0, 0, 16), POLICY_PRIVATE },
	{ V4(198, 18, 0, 0, 15), POLICY_PRIVATE },
	{ { { 0xfe, 0x80 } }, 10, POLICY_SPECIAL },
	{ { { 0xfd, 0x00, 0x0e, 0xc2 } }, 32, POLICY_SPECIAL }, /* Amazon's metadata */
	{ { { 0xfd, 0x20, 0x00, 0xce } }, 32, POLICY_SPECIAL }, /* Google's */
	{ { { 0xff } }, 8, POLICY_SPECIAL },
	{ { { 0 } }, 96, POLICY_PRIVATE }, /* "::", "::1", and IPv4-compatible addresses */
	{ { { 0xfc } }, 7, POLICY_PRIVATE },
	{ { { 0xfe, 0xc0 } }, 10, POLICY_PRIVATE },
	{ { { 0x00, 0x64, 0xff, 0x9b, 0x00, 0x01 } }, 48, POLICY_PRIVATE }, /* a site's own NAT64 */
};

static bool within(const struct policy_address *address, const struct policy_address *network,
		   unsigned bits)
{
	return bh_same_bits(address->bytes, network->bytes, bits);
}

struct policy_address policy_address_from(int family, const void *bytes)
{
	struct policy_address address = ipv4_prefix;
	size_t offset = family == AF_INET ? IPV4_OFFSET : 0;

	memcpy(address.bytes + offset, bytes, sizeof(address.bytes) - offset);
	return address;
}

bool policy_address_parse(const char *text, struct policy_address *out)
{
	*out = ipv4_prefix;
	return inet_pton(AF_INET, text, out->bytes + IPV4_OFFSET) == 1 ||
	       inet_pton(AF_INET6, text, out->bytes) == 1;
}

bool policy_address_is_ipv4(const struct policy_address *address)
{
	return within(address, &ipv4_prefix, IPV4_OFFSET * 8);
}

const char *policy_address_format(const struct policy_address *address,
				  char out[static POLICY_ADDRESS_TEXT_SIZE])
{
	if (policy_address_is_ipv4(address))
		return inet_ntop(AF_INET, address->bytes + IPV4_OFFSET, out,
				 POLICY_ADDRESS_TEXT_SIZE);
	return inet_ntop(AF_INET6, address->bytes, out, POLICY_ADDRESS_TEXT_SIZE);
}

/* Returns the IPv4 address inside a NAT64 or 6to4 one, or else the address itself. */
static struct policy_address unwrap(const struct policy_address *address)
{
	static const struct policy_address nat64 = { { 0x00, 0x64, 0xff, 0x9b } };
	static const struct policy_address six_to_four = { { 0x20, 0x02 } };

	if (within(address, &nat64, 96))
		return policy_address_from(AF_INET, address->bytes + IPV4_OFFSET);
	if (within(address, &six_to_four, 16))
		return policy_address_from(AF_INET, address->bytes + 2);
	return *address;
}

enum policy_scope policy_address_scope(const struct policy_address *address, unsigned *block_bits)
{
	struct policy_address plain = unwrap(address);

	*block_bits = 0;
	for (size_t i = 0; i < bh_countof(blocks); i++) {
		if (within(&plain, &blocks[i].network, blocks[i].bits)) {
			*block_bits = blocks[i].bits;
			return blocks[i].scope;
		}
	}
	return POLICY_PUBLIC;
}

struct policy_address policy_address_reached(const struct policy_address *address)
{
	struct policy_address reached = *address;

	if (within(address, &ipv4_prefix, 128))
		policy_address_parse("127.0.0.1", &reached);
	else if (within(address, &(struct policy_address){ 0 }, 128))
		policy_address_parse("::1", &reached);
	return reached;
}

bool policy_rule_has_address(const struct policy_rule *rule, const struct policy_address *address)
{
	struct policy_address plain = unwrap(address);

	if (rule->kind != POLICY_RULE_RANGE)
		return rule->kind == POLICY_RULE_ANY;
	if (policy_address_is_ipv4(&rule->network))
		return within(&plain, &rule->network, rule->bits);
	return !policy_address_is_ipv4(address) && within(address, &rule->network, rule->bits);
}
