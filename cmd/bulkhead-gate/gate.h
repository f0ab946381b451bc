/*
 * The gate under a policy. Each lookup and each connection has a thread, so all of this may block
 * and is thread-safe.
 */
#pragma once

#include <openssl/ssl.h>

#include "base/hostname.h"
#include "http.h"
#include "policy/policy.h"
#include "protocol/gate_channel.h"
#include "relay/link.h"
#include "relay/relay.h"

/* The policy in force. It is NULL if everything is allowed, and then none of this runs. */
extern struct policy *gate_policy;

/* decide.c: asks the policy, and reports to the supervisor. */

/* Replaces the rules of the command line, for open connections too. */
void decide_set_egress(const Policy__File *file);

bool decide_lookup(const char *name);
/* The same without a report. */
bool decide_may_look_up(const char *name, struct policy_reason *why);

/* What a connection was allowed as. */
struct permit {
	struct net_endpoint to;
	char name[BH_HOSTNAME_SIZE]; /* the last one that passed; empty if there is none */
	bool by_address;	     /* the address is allowed under any name, or none */
	unsigned generation;	     /* of the rules that it was decided by */
};

bool decide_connection(const struct net_endpoint *to, struct permit *out);
/* Says whether it is still allowed. That is cheap until the rules change. */
bool decide_again(struct permit *permit);
/* For a name that the client gives on the connection. NULL if it gives an address, or nothing. */
int decide_name(struct permit *permit, Gate__Event__Kind kind, const char *name,
		struct bh_err *err);
/* Reports a refusal that no rule was asked about. */
void decide_report(const struct permit *permit, Gate__Event__Kind kind, const struct bh_err *why);

/* names.c: answers lookups, and remembers which names each address was given for. */

/* Sets up the C library's resolver, in the jail's root. */
int names_configure(int root_fd, const Gate__Resolver *resolver, struct bh_err *err);
/* Remembers those names of its hosts file that the rules now allow. */
void names_read_hosts(void);
/* Appends the answer to a query, or nothing if it deserves none. */
void names_answer(const void *query, size_t size, struct bh_buf *out);
/* Gives the index-th latest name for an address. Returns false if there are not that many. */
bool names_of(const struct in6_addr *address, unsigned index, char out[static BH_HOSTNAME_SIZE]);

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
 * Makes the authority. Call it before the jail, since it reads the trusted roots. The caller frees
 * *pem.
 */
int authority_create(const Gate__Rules *rules, char **pem, struct bh_err *err);
/* Takes the server's place towards the guest, which has already sent hello. */
int authority_accept(struct channel *guest, const char *name, const struct bh_buf *hello,
		     struct bh_err *err);
/* Verifies the real server. */
int authority_connect(struct channel *server, const char *name, struct bh_err *err);

/* connection.c: dials, and carries a connection while checking the names in it. */

void connection_serve(int stream_fd, const struct net_endpoint *to);

/* serve.c: the relay's dial. Each call gets a thread, and DNS is ours whatever its address. */

int serve_call(const struct relay_call *call);
