#include <assert.h>

#include "dns.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const struct net_endpoint addresses[] = { net_endpoint_ipv4(1, 0), { in6addr_loopback } };
	bh_auto(bh_buf_free) struct bh_buf answer = { 0 };
	struct dns_query query;
	int code = dns_query_parse(data, size, &query);

	if (code >= 0)
		dns_answer_write(&query, code, addresses, bh_countof(addresses), &answer);
	assert(answer.size <= NS_PACKETSZ);
	/* What follows the question serves as a name server's records. */
	bh_buf_free(&answer);
	if (code == ns_r_noerror) {
		assert(strstr(query.name, dns_host_of(&query)));
		dns_answer_relay(&query, data, size, NS_PACKETSZ, &answer);
	}
	assert(answer.size <= NS_PACKETSZ);
	return 0;
}
