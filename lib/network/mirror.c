/* Keeps the guest's interfaces, addresses and routes like those of the host-side namespace. */
#include <net/if_arp.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "net/entry.h"
#include "net/flows.h"
#include "net/sysctl.h"
#include "network/internal.h"
#include "oci/sysctl.h"

/* An update waits this long, because changes come in bursts: a link, its addresses, its routes. */
#define DEBOUNCE_MS 10
/*
 * A failed update is retried at doubling intervals up to this, and then only on a change or an
 * exec.
 */
#define RETRY_MAX_MS 60000
/*
 * Warnings are capped, because a guest can change the neighbour table and then refuse each update.
 */
#define WARNINGS_MAX 100
#define ADDRESS_GROUPS (RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR)
#define SHOWN_GROUPS (ADDRESS_GROUPS | RTMGRP_LINK | RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE)
#define ALL_GROUPS (SHOWN_GROUPS | RTMGRP_NEIGH | RTMGRP_IPV4_RULE | 1 << (RTNLGRP_IPV6_RULE - 1))

/* Returns the slot of a link's NIC, or for link 0 a free slot. Returns -1 if there is none. */
static int find_slot(const struct net_mirror *mirror, uint32_t link)
{
	for (int slot = 0; slot < VM_NICS_MAX; slot++)
		if (mirror->nics[slot].link == link)
			return slot;
	return -1;
}

static int add_nic(struct network *network, const struct net_link *link, struct bh_err *err)
{
	struct net_mirror *mirror = &network->mirror;
	int slot = find_slot(mirror, 0);
	bh_auto(bh_closep) int tap_fd = -1, flows_fd = -1, multicast_fd = -1;
	uint32_t tap = 0;

	if (link->type != ARPHRD_ETHER)
		return bh_refuse(err, ENOTSUP, "only Ethernet interfaces can enter a VM");
	if (slot < 0)
		return bh_refuse(err, ENOSPC, "a sandbox has at most %d interfaces", VM_NICS_MAX);
	mirror->ports_reserved = true;
	if (net_ports_reserve(&mirror->ports, err) < 0)
		return bh_err_result(err);
	flows_fd = net_flows_create();
	if (flows_fd < 0)
		return bh_fail(err, -flows_fd, "make a table of connections");
	/* The groups that the guest joins are unknown here. A veth passes every frame as it is. */
	if (!link->is_veth && (multicast_fd = net_link_take_multicast(link->index, err)) < 0)
		return multicast_fd;
	tap_fd = net_tap_open(network->netlink, &tap, err);
	if (tap_fd < 0 || vm_set_nic(network->config.vm, slot, tap_fd, flows_fd, err) < 0 ||
	    net_redirect_add(network->netlink, link->index, tap, &mirror->ports, err) < 0)
		return bh_err_result(err);
	mirror->nics[slot] = (struct net_nic){ link->index, bh_take_fd(&tap_fd),
					       bh_take_fd(&flows_fd), bh_take_fd(&multicast_fd) };
	return 0;
}

static void close_nic(struct net_nic *nic)
{
	bh_closep(&nic->tap_fd);
	bh_closep(&nic->flows_fd);
	bh_closep(&nic->multicast_fd);
	nic->link = 0;
}

static void drop_vanished_nics(struct network *network, const struct net_links *links)
{
	for (int slot = 0; slot < VM_NICS_MAX; slot++) {
		struct net_nic *nic = &network->mirror.nics[slot];
		struct bh_err ignored;

		if (!nic->link || net_links_find(links, nic->link))
			continue;
		vm_set_nic(network->config.vm, slot, -1, -1, &ignored);
		close_nic(nic);
	}
}

/*
 * Whether a link has failed to get a NIC. It is not tried again, because each try makes a tap,
 * which changes the namespace and would trigger another try.
 */
static bool was_refused(const struct net_mirror *mirror, uint32_t link)
{
	const uint32_t *refused = (const void *)mirror->refused.data;

	for (size_t i = 0; i < mirror->refused.size / sizeof(*refused); i++)
		if (refused[i] == link)
			return true;
	return false;
}

/* Gives a NIC to each link that is up, by when it has its final name and attributes. */
static int update_nics(struct network *network, const struct net_links *links, struct bh_err *err)
{
	drop_vanished_nics(network, links);
	for (size_t i = 0; i < links->count; i++) {
		const struct net_link *link = &links->items[i];

		if (!link->up || link->enslaved || link->type == ARPHRD_LOOPBACK ||
		    bh_skip_prefix(link->name, NET_TAP_PREFIX) ||
		    find_slot(&network->mirror, link->index) >= 0 ||
		    was_refused(&network->mirror, link->index) || add_nic(network, link, err) == 0)
			continue;
		if (!network->started)
			return bh_wrap(err, "interface %s", link->name);
		if (network->mirror.warnings++ < WARNINGS_MAX)
			bh_warn("interface %s stays outside the sandbox: %s", link->name,
				err->text);
		if (err->code != ENOSPC) /* a slot may come free */
			bh_buf_append(&network->mirror.refused, &link->index, sizeof(link->index));
	}
	return 0;
}

