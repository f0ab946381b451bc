#include "net/packet.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	bh_auto(bh_buf_free) struct bh_buf out = { 0 };
	struct net_packet packet;

	if (!net_packet_parse(data, size, &packet))
		return 0;
	net_packet_write(&packet, &out);
	if (packet.protocol == IPPROTO_TCP)
		net_packet_write_reset(&packet, &out);
	else
		net_packet_write_unreachable(&packet, ECONNREFUSED, &out);
	return 0;
}
