/* The server name in a hostile client's TLS hello (RFC 8446, section 4.1.2; RFC 6066). */
#pragma once

#include "base/hostname.h"

#define TLS_RECORD_HANDSHAKE 22
#define TLS_HELLO_SIZE_MAX (32 * BH_KIB)

/*
 * Whether a byte can start a TLS record of any type. Servers skip an alert that comes before the
 * hello.
 */
static inline bool tls_starts_record(uint8_t first_byte)
{
	return first_byte >= 20 && first_byte <= 24;
}

/*
 * Finds the name in all that the client has sent so far. Returns 0 and the name, which is empty if
 * the hello has none; -EAGAIN if more must come; or -EBADMSG.
 */
int tls_hello_name(const void *data, size_t size, char name[static BH_HOSTNAME_SIZE]);
