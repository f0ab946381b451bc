/*
 * bulkhead-front: the jailed HTTP server of `bulkhead serve`. Clients and guests are both hostile.
 *
 * An exchange is one request and its answer, apart from the library that carries them. It has a
 * thread to itself, so its handler may block.
 */
#pragma once

#include "base/err.h"
#include "json/json.h"
#include "protocol/serve.pb-c.h"

#define SIZE_UNKNOWN UINT64_MAX
#define SIZE_MALFORMED (UINT64_MAX - 1) /* nobody can tell where the request ends */

struct header {
	const char *name, *value;
};

struct answer {
	unsigned status;       /* 0 until there is one */
	struct bh_buf headers; /* names and values, each ended by a NUL */
	struct bh_buf body;    /* for a stream, what has not been sent */
	bool streams;	       /* the handler's produce has more */
	uint64_t size;	       /* of a stream, or SIZE_UNKNOWN */
	bool upgrades;	       /* the connection goes on to guest_fd, after body */
};

struct exchange {
	/* The server sets these, and they outlive the exchange. */
	const char *method, *target, *peer;
	const struct header *headers;
	size_t header_count;
	int client_fd; /* only to see that the client has gone */

	char *path;	   /* as it was sent */
	const char *query; /* likewise */
	uint64_t body_size;
	bool admitted; /* the broker has accepted its key or token */

	const struct handler *handler;
	void *state; /* the handler's, zeroed at the start */
	struct bh_buf body;
	size_t charged; /* against the memory that all exchanges share */

	Serve__Access access; /* for a request to a sandbox; it owns only id */
	int guest_fd;
	int64_t deadline_ms; /* optional: no wait for the guest goes beyond it */

	struct answer answer;
	size_t sent; /* of answer.body */
};

struct handler {
	size_t state_size;
	size_t body_max;   /* of what is kept in body */
	bool cross_origin; /* any web page may read its answers */

	/* Has the head. It proves the caller, so that no stranger's body is kept. */
	int (*begin)(struct exchange *exchange, struct bh_err *err);

	/* Optional. Takes a piece of the body, in the place of exchange_keep. */
	int (*feed)(struct exchange *exchange, const void *data, size_t size, struct bh_err *err);

	/* Has had the whole request, and sets the answer. */
	int (*finish)(struct exchange *exchange, struct bh_err *err);

	/* Adds to the body of an answer that streams, and clears streams at its end. */
	int (*produce)(struct exchange *exchange, struct bh_err *err);

	/* Optional. Takes the place of answer_error. */
	void (*fail)(struct exchange *exchange, const struct bh_err *err);

	/* Optional. Frees what is in the state. */
	void (*release)(struct exchange *exchange);
};

extern const struct handler control_handler, health_handler, rpc_handler, download_handler,
	upload_handler, port_handler, mcp_handler;

/* What sandboxes' ports are named under. */
extern const char *front_domain;
extern bool front_has_tls;

/* The server calls these in order. A failure sets the answer, and what follows it does nothing. */
void exchange_begin(struct exchange *exchange);
void exchange_feed(struct exchange *exchange, const void *data, size_t size);
void exchange_finish(struct exchange *exchange);

/* Gives the next bytes of an answer that streams. 0 is its end, and -errno cuts it off. */
ssize_t exchange_read(struct exchange *exchange, void *out, size_t size);

void exchange_free(struct exchange *exchange);

/* The rest is for handlers. */

/* Returns the first header of that name, or NULL. */
const char *exchange_header(const struct exchange *exchange, const char *name);

/* Returns the API key, or "". */
const char *exchange_key(const struct exchange *exchange);

/* Whether Content-Type has this type, whatever its parameters. */
bool exchange_has_type(const struct exchange *exchange, const char *type);

/* Appends to a buffer of the exchange's, within the handler's limit and that of all exchanges. */
int exchange_keep(struct exchange *exchange, struct bh_buf *buffer, const void *data, size_t size,
		  struct bh_err *err);

/* Decodes JSON from a client. Nothing at all counts as an empty object. */
int exchange_decode(const void *text, size_t size, const ProtobufCMessageDescriptor *type,
		    void *out, struct bh_err *err);