static void *copy_bytes(const void *data, size_t size)
{
	return memcpy(bh_alloc(1, size), data, size);
}

/* Keeps the guest from picking a local port whose packets stay on the host side. */
static void reserve_guest_ports(Net__Link *loopback, const Oci__Linux *spec)
{
	const char *own = oci_sysctl_value(spec, "net/ipv4/ip_local_reserved_ports");
	bh_auto(bh_freep) char *ports =
		bh_format("%d-%d%s%s", NET_RESERVED_PORT_FIRST, NET_RESERVED_PORT_LAST,
			  own ? "," : "", own ?: "");

	net_sysctls_add(loopback, "ipv4/ip_local_reserved_ports", ports);
}

static Net__Link *add_link(Net__Config *config, const struct net_link *link)
{
	Net__Link *out = bh_message_new(&net__link__descriptor);

	out->index = link->index;
	out->name = bh_strdup(link->name);
	if (link->index != NETLINK_LOOPBACK_INDEX) {
		out->has_address = out->has_mtu = out->has_up = true;
		out->address =
			(ProtobufCBinaryData){ ETH_ALEN, copy_bytes(link->address, ETH_ALEN) };
		out->mtu = link->mtu;
		out->up = link->up;
	}
	config->links = bh_realloc(config->links, config->n_links + 1, sizeof(void *));
	return config->links[config->n_links++] = out;
}

static void describe_link(struct network *network, const struct net_link *link, Net__Config *config)
{
	int slot = find_slot(&network->mirror, link->index);
	Net__Link *out;

	if (slot < 0 && link->index != NETLINK_LOOPBACK_INDEX)
		return;
	out = add_link(config, link);
	out->has_slot = slot >= 0;
	if (out->has_slot)
		out->slot = slot;
	else
		reserve_guest_ports(out, network->config.spec->linux_);
	net_sysctls_collect(out, network->config.spec->linux_);
}

static void describe_dummy(const struct net_link *link, Net__Config *config)
{
	Net__Link *out = add_link(config, link);

	out->has_is_dummy = out->is_dummy = true;
}

static uint32_t keep_described(const void *context, uint32_t link)
{
	const Net__Config *config = context;

	for (size_t i = 0; i < config->n_links; i++)
		if (config->links[i]->index == link)
			return link;
	return link == NETLINK_LOOPBACK_INDEX ? link : 0;
}

static void describe_entries(const struct bh_buf *entries, Net__Config *config)
{
	netlink_for_each(entry, entries) {
		if (!net_entry_map_links(entry, keep_described, config))
			continue;
		config->entries = bh_realloc(config->entries, config->n_entries + 1,
					     sizeof(*config->entries));
		config->entries[config->n_entries++] =
			(ProtobufCBinaryData){ entry->nlmsg_len,
					       copy_bytes(entry, entry->nlmsg_len) };
	}
}

static int send_if_changed(struct network *network, const Net__Config *config, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf packed = { 0 };
	struct bh_buf *sent = &network->mirror.sent;
	size_t size = net__config__get_packed_size(config);

	bh_buf_commit(&packed, net__config__pack(config, bh_buf_reserve(&packed, size)));
	if (sent->size == size && memcmp(sent->data, packed.data, size) == 0)
		return 0;
	bh_buf_free(sent);
	if (agent_configure_network(network->config.agent, config, err) < 0)
		return bh_err_result(err);
	bh_buf_append(sent, packed.data, size);
	return 0;
}

static int describe(struct network *network, Net__Config *config, struct bh_err *err)
{
	bh_auto(net_links_free) struct net_links links = { 0 };
	bh_auto(bh_buf_free) struct bh_buf entries = { 0 };
	int result = 0;

	if (!network->gated || network->carries_datagrams)
		result = net_links_read(network->netlink, &links, err);
	if (!network->gated)
		result = result ?: update_nics(network, &links, err) ?: net_entries_read(network->netlink, &entries, err);
	else if (network->carries_datagrams)
		result = result ?: net_entries_read_for_show(network->netlink, &entries, err);
	else
		result = net_entries_read_as_loopback(network->netlink, &entries, err);
	for (size_t i = 0; i < links.count; i++) {
		const struct net_link *link = &links.items[i];

		if (!network->gated)
			describe_link(network, link, config);
		else if (link->index != NETLINK_LOOPBACK_INDEX &&
			 net_entries_address_link(&entries, link->index))
			describe_dummy(link, config);
	}
	describe_entries(&entries, config);
	return result;
}

static void update_soon(struct network *network)
{
	if (!network->mirror.pending)
		bh_timer_start(network->loop, &network->mirror.debounce, DEBOUNCE_MS);
	network->mirror.pending = true;
}

