/*
 * A drain lists, once, what closed sockets have yet to send, and then polls until each item is gone
 * or has stalled. Sockets that are still open are another container's, and are left out. So are
 * those that another container has closed, as long as that one will wait for them itself.
 */
#include "agent/net/drain.h"

#include <linux/neighbour.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>

#include "agent/container/container.h"
#include "agent/events.h"
#include "agent/net/bridge.h"
#include "agent/net/net.h"
#include "agent/net/owners.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "net/tcp_table.h"
#include "protocol/vm.h"
#include "relay/link.h"

#define POLL_MAX_MS 100
/* The wait after a kill: enough for idle connections to end cleanly, as they would under runc. */
#define KILLED_MS 300
/* The wait for a FIN with no data ahead of it, whose peer may be long gone. */
#define FIN_MS 1000
/* The kernel gives up on a neighbour after three seconds. */
#define NEIGHBOUR_MS 4000
/* The wait for the NICs' queues, which other containers may keep busy without end. */
#define NICS_MS 1000
/* The wait before looking up whose sockets these are, which is slow. Most drains end sooner. */
#define OWNERS_MS 200

/* One thing that a drain waits for: a socket, a relayed connection, a conduit or a neighbour. */
struct item {
	struct key {
		struct net_endpoint local, remote;
		uint64_t id;
	} key;
	uint64_t progress; /* changes when it moves on */
	int stall_limit_ms;
	int64_t progress_ms;
	struct key sender; /* the container's TCP socket, if there is one */
};

static size_t count_of(const struct bh_buf *items)
{
	return items->size / sizeof(struct item);
}

static void append(struct bh_buf *items, struct item item)
{
	item.progress_ms = bh_now_ms();
	bh_buf_append(items, &item, sizeof(item));
}

static int compare_keys(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct key));
}

static void sort(struct bh_buf *items)
{
	if (items->size)
		qsort(items->data, count_of(items), sizeof(struct item), compare_keys);
}

static const struct item *find(const struct bh_buf *sorted, const struct key *key)
{
	if (!sorted->size)
		return NULL;
	return bsearch(key, sorted->data, count_of(sorted), sizeof(struct item), compare_keys);
}

/* Keeps the items that are still in a fresh list, and have not stalled. */
static void update(struct bh_buf *items, void (*list)(struct bh_buf *out))
{
	bh_auto(bh_buf_free) struct bh_buf fresh = { 0 }, old = *items;

	*items = (struct bh_buf){ 0 };
	if (old.size)
		list(&fresh);
	sort(&fresh);
	for (size_t i = 0; i < count_of(&old); i++) {
		struct item *item = (struct item *)old.data + i;
		const struct item *now = find(&fresh, &item->key);

		if (!now)
			continue;
		if (now->progress != item->progress)
			item->progress_ms = bh_now_ms();
		item->progress = now->progress;
		if (bh_now_ms() - item->progress_ms < item->stall_limit_ms)
			bh_buf_append(items, item, sizeof(*item));
	}
}

/*
 * Adds a closed socket that has yet to finish sending. Traffic on lo stays in the guest, or counts
 * as a relay's.
 */
static bool add_closed_socket(const struct net_tcp_socket *socket, void *out)
{
	bool is_ending = socket->state == TCP_FIN_WAIT1 || socket->state == TCP_CLOSING ||
			 socket->state == TCP_LAST_ACK;
	struct key key = { socket->local, socket->remote };

	if (is_ending && !socket->has_file && !net_endpoint_is_loopback(&socket->remote) &&
	    !IN6_ARE_ADDR_EQUAL(&socket->local.address, &socket->remote.address))
		append(out, (struct item){ key, socket->unacknowledged,
					   socket->unacknowledged > 1 ? RELAY_STALL_MS : FIN_MS,
					   .sender = key });
	return true;
}

static void list_sockets(struct bh_buf *out)
{
	net_tcp_table_read(add_closed_socket, out);
}

static bool add_open_socket(const struct net_tcp_socket *socket, void *out)
{
	bool awaits_accept = socket->state == TCP_SYN_RECV || socket->state == TCP_ESTABLISHED ||
			     socket->state == TCP_CLOSE_WAIT;

	if (socket->has_file || awaits_accept)
		append(out, (struct item){ { socket->local, socket->remote } });
	return true;
}

