#include "proxy.h"

#include <ctype.h>
#include <openssl/evp.h>
#include <stdio.h>

#include "base/alloc.h"

#define ANSWER_SIZE_MAX (16 * BH_KIB)
#define STATUS_TEXT_MAX 80
#define SPACES " \t\r\n"

/* Makes Basic credentials from a URL's "user:password", which may have percent escapes. */
static char *encode_credentials(const char *text, size_t size)
{
	bh_auto(bh_buf_free) struct bh_buf plain = { 0 };
	bh_auto(bh_freep) uint8_t *encoded = bh_alloc(size + 4, 2);

	for (size_t i = 0; i < size; i++) {
		uint8_t byte = text[i];

		if (byte == '%' && isxdigit((uint8_t)text[i + 1]) &&
		    isxdigit((uint8_t)text[i + 2])) {
			byte = strtoul((char[]){ text[i + 1], text[i + 2], '\0' }, NULL, 16);
			i += 2;
		}
		bh_buf_append(&plain, &byte, 1);
	}
	if (!memchr(text, ':', size))
		bh_buf_append(&plain, ":", 1);
	EVP_EncodeBlock(encoded, plain.data, (int)plain.size);
	return bh_format("Basic %s", encoded);
}

/* A value from a file of variables may end in a space or a carriage return. */
static char *trim(const char *text)
{
	size_t size;

	text += strspn(text, SPACES);
	for (size = strlen(text); size > 0 && strchr(SPACES, text[size - 1]);)
		size--;
	return bh_format("%.*s", (int)size, text);
}

/* Parses "[http://][user:password@]host[:port]". No message repeats any of it but the host. */
static struct proxy parse_url(const char *variable, const char *value)
{
	bh_auto(bh_freep) char *trimmed = trim(value ?: "");
	const char *url = trimmed;
	struct proxy proxy = { .variable = url[0] ? variable : NULL };
	bh_auto(bh_freep) char *plain = NULL;
	struct policy_rule rule;
	struct bh_err err;
	const char *at;

	if (!proxy.variable)
		return proxy;
	if (strncasecmp(url, "http://", strlen("http://")) == 0) {
		url += strlen("http://");
	} else if (strstr(url, "://")) {
		proxy.problem = "only an http:// proxy can be used";
		return proxy;
	}
	at = strrchr(url, '@');
	plain = bh_format("http://%s", at ? at + 1 : url);
	if (policy_rule_parse(plain, &rule, &err) < 0 || rule.first_port != rule.last_port ||
	    !(rule.kind == POLICY_RULE_NAME || rule.kind == POLICY_RULE_RANGE)) {
		proxy.problem = "write it as http://HOST:PORT";
		return proxy;
	}
	if (rule.kind == POLICY_RULE_NAME)
		memcpy(proxy.host, rule.name, sizeof(proxy.host));
	else
		policy_address_format(&rule.network, proxy.host);
	proxy.port = rule.first_port;
	proxy.authorization = at ? encode_credentials(url, at - url) : NULL;
	return proxy;
}

static void add_exception(struct proxies *proxies, const struct policy_rule *rule)
{
	proxies->exceptions =
		bh_realloc(proxies->exceptions, proxies->exception_count + 1, sizeof(*rule));
	proxies->exceptions[proxies->exception_count++] = *rule;
}

void proxies_parse(const Gate__Proxies *variables, struct proxies *out)
{
	bh_auto(bh_freep) char *list = bh_strdup(variables->exceptions);

	*out = (struct proxies){ parse_url("HTTP_PROXY", variables->http),
				 parse_url("HTTPS_PROXY", variables->https) };
	for (char *rest = list; rest;) {
		const char *entry = strsep(&rest, "," SPACES);
		struct policy_rule rule;
		struct bh_err err;

		if (policy_rule_parse(entry + (entry[0] == '.'), &rule, &err) < 0)
			continue;
		add_exception(out, &rule);
		if (rule.kind == POLICY_RULE_NAME) {
			rule.kind = POLICY_RULE_SUBDOMAINS;
			add_exception(out, &rule);
		}
	}
}

