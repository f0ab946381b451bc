/*
 * The gate under a policy. Each lookup and each connection has a thread, so all of this may block
 * and is thread-safe.
 */
#pragma once

#include <openssl/ssl.h>

#include "base/hostname.h"
#include "http.h"
#include "policy/headers.h"
#include "protocol/gate_channel.h"
#include "proxy.h"
#include "relay/link.h"
#include "relay/relay.h"
#include "tls.h"

/* The policy in force. It is NULL if everything is allowed, and then none of this runs. */
extern struct policy *gate_policy;

/* decide.c: asks the policy, and reports to the supervisor. */

/* Replaces the rules of the command line, for open connections too. */
void decide_set_egress(const Policy__File *file);

/* host is the name itself, or the host whose service it names. */
bool decide_lookup(const char *name, const char *host);
/* The same for a host, without a report. */
bool decide_may_look_up(const char *name, struct policy_reason *why);

/* What a connection was allowed as. */
struct permit {
	struct net_endpoint to;
	char name[BH_HOSTNAME_SIZE]; /* the last one that passed; empty if there is none */
	bool by_address;	     /* the address is allowed under any name, or none */
	bool is_unresolved;  /* the address is a placeholder for a name that only a proxy knows */
	unsigned generation; /* of the rules that it was decided by */
};

bool decide_connection(const struct net_endpoint *to, struct permit *out);
/* Says whether it is still allowed. That is cheap until the rules change. */
bool decide_again(struct permit *permit);
/* For a name that the client gives on the connection. NULL if it gives an address, or nothing. */
int decide_name(struct permit *permit, Gate__Event__Kind kind, const char *name,
		struct bh_err *err);
/* Whether a name is allowed even if a proxy finds another address for it than we did. */
bool decide_may_pass_name(const char *name, uint16_t port);
/* Returns the headers for a host, for the caller to free. */
Policy__HostHeaders *decide_headers(const char *name, uint16_t port);
/* Reports a refusal that no rule was asked about. */
void decide_report(const struct permit *permit, Gate__Event__Kind kind, const struct bh_err *why);

/* headers.c: what the requests of each TLS connection get, as the rules change. */

/* Starts as { 0 }. */
struct headers {
	Policy__HostHeaders *list;
	struct http_field *fields; /* the same, for the filter */
	unsigned generation;	   /* of the rules */
	uint16_t port;

	/* These are for a connection that passes unopened. */
	int stream_fd;
	struct headers *prev, *next;
};

/*
 * Gives the filter the headers for a host, and returns whether there are any. If there are none,
 * the stream is shut down once there are, so that the client connects again.
 */
bool headers_begin(struct headers *headers, const char *name, const struct permit *permit,
		   int stream_fd, struct http_filter *filter);
/* Brings them up to date with the permit. Returns false if the connection must end instead. */
bool headers_renew(struct headers *headers, const struct permit *permit,
		   struct http_filter *filter);
/* Call it before the stream is closed. */
void headers_free(struct headers *headers);
/* Does that shutting down, after the rules have changed. */
void headers_end_passing(void);

/* names.c: answers lookups, and remembers which names each address was given for. */

/* Sets up the C library's resolver, in the jail's root. */
int names_configure(int root_fd, const Gate__Resolver *resolver, struct bh_err *err);
/* Remembers those names of its hosts file that the rules now allow. */
void names_read_hosts(void);
/* Appends an answer of at most answer_max bytes to a query, or nothing if it deserves none. */
void names_answer(const void *query, size_t size, size_t answer_max, struct bh_buf *out);
/* Gives the index-th latest name for an address. Returns false if there are not that many. */
bool names_of(const struct in6_addr *address, unsigned index, char out[static BH_HOSTNAME_SIZE]);
bool names_lead_to(const char *name, const struct in6_addr *address);
/* Whether an address was given in place of one that only a proxy knows. */
bool names_is_placeholder(const struct in6_addr *address);
/* Looks up a name of the gate's own, with the search domains. Returns the number of addresses. */
size_t names_find(const char *name, struct net_endpoint *out, size_t room);

