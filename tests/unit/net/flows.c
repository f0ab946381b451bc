#include "net/flows.h"

#include <linux/virtio_net.h>
#include <net/ethernet.h>
#include <netinet/tcp.h>

#include "base/fd.h"
#include "net/packet.h"
#include "unit.h"

#define GUEST_MAC                \
	{                        \
		2, 0, 0, 0, 0, 1 \
	}
#define PEER_MAC                 \
	{                        \
		2, 0, 0, 0, 0, 2 \
	}

enum sender {
	PEER,
	GUEST
};

static struct net_flows *flows;
static int table_fd, tap[2];

static int set_up(void **unused)
{
	table_fd = net_flows_create();
	flows = net_flows_open(table_fd);
	return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, tap);
}

static int tear_down(void **unused)
{
	net_flows_free(flows);
	return close(table_fd) | close(tap[0]) | close(tap[1]);
}

/* number is the guest's sequence number, or the peer's acknowledgement of it. */
static void pass(uint32_t peer, enum sender sender, uint8_t flags, uint32_t number, size_t size)
{
	static const struct ether_header heads[] = { { GUEST_MAC, PEER_MAC },
						     { PEER_MAC, GUEST_MAC } };
	struct net_endpoint ends[] = { net_endpoint_ipv4(peer, 80), net_endpoint_ipv4(0, 5000) };
	struct {
		struct tcphdr tcp;
		uint8_t data[100];
	} segment = { { .th_sport = htons(ends[sender].port),
			.th_dport = htons(ends[!sender].port),
			.th_seq = sender == GUEST ? htonl(number) : 0,
			.th_ack = sender == PEER ? htonl(number) : 0,
			.th_off = sizeof(struct tcphdr) / 4,
			.th_flags = flags } };
	bh_auto(bh_buf_free) struct bh_buf frame = { 0 };

	bh_buf_append(&frame, &heads[sender], 2 * (size_t)ETH_ALEN);
	bh_buf_append(&frame, &(uint16_t){ htons(ETH_P_IP) }, sizeof(uint16_t));
	net_packet_write(&(struct net_packet){ IPPROTO_TCP, ends[sender], ends[!sender],
					       (uint8_t *)&segment, sizeof(segment.tcp) + size },
			 &frame);
	net_flows_observe(flows, frame.data, bh_min(frame.size, NET_FLOWS_HEAD_SIZE), sender);
}

static void expect_reset(uint32_t peer, uint32_t sequence)
{
	struct net_endpoint to = net_endpoint_ipv4(peer, 80);
	uint8_t frame[128], *ethernet = frame + sizeof(struct virtio_net_hdr_v1);
	ssize_t size = bh_receive(tap[1], frame, sizeof(frame), NULL, 0);
	struct net_packet packet;
	struct tcphdr tcp;

	assert_true(size > 0);
	assert_memory_equal(ethernet, ((uint8_t[])PEER_MAC), ETH_ALEN);
	assert_true(
		net_packet_parse(ethernet + ETH_HLEN, frame + size - ethernet - ETH_HLEN, &packet));
	assert_true(net_endpoint_equal(&packet.to, &to));
	memcpy(&tcp, packet.segment, sizeof(tcp));
	assert_int_equal(tcp.th_flags, TH_RST);
	assert_int_equal(ntohl(tcp.seq), sequence);
}

static void expect_no_more(void)
{
	assert_int_equal(bh_receive(tap[1], &(char){ 0 }, 1, NULL, 0), -EAGAIN);
}

static void a_peer_is_reset_at_each_number_that_it_may_expect(void **unused)
{
	pass(1, PEER, TH_SYN | TH_ACK, UINT32_MAX - 9, 0);
	pass(1, GUEST, TH_ACK, UINT32_MAX - 9, 100);
	pass(1, PEER, TH_ACK, 40, 0);
	pass(1, GUEST, TH_ACK, 39, 0); /* a probe of the window */
	pass(2, GUEST, TH_SYN | TH_ACK, 500, 0);
	net_flows_reset(table_fd, tap[0]);
	expect_reset(1, 90);
	expect_reset(1, 40);
	expect_reset(2, 501);
	expect_no_more();
}

static void a_connection_that_has_ended_or_never_began_is_left_alone(void **unused)
{
	for (uint32_t peer = 1; peer <= 4; peer++)
		pass(peer, PEER, TH_SYN | TH_ACK, 10, 0);
	pass(1, GUEST, TH_ACK | TH_FIN, 10, 5);
	pass(1, PEER, TH_ACK | TH_FIN, 16, 0);
	pass(1, GUEST, TH_ACK, 16, 0);
	pass(2, PEER, TH_RST, 0, 0);
	pass(4, GUEST, TH_RST, 10, 0);
	pass(5, GUEST, TH_SYN, 10, 0);
	net_flows_reset(table_fd, tap[0]);
	expect_reset(3, 10);
	expect_no_more();
}

static void a_full_table_forgets_its_oldest(void **unused)
{
	for (uint32_t peer = 1; peer <= NET_FLOWS_MAX + 1; peer++)
		pass(peer, PEER, TH_SYN | TH_ACK, 10, 0);
	for (uint32_t peer = 2; peer <= NET_FLOWS_MAX; peer++)
		pass(peer, PEER, TH_RST, 0, 0);
	net_flows_reset(table_fd, tap[0]);
	expect_reset(NET_FLOWS_MAX + 1, 10);
	expect_no_more();
}

#define flows_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		flows_test(a_peer_is_reset_at_each_number_that_it_may_expect),
		flows_test(a_connection_that_has_ended_or_never_began_is_left_alone),
		flows_test(a_full_table_forgets_its_oldest),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
