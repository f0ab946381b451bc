/*
 * Follows the HTTP/1 requests that a hostile client sends on one connection (RFC 9112), and lets
 * each through only after its host is checked. Heads and chunk sizes are written anew, and framing
 * that two parsers could read differently is refused, so that the server sees the requests that
 * were checked and no others.
 */
#pragma once

#include "base/buffer.h"
#include "base/err.h"

#define HTTP_HEAD_SIZE_MAX (64 * BH_KIB)

struct http_field {
	const char *name;
	const char *value;
};

/* Fill in the first group, and leave the rest zero. */
struct http_filter {
	/* Checks each host that a request names: a name, or NULL for an address. 0 lets it pass. */
	int (*check_host)(struct http_filter *filter, const char *name, struct bh_err *err);
	/* Set in every request, in place of the client's fields of these names. */
	const struct http_field *secrets;
	size_t secret_count;
	/*
	 * The stream may be in another protocol. Its first line passes as it comes, so that no such
	 * protocol waits; only the line's end is held, which no HTTP server acts without.
	 */
	bool sniff;

	enum http_state {
		HTTP_REQUEST_LINE,
		HTTP_FIELD,
		HTTP_BODY,
		HTTP_CHUNK_SIZE,
		HTTP_CHUNK,
		HTTP_CHUNK_END,
		HTTP_TRAILER,
		HTTP_OTHER_PROTOCOL,
	} state;
	struct bh_buf line, head;
	uint64_t left; /* of a body or a chunk */
	uint64_t requests;
	struct http_request {
		bool is_1_0, has_host, has_length, chunked, has_upgrade, wants_websocket;
	} request;
	size_t switch_matched; /* how much of the server's agreement to a WebSocket has come */
};

/* Appends to out what may go to the server. A failure ends the connection: err says why. */
int http_filter_feed(struct http_filter *filter, const void *data, size_t size, struct bh_buf *out,
		     struct bh_err *err);

/* Whether it has been fed bytes that it cannot pass on until more come. */
bool http_filter_holds_bytes(const struct http_filter *filter);

/* Shows the filter what the server sends, so that it notices a switch to WebSocket. */
void http_filter_observe(struct http_filter *filter, const void *data, size_t size);

void http_filter_free(struct http_filter *filter);