static struct item item_of_relay(const struct relay_sender *sender)
{
	return (struct item){ { .id = sender->id }, sender->progress, RELAY_STALL_MS };
}

static void add_relay(const struct relay_sender *sender, void *out)
{
	append(out, item_of_relay(sender));
}

static void list_relays(struct bh_buf *out)
{
	relay_for_each_sender(&net_relays, add_relay, out);
}

static void add_conduit(const struct conduit *conduit, void *out)
{
	append(out, (struct item){ { .id = conduit->id }, conduit->progress, RELAY_STALL_MS });
}

static void list_conduits(struct bh_buf *out)
{
	bridges_for_each_busy(add_conduit, out);
}

struct search {
	struct bh_buf open_sockets;
	struct bh_buf *out;
};

/*
 * Adds a relay whose sender has closed. A unix socket shows that as a hang-up. A TCP sender is
 * looked up instead, since its FIN may be stuck behind its data.
 */
static void add_relay_if_closed(const struct relay_sender *sender, void *context)
{
	struct search *search = context;
	struct item item = item_of_relay(sender);
	struct key *peer = &item.sender;
	bool closed;

	if (sender->socket->is_unix)
		closed = bh_wait_fd(sender->socket->fd, 0, 0) > 0;
	else
		closed = net_socket_ends(sender->socket->fd, &peer->remote, &peer->local) < 0 ||
			 !find(&search->open_sockets, peer);
	if (closed)
		append(search->out, item);
}

static void list_relays_of_closed_sockets(struct bh_buf *out)
{
	struct search search = { .out = out };

	net_tcp_table_read(add_open_socket, &search.open_sockets);
	sort(&search.open_sockets);
	relay_for_each_sender(&net_relays, add_relay_if_closed, &search);
	bh_buf_free(&search.open_sockets);
}

struct others {
	struct bh_buf cgroups; /* of uint64_t */
	struct bh_buf sockets;
};

static void add_socket_of_others(const struct net_owner *owner, void *context)
{
	struct others *others = context;
	const uint64_t *cgroups = (const uint64_t *)others->cgroups.data;

	for (size_t i = 0; i < others->cgroups.size / sizeof(*cgroups); i++)
		if (cgroups[i] == owner->cgroup)
			append(&others->sockets, (struct item){ { owner->local, owner->remote } });
}

static void drop_items_sent_by(struct bh_buf *items, const struct bh_buf *sorted_sockets)
{
	struct item *all = (struct item *)items->data;
	size_t kept = 0;

	for (size_t i = 0; i < count_of(items); i++)
		if (!find(sorted_sockets, &all[i].sender))
			all[kept++] = all[i];
	items->size = kept * sizeof(*all);
}

/* Leaves to the pod's other containers the sockets that they made. */
static void drop_items_of_others(struct net_drain *drain)
{
	struct others others = { 0 };

	drain->knows_owners = true;
	container_list_live_cgroups(drain->process, &others.cgroups);
	if (others.cgroups.size && (drain->sockets.size || drain->relays.size))
		net_owners_read(add_socket_of_others, &others);
	sort(&others.sockets);
	drop_items_sent_by(&drain->sockets, &others.sockets);
	drop_items_sent_by(&drain->relays, &others.sockets);
	bh_buf_free(&others.cgroups);
	bh_buf_free(&others.sockets);
}

/* Lists the unresolved neighbours, whose packets are queued until ARP or NDP has an answer. */
static void list_neighbours(struct bh_buf *out)
{
	bh_auto(netlink_closep) struct mnl_socket *netlink = NULL;
	bh_auto(bh_buf_free) struct bh_buf messages = { 0 };
	struct bh_err ignored;

	if (netlink_open(0, &netlink, &ignored) < 0)
		return;
	netlink_dump(netlink, RTM_GETNEIGH, &(struct ndmsg){ 0 }, sizeof(struct ndmsg), &messages);
	netlink_for_each(message, &messages) {
		const struct ndmsg *neighbour = mnl_nlmsg_get_payload(message);
		const struct nlattr *address =
			netlink_attribute(message, sizeof(*neighbour), NDA_DST);
		struct item item = { .key.id = neighbour->ndm_ifindex,
				     .stall_limit_ms = NEIGHBOUR_MS };

		if (!address || !(neighbour->ndm_state & NUD_INCOMPLETE))
			continue;
		item.key.remote =
			net_endpoint_make(neighbour->ndm_family, mnl_attr_get_payload(address), 0);
		append(out, item);
	}
}

