/* DNS messages (RFC 1035), as far as a gate that answers for itself needs. Queries are hostile. */
#pragma once

#include <arpa/nameser.h>

#include "base/buffer.h"
#include "base/hostname.h"
#include "net/endpoint.h"

struct dns_query {
	uint16_t id;
	uint16_t type;
	char name[BH_HOSTNAME_SIZE];
	/* As it was sent, for the answer to repeat. It lies in the parsed bytes. */
	const uint8_t *question;
	size_t question_size;
};

/*
 * Parses a query. Returns ns_r_noerror, the code that it must be answered with, or -1 to drop it.
 */
int dns_query_parse(const void *data, size_t size, struct dns_query *out);

/* Appends an answer with the addresses of the type asked for, as many as fit in 512 bytes. */
void dns_answer_write(const struct dns_query *query, int code, const struct net_endpoint *addresses,
		      size_t count, struct bh_buf *out);

/* Whether the resolver is asked for records of a type, other than addresses. */
bool dns_is_relayed(uint16_t type);

/*
 * Returns the host in a query for a well-known service, such as _mongodb._tcp.HOST, or else the
 * whole name. Labels of the client's own choice would carry its data out.
 */
const char *dns_host_of(const struct dns_query *query);

/*
 * Appends an answer with the answer records of a name server's response to the same question. If
 * that would exceed size_max, it tells the client to ask again over TCP.
 */
void dns_answer_relay(const struct dns_query *query, const void *response, size_t size,
		      size_t size_max, struct bh_buf *out);
