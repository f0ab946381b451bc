/* The parts of the HTTP filter. Those that feed return the size that they took, or -errno. */
#pragma once

#include <sys/types.h>

#include "http.h"

#define HTTP_DIGITS "0123456789"
#define HTTP_TOKEN \
	"!#$%&'*+-.^_`|~" HTTP_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
#define HTTP_BLANKS " \t"
#define HTTP2_FIRST_LINE "PRI * HTTP/2.0"

#define http_malformed(err, what) bh_refuse(err, EBADMSG, "the HTTP request has " what)

/* http.c: HTTP/1 requests, and the rules that every version has. */

/* Checks the host in "host", "host:port" or "[address]:port". */
int http_check_authority(struct http_filter *filter, const char *text, size_t size,
			 struct bh_err *err);
int http_check_method(const struct http_filter *filter, const char *method, size_t size,
		      struct bh_err *err);
bool http_is_secret(const struct http_filter *filter, const char *name);
/* Parses a number of at most 15 digits, so that no server overflows. */
bool http_parse_number(const char *text, size_t size, int base, uint64_t *out);

/* sniff.c: tells HTTP from the protocols that resemble it. */

/* Passes the first line on. At its end it takes nothing, and sets the state that follows. */
ssize_t sniff_feed_first_line(struct http_filter *filter, const uint8_t *data, size_t size,
			      struct bh_buf *out, struct bh_err *err);
ssize_t sniff_feed_doubtful(struct http_filter *filter, const uint8_t *data, size_t size,
			    struct bh_buf *out, struct bh_err *err);
void sniff_observe(struct http_filter *filter, const uint8_t *data, size_t size);

/* responses.c: finds where each HTTP/1 response begins. */

/* Takes note of the request that was counted last. */
void responses_expect(struct http_filter *filter, bool is_head);
int responses_observe(struct http_filter *filter, const uint8_t *data, size_t size,
		      struct bh_err *err);

/* http2.c */

/* Starts on HTTP/2, after the preface's first line or before it. */
void http2_start(struct http_filter *filter, bool after_first_line);
ssize_t http2_feed(struct http_filter *filter, const uint8_t *data, size_t size, struct bh_buf *out,
		   struct bh_err *err);
bool http2_holds_bytes(const struct http2 *http2);
void http2_observe(struct http2_frames *frames, const uint8_t *data, size_t size);
void http2_answer(const struct http_filter *filter, unsigned status, const char *text,
		  struct bh_buf *out);
void http2_free(struct http2 *http2);
