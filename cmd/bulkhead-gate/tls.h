/* What a hostile client's TLS hello asks for (RFC 8446, section 4.1.2; RFC 6066). */
#pragma once

#include "base/hostname.h"

#define TLS_RECORD_HANDSHAKE 22
#define TLS_HELLO_SIZE_MAX (32 * BH_KIB)

/* The names of the two versions of HTTP, as ALPN writes them (RFC 7301). */
#define TLS_ALPN_HTTP_1 "\x08http/1.1"
#define TLS_ALPN_HTTP_2 "\x02h2"

struct tls_hello {
	char name[BH_HOSTNAME_SIZE]; /* empty if it has none */
	bool offers_http_1, offers_http_2;
};

/*
 * Says whether any server could take a client's first bytes for TLS. Returns 1, 0, or -EAGAIN if
 * more must come.
 */
int tls_begins(const void *data, size_t size);

/* Parses all that the client has sent so far. Returns 0, -EAGAIN if more must come, or -EBADMSG. */
int tls_hello_parse(const void *data, size_t size, struct tls_hello *out);
