#include "policy/rule.h"

#include <ctype.h>
#include <stdio.h>

#include "base/alloc.h"

#define IPV4_BITS 32
#define IPV6_BITS 128

/*
 * Whether a name ends in a number, as "127.1" and "0x7f000001" do. Resolvers take it for an
 * address.
 */
static bool ends_in_number(const char *name)
{
	const char *dot = strrchr(name, '.'), *last = dot ? dot + 1 : name;
	const char *hex = bh_skip_prefix(last, "0x");

	return hex ? !hex[strspn(hex, "0123456789abcdef")] : !last[strspn(last, "0123456789")];
}

bool policy_name_normalize(const char *name, char out[static BH_HOSTNAME_SIZE])
{
	return bh_hostname_parse(name, strlen(name), out) && !ends_in_number(out);
}

static bool parse_number(const char *text, unsigned least, unsigned most, unsigned *out)
{
	size_t length = strspn(text, "0123456789");

	if (length == 0 || length > 5 || text[length])
		return false;
	*out = (unsigned)strtoul(text, NULL, 10);
	return *out >= least && *out <= most;
}

static int parse_ports(char *text, struct policy_rule *rule, struct bh_err *err)
{
	const char *first = strsep(&text, "-");
	unsigned from, to;

	if (bh_streq(first, "*") && !text)
		return 0;
	if (!parse_number(first, 1, UINT16_MAX, &from) ||
	    !parse_number(text ?: first, from, UINT16_MAX, &to))
		return bh_refuse(err, EINVAL,
				 "the port must be from 1 to 65535, or a range such as 8000-8099");
	rule->first_port = from;
	rule->last_port = to;
	return 0;
}

static int parse_prefix(const char *text, bool dotted, struct policy_rule *rule, struct bh_err *err)
{
	unsigned most = dotted ? IPV4_BITS : IPV6_BITS, bits = most;

	if (text && !parse_number(text, 0, most, &bits))
		return bh_refuse(err, EINVAL, "what follows the slash must be from 0 to %u", most);
	rule->kind = POLICY_RULE_RANGE;
	rule->bits = bits + IPV6_BITS - most;
	for (unsigned bit = rule->bits; bit < IPV6_BITS; bit++)
		rule->network.bytes[bit / 8] &= ~(0x80 >> bit % 8);
	return 0;
}

static int parse_host(char *text, struct policy_rule *rule, struct bh_err *err)
{
	const char *host = strsep(&text, "/"), *parent = bh_skip_prefix(host, "*.");

	if (policy_address_parse(host, &rule->network))
		return parse_prefix(text, !strchr(host, ':'), rule, err);
	if (text && *text)
		return bh_refuse(err, EINVAL, "a rule allows a whole host, not a path on it");
	rule->kind = bh_streq(host, "*") ? POLICY_RULE_ANY
		     : parent		 ? POLICY_RULE_SUBDOMAINS
					 : POLICY_RULE_NAME;
	if (rule->kind == POLICY_RULE_ANY || policy_name_normalize(parent ?: host, rule->name))
		return 0;
	for (const char *c = host; *c; c++)
		if (!isascii(*c))
			return bh_refuse(err, EINVAL,
					 "write an international name in its xn-- form");
	if (strchr(parent ?: host, '*'))
		return bh_refuse(err, EINVAL, "a star can only lead, as in *.example.com");
	return bh_refuse(err, EINVAL, "that is not a host name, an address or an address range");
}

/* Leaves the host and port of a URL. Its scheme may give the port. */
static char *strip_url(char *text, struct policy_rule *rule)
{
	static const struct {
		const char *name;
		uint16_t port;
	} schemes[] = { { "http", 80 }, { "https", 443 }, { "ws", 80 },
			{ "wss", 443 }, { "ssh", 22 },	  { "git", 9418 } };
	char *host = strstr(text, "://"), *at;

	if (!host)
		return text;
	*host = '\0';
	host += strlen("://");
	text = strrchr(text, '+') ? strrchr(text, '+') + 1 : text; /* as in git+https */
	for (size_t i = 0; i < bh_countof(schemes); i++)
		if (strcasecmp(text, schemes[i].name) == 0)
			rule->first_port = rule->last_port = schemes[i].port;
	host[strcspn(host, "/?#\\")] = '\0';
	at = strrchr(host, '@');
	return at ? at + 1 : host;
}

