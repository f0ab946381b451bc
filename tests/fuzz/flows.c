/* Frames through a NIC, each after a byte that gives its direction and size. */
#include "net/flows.h"

#include <assert.h>
#include <linux/virtio_net.h>
#include <net/ethernet.h>
#include <netinet/tcp.h>

#include "base/fd.h"
#include "fuzz.h"
#include "net/packet.h"

#define IP_OFFSET (sizeof(struct virtio_net_hdr_v1) + ETH_HLEN)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	bh_auto(bh_closep) int table_fd = net_flows_create();
	struct net_flows *flows = net_flows_open(table_fd);
	struct bh_reader in = { data, size };
	uint8_t frame[256];
	int tap[2];

	if (!flows || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, tap) < 0)
		abort();
	while (in.left) {
		uint8_t choice = bh_read_u8(&in);
		size_t length = bh_min((size_t)choice / 2, in.left);

		net_flows_observe(flows, bh_read_view(&in, length), length, choice % 2);
	}
	net_flows_free(flows);
	net_flows_reset(table_fd, tap[0]);
	for (ssize_t got; (got = bh_receive(tap[1], frame, sizeof(frame), NULL, 0)) > 0;) {
		struct net_packet packet;

		assert(net_packet_parse(frame + IP_OFFSET, got - IP_OFFSET, &packet));
		assert(packet.segment[offsetof(struct tcphdr, th_flags)] == TH_RST);
	}
	close(tap[0]);
	close(tap[1]);
	return 0;
}
