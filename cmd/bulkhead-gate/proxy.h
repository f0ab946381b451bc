/* The HTTP proxies that the host's environment names. These are pure functions. */
#pragma once

#include "base/buffer.h"
#include "net/endpoint.h"
#include "policy/rule.h"
#include "protocol/gate.pb-c.h"

#define PROXY_HTTP_PORT 80
#define PROXY_HTTPS_PORT 443

struct proxy {
	const char *variable; /* that names it; NULL if there is no proxy */
	const char *problem;  /* why it cannot be used, or NULL */
	char host[BH_HOSTNAME_SIZE];
	uint16_t port;
	char *authorization; /* the value of Proxy-Authorization, or NULL */
};

struct proxies {
	struct proxy http, https;
	struct policy_rule *exceptions;
	size_t exception_count;
};

/* Reads the variables. Like other programs, it skips what makes no sense in NO_PROXY. */
void proxies_parse(const Gate__Proxies *variables, struct proxies *out);
void proxies_free(struct proxies *proxies);

/* Whether a proxy would be asked for a name that does not resolve, on some port. */
bool proxies_cover(const struct proxies *proxies, const char *name);

/*
 * Returns the proxy for a connection, or NULL for a direct one. name is empty if there is none, and
 * address is NULL if the name does not resolve.
 */
const struct proxy *proxies_choose(const struct proxies *proxies, const char *name,
				   const struct in6_addr *address, uint16_t port);

/* Appends the request for a tunnel to "host:port". */
void proxy_write_connect(const struct proxy *proxy, const char *target, struct bh_buf *out);

/* Reads the answer so far. Returns 0 for a tunnel, and -EAGAIN until the head ends. */
int proxy_read_answer(const struct bh_buf *head, struct bh_err *err);

/* Whether a client's first bytes are a request that a proxy can forward without a tunnel. */
bool proxy_can_forward(const void *data, size_t size);