void proxies_free(struct proxies *proxies)
{
	free(proxies->http.authorization);
	free(proxies->https.authorization);
	free(proxies->exceptions);
	*proxies = (struct proxies){ 0 };
}

/* Whether an address would mean another machine to the proxy than it does here. */
static bool is_local(const struct policy_address *address)
{
	struct policy_address reached = policy_address_reached(address);
	struct net_endpoint endpoint = net_endpoint_make(AF_INET6, reached.bytes, 0);
	unsigned bits;

	return net_endpoint_is_loopback(&endpoint) ||
	       policy_address_scope(address, &bits) == POLICY_SPECIAL;
}

static bool is_excepted(const struct proxies *proxies, const char *name,
			const struct policy_address *address, uint16_t port)
{
	static const struct policy_rule local = { POLICY_RULE_SUBDOMAINS, "localhost" };

	for (size_t i = 0; i < proxies->exception_count; i++) {
		const struct policy_rule *rule = &proxies->exceptions[i];

		if (policy_rule_has_port(rule, port) &&
		    (policy_rule_has_name(rule, name) ||
		     (address && policy_rule_has_address(rule, address))))
			return true;
	}
	return bh_streq(name, local.name) || policy_rule_has_name(&local, name) ||
	       (address && is_local(address));
}

const struct proxy *proxies_choose(const struct proxies *proxies, const char *name,
				   const struct in6_addr *address, uint16_t port)
{
	const struct proxy *first = port == PROXY_HTTP_PORT ? &proxies->http : &proxies->https;
	const struct proxy *other = port == PROXY_HTTP_PORT ? &proxies->https : &proxies->http;
	struct policy_address plain = policy_address_from(AF_INET6, address ?: &in6addr_any);

	if (is_excepted(proxies, name, address ? &plain : NULL, port))
		return NULL;
	if (first->variable)
		return first;
	return !address && other->variable ? other : NULL;
}

bool proxies_cover(const struct proxies *proxies, const char *name)
{
	return proxies_choose(proxies, name, NULL, 0) != NULL;
}

void proxy_write_connect(const struct proxy *proxy, const char *target, struct bh_buf *out)
{
	bh_buf_printf(out, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", target, target);
	if (proxy->authorization)
		bh_buf_printf(out, "Proxy-Authorization: %s\r\n", proxy->authorization);
	bh_buf_printf(out, "\r\n");
}

static bool ends_with(const struct bh_buf *buf, const char *end)
{
	return buf->size >= strlen(end) &&
	       bh_streq(bh_buf_text(buf) + buf->size - strlen(end), end);
}

int proxy_read_answer(const struct bh_buf *head, struct bh_err *err)
{
	const char *text = bh_buf_text(head);
	const char *status = bh_skip_prefix(text, "HTTP/1.1 ") ?: bh_skip_prefix(text, "HTTP/1.0 ");

	if ((!status && head->size >= strlen("HTTP/1.1 ")) || head->size >= ANSWER_SIZE_MAX)
		return bh_refuse(err, EPROTO, "its answer is not HTTP");
	if (!status || !(ends_with(head, "\n\r\n") || ends_with(head, "\n\n")))
		return -EAGAIN;
	if (status[0] == '2' && strspn(status, "0123456789") == 3)
		return 0;
	return bh_refuse(err, EACCES, "it answered %.*s",
			 (int)bh_min(strcspn(status, "\r\n"), STATUS_TEXT_MAX), status);
}

bool proxy_can_forward(const void *data, size_t size)
{
	bh_auto(bh_freep) char *text = bh_format("%.*s", (int)size, (const char *)data);
	char *head_end = strstr(text, "\r\n\r\n");
	const char *version = strstr(text, " HTTP/1.");

	if (head_end)
		*head_end = '\0';
	return version && version < text + strcspn(text, "\n") &&
	       !strcasestr(text, "\nUpgrade: websocket");
}