static void on_rules_changed(struct bh_watch *watch, uint32_t events)
{
	update_soon(bh_container_of(watch, struct network, firewall.changed));
}

static int copy_to_guest(struct network *network, struct bh_err *err)
{
	bh_auto(bh_message_freep) Net__Config *config = bh_message_new(&net__config__descriptor);
	struct net_mirror *mirror = &network->mirror;

	netlink_drain(mirror->changes);
	bh_timer_stop(network->loop, &mirror->debounce);
	mirror->pending = false;
	config->has_gated = true;
	config->gated = network->gated;
	config->has_carries_datagrams = config->carries_datagrams = network->carries_datagrams;
	if (describe(network, config, err) < 0)
		return bh_err_result(err);
	if (network->gated)
		return send_if_changed(network, config, err);
	/* A guest starts with a bare loopback, so an empty namespace needs no call. */
	if (!mirror->ports_reserved && config->n_entries == 0)
		return 0;
	if (net_resolver_start(network, err) < 0 || send_if_changed(network, config, err) < 0 ||
	    net_firewall_update(network, on_rules_changed, err) < 0)
		return bh_err_result(err);
	return net_ingress_start(network, err);
}

static int follow_changes(struct network *network, struct bh_err *err)
{
	struct net_mirror *mirror = &network->mirror;

	if (copy_to_guest(network, err) == 0) {
		mirror->retry_ms = 0;
		return 0;
	}
	if (!mirror->retry_ms && !agent_client_is_lost(network->config.agent) &&
	    mirror->warnings++ < WARNINGS_MAX)
		bh_warn("follow a change of the network: %s", err->text);
	mirror->retry_ms = bh_min(2 * bh_max(mirror->retry_ms, DEBOUNCE_MS), RETRY_MAX_MS);
	if (mirror->retry_ms < RETRY_MAX_MS && !agent_client_is_lost(network->config.agent))
		bh_timer_start(network->loop, &mirror->debounce, mirror->retry_ms);
	return bh_err_result(err);
}

static void on_debounced(struct bh_timer *timer)
{
	struct bh_err ignored;

	follow_changes(bh_container_of(timer, struct network, mirror.debounce), &ignored);
}

static void on_changed(struct bh_watch *watch, uint32_t events)
{
	struct network *network = bh_container_of(watch, struct network, mirror.changed);

	netlink_drain(network->mirror.changes);
	update_soon(network);
}

static int subscribe(struct network *network, struct bh_err *err)
{
	struct net_mirror *mirror = &network->mirror;

	if (netlink_open(network->carries_datagrams ? SHOWN_GROUPS
			 : network->gated	    ? ADDRESS_GROUPS
						    : ALL_GROUPS,
			 &mirror->changes, err) < 0)
		return bh_err_result(err);
	mirror->changed = (struct bh_watch){ mnl_socket_get_fd(mirror->changes), on_changed };
	mirror->debounce.expired = on_debounced;
	return bh_loop_add(network->loop, &mirror->changed, EPOLLIN, err);
}

int net_mirror_update(struct network *network, struct bh_err *err)
{
	struct net_mirror *mirror = &network->mirror;

	if (network->started) {
		bool stale = mirror->pending || mirror->retry_ms ||
			     bh_wait_fd(mirror->changed.fd, EPOLLIN, 0) > 0;

		if (stale)
			return follow_changes(network, err);
		return network->firewall.started
			       ? net_firewall_update(network, on_rules_changed, err)
			       : 0;
	}
	if ((!mirror->changes && subscribe(network, err) < 0) || copy_to_guest(network, err) < 0)
		return bh_err_result(err);
	network->started = true;
	return 0;
}

void net_mirror_reset_connections(struct network *network)
{
	for (int slot = 0; slot < VM_NICS_MAX; slot++) {
		const struct net_nic *nic = &network->mirror.nics[slot];

		if (nic->link)
			net_flows_reset(nic->flows_fd, nic->tap_fd);
	}
}

void net_mirror_stop(struct network *network)
{
	struct net_mirror *mirror = &network->mirror;

	bh_timer_stop(network->loop, &mirror->debounce);
	bh_loop_remove(network->loop, &mirror->changed);
	netlink_close(bh_take(&mirror->changes));
	bh_buf_free(&mirror->sent);
	bh_buf_free(&mirror->refused);
	for (int slot = 0; slot < VM_NICS_MAX; slot++) {
		if (!mirror->nics[slot].link)
			continue;
		/* A namespace that was made for us ends with us, and tc is slow to take apart. */
		if (network->config.origin != NETWORK_NEW)
			net_redirect_remove(network->netlink, mirror->nics[slot].link);
		close_nic(&mirror->nics[slot]);
	}
	if (mirror->ports_reserved)
		net_ports_restore(&mirror->ports);
}
