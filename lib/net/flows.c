#include "net/flows.h"

#include <fcntl.h>
#include <linux/virtio_net.h>
#include <net/ethernet.h>
#include <netinet/tcp.h>
#include <sys/mman.h>
#include <uthash.h>

#include "base/alloc.h"
#include "net/packet.h"

struct flow_key {
	struct net_endpoint guest, peer;
};

struct flow {
	struct flow_key key;
	struct ether_header ethernet; /* of a frame to the peer */
	uint8_t finished;	      /* the guest has sent its FIN */
	uint32_t sent;		      /* the sequence number after the guest's last */
	uint32_t acknowledged;	      /* the one that the peer last asked for */
};

/* The open flows are the first count, so that a table costs only the pages that it needs. */
struct table {
	uint32_t count;
	struct flow flows[NET_FLOWS_MAX];
};

struct entry {
	struct flow_key key;
	uint32_t index;
	UT_hash_handle hh;
};

struct net_flows {
	struct table *table;
	struct entry *entries; /* the oldest first */
};

int net_flows_create(void)
{
	bh_auto(bh_closep) int fd = memfd_create("flows", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd < 0 || ftruncate(fd, sizeof(struct table)) < 0 ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0)
		return -errno;
	return bh_take_fd(&fd);
}

static void send_reset(int tap_fd, const struct flow *flow, uint32_t sequence)
{
	struct tcphdr reset = { .source = htons(flow->key.guest.port),
				.dest = htons(flow->key.peer.port),
				.seq = htonl(sequence),
				.doff = sizeof(reset) / sizeof(uint32_t),
				.rst = 1 };
	bh_auto(bh_buf_free) struct bh_buf frame = { 0 };

	bh_buf_append(&frame, &(struct virtio_net_hdr_v1){ 0 }, sizeof(struct virtio_net_hdr_v1));
	bh_buf_append(&frame, &flow->ethernet, sizeof(flow->ethernet));
	net_packet_write(&(struct net_packet){ IPPROTO_TCP, flow->key.guest, flow->key.peer,
					       (const uint8_t *)&reset, sizeof(reset) },
			 &frame);
	(void)!write(tap_fd, frame.data, frame.size);
}

/*
 * A peer obeys a reset only at the very number that it expects (RFC 5961), which depends on whether
 * the last segments reached it, so both numbers are tried. If they did and a FIN was among them,
 * the peer needs no reset.
 */
void net_flows_reset(int table_fd, int tap_fd)
{
	uint32_t count;
	struct flow flow;

	if (pread(table_fd, &count, sizeof(count), offsetof(struct table, count)) != sizeof(count))
		return;
	for (uint32_t i = 0; i < bh_min(count, NET_FLOWS_MAX); i++) {
		off_t offset = (off_t)(offsetof(struct table, flows) + i * sizeof(flow));

		if (pread(table_fd, &flow, sizeof(flow), offset) != sizeof(flow))
			return;
		if (!flow.finished && flow.sent != flow.acknowledged)
			send_reset(tap_fd, &flow, flow.sent);
		send_reset(tap_fd, &flow, flow.acknowledged);
	}
}

struct net_flows *net_flows_open(int table_fd)
{
	struct table *table =
		mmap(NULL, sizeof(*table), PROT_READ | PROT_WRITE, MAP_SHARED, table_fd, 0);
	struct net_flows *flows;

	if (table == MAP_FAILED)
		return NULL;
	flows = bh_new(struct net_flows);
	flows->table = table;
	return flows;
}

void net_flows_free(struct net_flows *flows)
{
	struct entry *entry, *next;

	if (!flows)
		return;
	entry = flows->entries;
	HASH_CLEAR(hh, flows->entries);
	for (; entry; entry = next) {
		next = entry->hh.next;
		free(entry);
	}
	munmap(flows->table, sizeof(*flows->table));
	free(flows);
}

static struct entry *find(const struct net_flows *flows, const struct flow_key *key)
{
	struct entry *entry;

	HASH_FIND(hh, flows->entries, key, sizeof(*key), entry);
	return entry;
}

/* Removes a flow from the table, and moves the last one into its place. */
static void forget(struct net_flows *flows, struct entry *entry)
{
	struct table *table = flows->table;
	const struct flow *last = &table->flows[table->count - 1];

	find(flows, &last->key)->index = entry->index;
	table->flows[entry->index] = *last;
	table->count--;
	HASH_DEL(flows->entries, entry);
	free(entry);
}

static struct entry *add(struct net_flows *flows, const struct flow *flow)
{
	struct entry *entry = bh_new(struct entry);
	struct table *table = flows->table;

	if (table->count == NET_FLOWS_MAX)
		forget(flows, flows->entries);
	entry->key = flow->key;
	entry->index = table->count;
	table->flows[table->count++] = *flow;
	HASH_ADD(hh, flows->entries, key, sizeof(entry->key), entry);
	return entry;
}

static uint32_t later(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) > 0 ? a : b;
}

/* Describes a flow as one segment shows it. False for a frame that is no TCP segment. */
static bool parse(struct bh_reader *frame, bool from_guest, struct tcphdr *tcp, struct flow *out)
{
	struct ether_header ethernet;
	struct net_packet packet;

	bh_read(frame, &ethernet, sizeof(ethernet));
	if (frame->overrun ||
	    (ethernet.ether_type != htons(ETH_P_IP) && ethernet.ether_type != htons(ETH_P_IPV6)) ||
	    !net_packet_parse_tcp_head(frame->next, frame->left, &packet))
		return false;
	memcpy(tcp, packet.segment, sizeof(*tcp));
	*out = (struct flow){ { packet.from, packet.to }, ethernet };
	if (from_guest) {
		out->finished = tcp->fin;
		out->acknowledged = ntohl(tcp->seq) + tcp->syn;
		out->sent = out->acknowledged + packet.segment_size - tcp->doff * sizeof(uint32_t) +
			    tcp->fin;
		return true;
	}
	out->key = (struct flow_key){ packet.to, packet.from };
	memcpy(out->ethernet.ether_dhost, ethernet.ether_shost, ETH_ALEN);
	memcpy(out->ethernet.ether_shost, ethernet.ether_dhost, ETH_ALEN);
	out->sent = out->acknowledged = ntohl(tcp->ack_seq);
	return true;
}

void net_flows_observe(struct net_flows *flows, const void *head, size_t size, bool from_guest)
{
	struct flow seen, *flow;
	struct entry *entry;
	struct tcphdr tcp;

	if (!parse(&(struct bh_reader){ head, size }, from_guest, &tcp, &seen))
		return;
	entry = find(flows, &seen.key);
	if (entry && (tcp.rst || (tcp.syn && tcp.ack)))
		forget(flows, bh_take(&entry));
	if (tcp.rst || !tcp.ack)
		return;
	/* A connection that was restored from a checkpoint has no handshake. */
	if (!entry && (tcp.syn || seen.sent != seen.acknowledged))
		entry = add(flows, &seen);
	if (!entry)
		return;
	flow = &flows->table->flows[entry->index];
	if (from_guest) {
		flow->sent = later(flow->sent, seen.sent);
		flow->finished |= seen.finished;
		return;
	}
	flow->acknowledged = later(flow->acknowledged, seen.acknowledged);
	if (flow->finished && flow->acknowledged == flow->sent)
		forget(flows, entry);
}
