/*
 * Follows the HTTP requests that a hostile client sends on one connection (RFC 9112 and 9113), and
 * lets each through only after its host is checked. Heads and chunk sizes are written anew, and
 * framing that two parsers could read differently is refused, so that the server sees the requests
 * that were checked and no others.
 */
#pragma once

#include "base/buffer.h"
#include "base/err.h"

#define HTTP_HEAD_SIZE_MAX (64 * BH_KIB)
#define HTTP2_FRAME_HEADER_SIZE 9

struct http_field {
	const char *name;
	const char *value;
};

/* What is known of a stream that may be in another protocol. */
struct http_sniffer {
	size_t server_matched; /* how much of "HTTP/" the server began with */
	bool server_is_other;
	bool after_return, after_colon, in_host; /* in the current line */
	bool after_head;			 /* an empty line has passed */
};

/* How far the server has got with its HTTP/1 responses. */
struct http_responses {
	enum {
		HTTP_RESPONSE_STATUS,
		HTTP_RESPONSE_FIELD,
		HTTP_RESPONSE_BODY,
		HTTP_RESPONSE_CHUNK_SIZE,
		HTTP_RESPONSE_CHUNK,
		HTTP_RESPONSE_TRAILER,
		HTTP_RESPONSE_LAST, /* it ends with the connection */
		HTTP_RESPONSE_LOST,
	} state;
	char line[256]; /* the start of the current one */
	size_t line_size;
	uint64_t count, left;
	unsigned status;
	bool has_length, chunked;
	uint64_t heads; /* a bit for each of the latest 64 requests, set for HEAD */
	bool had_head;
};

/* How far the server has got with its HTTP/2 frames. */
struct http2_frames {
	uint8_t header[HTTP2_FRAME_HEADER_SIZE];
	size_t header_size, left;
	bool began, in_block;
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
	/*
	 * If the server is a proxy: the "http://host" that each target gets in place of the
	 * client's. It is read after check_host has passed the request.
	 */
	const char *origin;

	enum http_state {
		HTTP_REQUEST_LINE,
		HTTP_FIELD,
		HTTP_BODY,
		HTTP_CHUNK_SIZE,
		HTTP_CHUNK,
		HTTP_CHUNK_END,
		HTTP_TRAILER,
		HTTP_VERSION_2,
		HTTP_DOUBTFUL, /* no request, but a lax server might take it for one */
		HTTP_OTHER_PROTOCOL,
	} state;
	struct bh_buf line, head;
	struct bh_buf backlog; /* input that waits for http_filter_resume */
	uint64_t left;	       /* of a body or a chunk */
	uint64_t requests;
	struct http_request {
		size_t target_offset; /* in the head */
		bool is_1_0, has_host, has_length, chunked, has_upgrade, wants_websocket;
	} request;
	struct http_sniffer sniffer;
	struct http_responses responses;
	struct http2_frames frames;
	struct http2 *http2;
};

/* Says that TLS has agreed on HTTP/2. Call it before any bytes pass. */
void http_filter_expect_version_2(struct http_filter *filter);

/*
 * Appends to out what may go to the server. A failure ends the connection: err says why. Compressed
 * heads can grow a thousandfold, so once out is large, the rest of the input goes to the backlog.
 */
int http_filter_feed(struct http_filter *filter, const void *data, size_t size, struct bh_buf *out,
		     struct bh_err *err);

/* Feeds the backlog. It must be empty before anything else is fed. */
int http_filter_resume(struct http_filter *filter, struct bh_buf *out, struct bh_err *err);

/* Whether it has been fed bytes that it cannot pass on until more come. */
bool http_filter_holds_bytes(const struct http_filter *filter);

/*
 * Shows the filter what the server sends, before the client gets it. It fails only if the server is
 * a proxy, for an answer that is the proxy's own and may repeat its credentials.
 */
int http_filter_observe(struct http_filter *filter, const void *data, size_t size,
			struct bh_err *err);

/* Appends the last words for a client, to follow all that was observed. status is 403 or 502. */
void http_filter_answer(const struct http_filter *filter, unsigned status, const char *text,
			struct bh_buf *out);

void http_filter_free(struct http_filter *filter);