/* Cuts the ports off, and returns them or NULL. Outside brackets, IPv6 has none. */
static char *split_ports(char **host)
{
	char *bracket = **host == '[' ? strchr(*host, ']') : NULL, *colon = strchr(*host, ':');

	if (bracket && (bracket[1] == '\0' || bracket[1] == ':')) {
		++*host;
		*bracket = '\0';
		return bracket[1] ? bracket + 2 : NULL;
	}
	if (!colon || strchr(colon + 1, ':'))
		return NULL;
	*colon = '\0';
	return colon + 1;
}

int policy_rule_parse(const char *text, struct policy_rule *out, struct bh_err *err)
{
	bh_auto(bh_freep) char *copy = bh_strdup(text + strspn(text, " \t"));
	struct policy_rule rule = { .last_port = UINT16_MAX };
	char *host, *ports;

	for (size_t length = strlen(copy); length > 0 && isspace((unsigned char)copy[length - 1]);)
		copy[--length] = '\0';
	host = strip_url(copy, &rule);
	ports = split_ports(&host);
	if (strstr(text, "://") && !ports && rule.first_port == 0)
		return bh_refuse(err, EINVAL,
				 "\"%s\": give the port, since that scheme's is not known", text);
	if (parse_host(host, &rule, err) < 0 || (ports && parse_ports(ports, &rule, err) < 0))
		return bh_wrap(err, "\"%s\"", text);
	*out = rule;
	return 0;
}

static void format_range(const struct policy_rule *rule, bool has_ports, char *out, size_t size)
{
	bool ipv4 = policy_address_is_ipv4(&rule->network), bracketed = !ipv4 && has_ports;
	char address[POLICY_ADDRESS_TEXT_SIZE], prefix[16] = "";

	if (rule->bits < IPV6_BITS)
		snprintf(prefix, sizeof(prefix), "/%u",
			 rule->bits - (ipv4 ? IPV6_BITS - IPV4_BITS : 0));
	snprintf(out, size, "%s%s%s%s", bracketed ? "[" : "",
		 policy_address_format(&rule->network, address), prefix, bracketed ? "]" : "");
}

const char *policy_rule_format(const struct policy_rule *rule,
			       char out[static POLICY_RULE_TEXT_SIZE])
{
	static const char *const leads[] = {
		[POLICY_RULE_ANY] = "*", [POLICY_RULE_NAME] = "", [POLICY_RULE_SUBDOMAINS] = "*."
	};
	size_t used;

	if (rule->kind == POLICY_RULE_RANGE)
		format_range(rule, rule->first_port > 0, out, POLICY_RULE_TEXT_SIZE);
	else
		snprintf(out, POLICY_RULE_TEXT_SIZE, "%s%s", leads[rule->kind], rule->name);
	used = strlen(out);
	if (rule->first_port == rule->last_port)
		snprintf(out + used, POLICY_RULE_TEXT_SIZE - used, ":%u", rule->first_port);
	else if (rule->first_port > 0)
		snprintf(out + used, POLICY_RULE_TEXT_SIZE - used, ":%u-%u", rule->first_port,
			 rule->last_port);
	return out;
}

bool policy_rule_has_name(const struct policy_rule *rule, const char *name)
{
	size_t length = strlen(name), parent_length = strlen(rule->name);

	if (rule->kind == POLICY_RULE_SUBDOMAINS)
		return length > parent_length && name[length - parent_length - 1] == '.' &&
		       bh_streq(name + length - parent_length, rule->name);
	return rule->kind == POLICY_RULE_ANY ||
	       (rule->kind == POLICY_RULE_NAME && bh_streq(name, rule->name));
}
