#include "dns.h"

#define FLAG_RESPONSE 0x8000
#define FLAG_OPCODE 0x7800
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

void dns_answer_write(const struct dns_query *query, int code, const struct net_endpoint *addresses,
		      size_t count, struct bh_buf *out)
{
	const uint16_t header[NS_HFIXEDSZ / 2] = { query->id, FLAG_RESPONSE | FLAG_RECURSION | code,
						   query->question_size > 0 };
	size_t start = out->size;

	put_words(out, header, bh_countof(header));
	if (query->question_size)
		bh_buf_append(out, query->question, query->question_size);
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