/* channel.c: one side of a connection, with TLS or without. */

struct channel {
	/* One of these is set. */
	struct relay_stream *stream;
	struct relay_socket *socket;

	SSL *tls;
	struct bh_reader replay; /* what TLS reads first, since it was taken before TLS began */
	ssize_t last_read;	 /* beneath TLS */
	bool truncated;	 /* TLS came to a clean end of the connection, with no close_notify */
	short waits_for; /* poll events, added whenever a call returns -EAGAIN */
};

/* Puts TLS on the channel, without a handshake. */
bool channel_start_tls(struct channel *channel, SSL_CTX *context);

/* These do not block, and return a size or -errno. Reading gives 0 only at a clean end. */
ssize_t channel_read(struct channel *channel, void *out, size_t size);
ssize_t channel_write(struct channel *channel, const void *data, size_t size);
/* Reads what comes beneath TLS, if there is any. */
ssize_t channel_read_raw(struct channel *channel, void *out, size_t size);
/* Ends what we send, cleanly. With truncated, TLS sends no close_notify. */
int channel_end(struct channel *channel, bool truncated);

/* These wait, for a limited time, and return 0 or -errno. */
int channel_handshake(struct channel *channel);
int channel_read_all(struct channel *channel, void *out, size_t size);
int channel_write_all(struct channel *channel, const void *data, size_t size);
/* Ends what we send, and waits until it is on its way. */
int channel_finish(struct channel *channel);

/* authority.c: TLS for the hosts that have secrets. The key is never written anywhere. */

/*
 * Takes what the authority needs. Call it before the jail, since it opens the trusted roots. Unless
 * the guest trusts it already, this sets *out, which the caller frees.
 */
int authority_prepare(const Gate__Rules *rules, Gate__Authority **out, struct bh_err *err);
/*
 * Verifies the real server, and offers it the versions of HTTP that the guest did. *protocol
 * becomes its choice: a TLS_ALPN string, or NULL.
 */
int authority_connect(struct channel *server, const struct tls_hello *hello, const char **protocol,
		      struct bh_err *err);
/* Takes the server's place towards the guest, which has already sent hello. */
int authority_accept(struct channel *guest, const char *name, const struct bh_buf *hello,
		     const char *protocol, struct bh_err *err);

/* route.c: reaches a server, directly or through the host's proxy. */

extern struct proxies gate_proxies;

struct route {
	const struct proxy *proxy; /* NULL for a direct one */
	/* The proxy has been asked nothing, since it may forward requests and refuse a tunnel. */
	bool awaits_request;
	bool withholds_name; /* the target is the address, since the rules depend on that */
	char target[BH_HOSTNAME_SIZE + sizeof(":65535")];
	char origin[BH_HOSTNAME_SIZE + sizeof("http://")];
};

/* Connects the channel's socket, in place of any other. A proxy's refusal is reported. */
int route_open(struct route *route, const struct permit *permit, struct channel *server);
/* Whether the route is still the right one, now that the client has named its host. */
bool route_suits(const struct route *route, const struct permit *permit);
/* Sets the target and the origin for a name that has passed decide_name, or NULL. */
void route_aim(struct route *route, const struct permit *permit, const char *name);
/* Asks for a tunnel on a route that awaits a request. */
int route_open_tunnel(struct route *route, struct channel *server, struct bh_err *err);
/* Prepends to an error which proxy it is about. */
int route_blame_proxy(const struct route *route, struct bh_err *err);

/* connection.c: dials, and carries a connection while checking the names in it. */

void connection_serve(int stream_fd, const struct net_endpoint *to);

/* serve.c: the relay's dial. Each call gets a thread, and DNS is ours whatever its address. */

int serve_call(const struct relay_call *call);
