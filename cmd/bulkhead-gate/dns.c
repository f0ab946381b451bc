#include "dns.h"

#define FLAG_RESPONSE 0x8000
#define FLAG_OPCODE 0x7800
#define FLAG_TRUNCATED 0x0200
#define FLAG_RECURSION 0x0180 /* desired and available */
#define POINTER_TO_QUESTION (NS_CMPRSFLGS << 8 | NS_HFIXEDSZ)
#define ANSWER_COUNT_OFFSET 6
#define TTL_S 30

/*
 * Reads a question's name, and returns whether it is a host's. It takes no compression pointer,
 * since nothing comes before it.
 */
static bool read_name(struct bh_reader *r, char out[static BH_HOSTNAME_SIZE])
{
	char text[NS_MAXCDNAME];
	bool plain = true;
	size_t size = 0;

	for (uint8_t length; (length = bh_read_u8(r)) != 0; size += length + 1) {
		if (length > NS_MAXLABEL || size + length + 1 >= sizeof(text)) {
			r->overrun = true;
			return false;
		}
		bh_read(r, text + size, length);
		plain &= !memchr(text + size, '.', length);
		text[size + length] = '.';
	}
	return plain && bh_hostname_parse(text, size, out);
}

int dns_query_parse(const void *data, size_t size, struct dns_query *out)
{
	struct bh_reader r = { data, size };
	uint16_t flags, questions, class;
	bool is_host;

	*out = (struct dns_query){ .id = bh_read_be16(&r) };
	flags = bh_read_be16(&r);
	questions = bh_read_be16(&r);
	bh_read_view(&r, 3 * sizeof(uint16_t));
	if (r.overrun || flags & FLAG_RESPONSE)
		return -1;
	if (flags & FLAG_OPCODE)
		return ns_r_notimpl;
	out->question = r.next;
	is_host = read_name(&r, out->name);
	out->type = bh_read_be16(&r);
	class = bh_read_be16(&r);
	if (r.overrun || questions != 1)
		return ns_r_formerr;
	out->question_size = r.next - out->question;
	if (class != ns_c_in)
		return ns_r_refused;
	return is_host ? ns_r_noerror : ns_r_nxdomain;
}

static void put_words(struct bh_buf *out, const uint16_t *words, size_t count)
{
	for (size_t i = 0; i < count; i++)
		bh_buf_append(out, &(uint16_t){ htons(words[i]) }, sizeof(uint16_t));
}

static void put_head(const struct dns_query *query, int flags, uint16_t count, struct bh_buf *out)
{
	const uint16_t header[NS_HFIXEDSZ / 2] = { query->id,
						   FLAG_RESPONSE | FLAG_RECURSION | flags,
						   query->question_size > 0, count };

	put_words(out, header, bh_countof(header));
	if (query->question_size)
		bh_buf_append(out, query->question, query->question_size);
}

void dns_answer_write(const struct dns_query *query, int code, const struct net_endpoint *addresses,
		      size_t count, struct bh_buf *out)
{
	size_t start = out->size;

	put_head(query, code, 0, out);
	for (size_t i = 0; i < count; i++) {
		bool is_ipv4 = net_endpoint_family(&addresses[i]) == AF_INET;
		uint16_t size = is_ipv4 ? NS_INADDRSZ : NS_IN6ADDRSZ;
		const uint16_t record[] = {
			POINTER_TO_QUESTION, query->type, ns_c_in, 0, TTL_S, size
		};

		if (query->type != (is_ipv4 ? ns_t_a : ns_t_aaaa) ||
		    out->size - start + sizeof(record) + size > NS_PACKETSZ)
			continue;
		put_words(out, record, bh_countof(record));
		bh_buf_append(out, addresses[i].address.s6_addr + NS_IN6ADDRSZ - size, size);
		out->data[start + ANSWER_COUNT_OFFSET + 1]++;
	}
}

/* HTTPS and SVCB are left out: their addresses and keys for encrypted hellos would not work. */
bool dns_is_relayed(uint16_t type)
{
	static const uint16_t types[] = { ns_t_caa,   ns_t_cname, ns_t_dnskey, ns_t_ds,	 ns_t_mx,
					  ns_t_naptr, ns_t_ns,	  ns_t_ptr,    ns_t_soa, ns_t_srv,
					  ns_t_sshfp, ns_t_tlsa,  ns_t_txt,    ns_t_uri };

	for (size_t i = 0; i < bh_countof(types); i++)
		if (type == types[i])
			return true;
	return false;
}

const char *dns_host_of(const struct dns_query *query)
{
	static const char *const services[] = {
		"_caldavs._tcp.",
		"_carddavs._tcp.",
		"_dmarc.",
		"_etcd-client-ssl._tcp.",
		"_etcd-client._tcp.",
		"_grpc._tcp.",
		"_grpc_config.",
		"_grpclb._tcp.",
		"_http._tcp.",
		"_https._tcp.",
		"_imap._tcp.",
		"_imaps._tcp.",
		"_kerberos._tcp.",
		"_kerberos._udp.",
		"_ldap._tcp.",
		"_ldaps._tcp.",
		"_matrix-fed._tcp.",
		"_minecraft._tcp.",
		"_mongodb._tcp.",
		"_mysql._tcp.",
		"_mysqlx._tcp.",
		"_postgresql._tcp.",
		"_redis._tcp.",
		"_sip._tcp.",
		"_sips._tcp.",
		"_submission._tcp.",
		"_submissions._tcp.",
		"_xmpp-client._tcp.",
		"_xmpp-server._tcp.",
	};

	if (query->type != ns_t_srv && query->type != ns_t_txt)
		return query->name;
	for (size_t i = 0; i < bh_countof(services); i++)
		if (bh_skip_prefix(query->name, services[i]))
			return query->name + strlen(services[i]);
	return query->name;
}

static void skip_name(struct bh_reader *r)
{
	uint8_t length;

	while ((length = bh_read_u8(r)) != 0 && length <= NS_MAXLABEL)
		bh_read_view(r, length);
	if (length != 0)
		bh_read_u8(r); /* the rest of a pointer */
}

/*
 * The records keep their offsets, and so their compression. The other sections are dropped, since
 * an address works only if the client has looked it up.
 */
void dns_answer_relay(const struct dns_query *query, const void *response, size_t size,
		      size_t size_max, struct bh_buf *out)
{
	struct bh_reader r = { response, size };
	uint16_t questions, count;
	const uint8_t *records;

	bh_read_view(&r, 2 * sizeof(uint16_t));
	questions = bh_read_be16(&r);
	count = bh_read_be16(&r);
	bh_read_view(&r, 2 * sizeof(uint16_t) + query->question_size);
	records = r.next;
	for (unsigned i = 0; i < count && !r.overrun; i++) {
		skip_name(&r);
		bh_read_view(&r, NS_RRFIXEDSZ - sizeof(uint16_t));
		bh_read_view(&r, bh_read_be16(&r));
	}
	if (r.overrun || questions != 1) {
		put_head(query, ns_r_servfail, 0, out);
	} else if (size - r.left > size_max) {
		put_head(query, FLAG_TRUNCATED, 0, out);
	} else {
		put_head(query, ns_r_noerror, count, out);
		bh_buf_append(out, records, r.next - records);
	}
}