static bool has_nics(void)
{
	for (unsigned slot = 0; slot < VM_NICS_MAX; slot++)
		if (net_nic_index(slot))
			return true;
	return false;
}

/* Whether a NIC has frames that the host has not taken. */
static bool is_busy(uint32_t link)
{
	bh_auto(bh_buf_free) struct bh_buf bytes = { 0 };
	bh_auto(bh_freep) char *path = NULL;
	char name[IF_NAMESIZE];
	struct bh_err ignored;

	if (!link || !if_indextoname(link, name))
		return false;
	path = bh_format("/sys/class/net/%s/queues/tx-0/byte_queue_limits/inflight", name);
	bh_read_file(AT_FDCWD, path, BH_KIB, &bytes, &ignored);
	return strtoul(bh_buf_text(&bytes), NULL, 10) > 0;
}

static bool has_items(const struct net_drain *drain)
{
	return drain->sockets.size || drain->relays.size || drain->conduits.size ||
	       drain->neighbours.size;
}

/*
 * Whether the wait is over. The NICs are checked last, since everything else passes through them.
 */
static bool is_drained(struct net_drain *drain)
{
	if (has_items(drain))
		return false;
	if (drain->nics_deadline_ms == BH_FOREVER)
		drain->nics_deadline_ms = bh_deadline_ms(NICS_MS);
	for (unsigned slot = 0; slot < VM_NICS_MAX; slot++)
		if (is_busy(net_nic_index(slot)))
			return bh_left_ms(drain->nics_deadline_ms) == 0;
	return true;
}

static void finish_or_wait(struct net_drain *drain)
{
	if (is_drained(drain) || bh_left_ms(drain->deadline_ms) == 0)
		net_drain_stop(drain);
	else
		bh_timer_start(agent_loop, &drain->poll,
			       bh_min(1 + (bh_now_ms() - drain->started_ms) / 4, POLL_MAX_MS));
}

static void on_poll(struct bh_timer *timer)
{
	struct net_drain *drain = bh_container_of(timer, struct net_drain, poll);

	if (!drain->knows_owners && drain->deadline_ms == BH_FOREVER &&
	    bh_now_ms() - drain->started_ms >= OWNERS_MS)
		drop_items_of_others(drain);
	update(&drain->sockets, list_sockets);
	update(&drain->relays, list_relays);
	update(&drain->conduits, list_conduits);
	update(&drain->neighbours, list_neighbours);
	finish_or_wait(drain);
}

void net_drain_start(struct net_drain *drain, uint32_t process, int status)
{
	*drain = (struct net_drain){
		.waiting = true,
		.process = process,
		.status = status,
		.started_ms = bh_now_ms(),
		.nics_deadline_ms = BH_FOREVER,
		.deadline_ms = bh_deadline_ms(drain->killed ? KILLED_MS : BH_FOREVER),
		.poll.expired = on_poll,
	};
	/* A program can connect, write and exit before the agent has had a turn. */
	net_catch_accept_all();
	bridges_catch_up();
	list_conduits(&drain->conduits);
	if (net_relays.count)
		list_relays_of_closed_sockets(&drain->relays);
	if (has_nics()) {
		list_sockets(&drain->sockets);
		list_neighbours(&drain->neighbours);
	}
	finish_or_wait(drain);
}

bool net_drain_signal(struct net_drain *drain, int signal)
{
	drain->killed |= signal == SIGKILL;
	if (!drain->waiting)
		return false;
	if (drain->deadline_ms == BH_FOREVER &&
	    (signal == SIGKILL || signal == SIGINT || signal == SIGQUIT)) {
		drain->deadline_ms = bh_deadline_ms(KILLED_MS);
		drain->cut_by = signal;
	}
	return true;
}

void net_drain_stop(struct net_drain *drain)
{
	if (!drain->waiting)
		return;
	drain->waiting = false;
	/* Under runc the program would have been killed in its write. */
	if (drain->status == 0 && drain->cut_by && has_items(drain))
		drain->status = 128 + drain->cut_by;
	bh_timer_stop(agent_loop, &drain->poll);
	bh_buf_free(&drain->sockets);
	bh_buf_free(&drain->relays);
	bh_buf_free(&drain->conduits);
	bh_buf_free(&drain->neighbours);
	events_post_exit(drain->process, drain->status, NULL);
}
