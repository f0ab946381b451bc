/* Gives the guest's interfaces the names, sysctls, addresses and routes of the host side's. */
#include <net/ethernet.h>
#include <net/if.h>
#include <stdio.h>

#include "agent/net/net.h"
#include "base/alloc.h"
#include "net/entry.h"
#include "net/sysctl.h"

static const Net__Link *find_link(const Net__Config *config, uint32_t host_index)
{
	for (size_t i = 0; i < config->n_links; i++)
		if (config->links[i]->index == host_index)
			return config->links[i];
	return NULL;
}

/* Returns 0 for a link that the guest does not have yet. */
static uint32_t index_of(const Net__Link *link)
{
	if (link->is_dummy)
		return if_nametoindex(link->name);
	return link->has_slot ? net_nic_index(link->slot) : NETLINK_LOOPBACK_INDEX;
}

static uint32_t guest_index(const void *config, uint32_t host_index)
{
	const Net__Link *link = find_link(config, host_index);

	if (host_index == NETLINK_LOOPBACK_INDEX)
		return host_index;
	return link ? index_of(link) : 0;
}

static struct nlmsghdr *begin_rename(struct netlink_message *message, uint32_t index,
				     const char *name)
{
	struct ifinfomsg link = { .ifi_index = (int)index };

	mnl_attr_put_strz(netlink_begin(message, RTM_SETLINK, 0, &link, sizeof(link)), IFLA_IFNAME,
			  name);
	return &message->header;
}

/*
 * Renames any other interface that has this name. It is a new NIC, which gets its own name later.
 */
static void free_name(struct mnl_socket *netlink, const char *name, uint32_t for_index)
{
	uint32_t holder = if_nametoindex(name);
	struct netlink_message message;
	char aside[IF_NAMESIZE];

	if (holder == 0 || holder == for_index)
		return;
	snprintf(aside, sizeof(aside), "nic%u", holder);
	netlink_request(netlink, begin_rename(&message, holder, aside));
}

static int set_identity(struct mnl_socket *netlink, const Net__Link *link, uint32_t index)
{
	struct netlink_message message;
	struct nlmsghdr *request = begin_rename(&message, index, link->name);

	free_name(netlink, link->name, index);
	if (memcmp(link->address.data, &(struct ether_addr){ 0 }, ETH_ALEN) !=
	    0) /* as a tunnel's is */
		mnl_attr_put(request, IFLA_ADDRESS, link->address.len, link->address.data);
	mnl_attr_put_u32(request, IFLA_MTU, link->mtu);
	return netlink_request(netlink, request);
}

static bool same_bytes(const ProtobufCBinaryData *a, const ProtobufCBinaryData *b)
{
	return a->len == b->len && memcmp(a->data, b->data, a->len) == 0;
}

static bool same_sysctls(const Net__Link *a, const Net__Link *b)
{
	for (size_t i = 0; i < a->n_sysctls && i < b->n_sysctls; i++)
		if (!bh_streq(a->sysctls[i]->path, b->sysctls[i]->path) ||
		    !bh_streq(a->sysctls[i]->value, b->sysctls[i]->value))
			return false;
	return a->n_sysctls == b->n_sysctls;
}

/* Writes a link's sysctls, and skips those that the guest's kernel lacks. */
static int write_sysctls(const Net__Link *link, struct bh_err *err)
{
	for (size_t i = 0; i < link->n_sysctls; i++)
		if (net_sysctl_write(link->sysctls[i]->path, link->sysctls[i]->value, err) < 0 &&
		    err->code != ENOENT)
			return bh_err_result(err);
	return 0;
}

/* Applies what differs from old, which may be NULL, so that the container's own changes stay. */
static int apply_link(struct mnl_socket *netlink, const Net__Link *old, const Net__Link *link,
		      struct bh_err *err)
{
	int index = (int)index_of(link);
	int result = 0;

	if (index == 0 || (link->is_dummy && !old)) {
		old = NULL;
		index = link->is_dummy ? net_dummy_add(netlink, link->name, err)
				       : net_nic_attach(netlink, link->slot, err);
	}
	if (index < 0)
		return index;
	if (link->has_address &&
	    (!old || !bh_streq(old->name, link->name) || old->mtu != link->mtu ||
	     !same_bytes(&old->address, &link->address)))
		result = set_identity(netlink, link, index);
	if (result < 0)
		return bh_fail(err, -result, "set its name, address and MTU");
	if ((!old || !same_sysctls(old, link)) && write_sysctls(link, err) < 0)
		return bh_err_result(err);
	if (link->has_up && (!old || old->up != link->up))
		result = netlink_set_up(netlink, index, link->up);
	return result < 0 ? bh_fail(err, -result, "set it up") : 0;
}

static int send_entry(struct mnl_socket *netlink, const Net__Config *config, size_t i, bool add)
{
	bh_auto(bh_freep) struct nlmsghdr *entry = bh_alloc(1, config->entries[i].len);

	memcpy(entry, config->entries[i].data, config->entries[i].len);
	if (!net_entry_map_links(entry, guest_index, config))
		return -ENODEV;
	if (!add)
		net_entry_invert(entry);
	return netlink_request(netlink, entry);
}

static bool has_entry(const Net__Config *config, const ProtobufCBinaryData *entry)
{
	for (size_t i = 0; i < config->n_entries; i++)
		if (same_bytes(&config->entries[i], entry))
			return true;
	return false;
}

static void remove_old_entries(struct mnl_socket *netlink, const Net__Config *old,
			       const Net__Config *new)
{
	for (size_t i = old->n_entries; i-- > 0;)
		if (!has_entry(new, &old->entries[i]))
			send_entry(netlink, old, i, false);
}

/*
 * Returns how many entries the kernel refuses, and leaves a new one's reason in err. One that it
 * took before is refused because of a container's own change, such as a link that it set down.
 */
static size_t try_entries(struct mnl_socket *netlink, const Net__Config *good,
			  const Net__Config *config, struct bh_err *err)
{
	bool ipv6_is_off = false;
	size_t refused = 0;

	err->code = 0;
	for (size_t i = 0; i < config->n_entries; i++) {
		const struct nlmsghdr *entry = (const void *)config->entries[i].data;
		const struct rtgenmsg *header = mnl_nlmsg_get_payload(entry);
		bool is_ipv6 = header->rtgen_family == AF_INET6;
		int result = send_entry(netlink, config, i, true);

		ipv6_is_off |= is_ipv6 && result == -EACCES; /* by the container's own sysctl */
		if (result == 0 || result == -EEXIST || (is_ipv6 && ipv6_is_off))
			continue;
		/* A route that is only shown may be of a kind that this kernel lacks. */
		if (!has_entry(good, &config->entries[i]) && !config->carries_datagrams)
			bh_err_set(err, -result, true, "copy an IPv%d %s", is_ipv6 ? 6 : 4,
				   net_entry_kind(entry));
		refused++;
	}
	return refused;
}

/*
 * Adds every entry again, since removing an address also removes its routes. A route may need a
 * later one, so this repeats for as long as it makes progress.
 */
static int add_entries(struct mnl_socket *netlink, const Net__Config *good,
		       const Net__Config *config, struct bh_err *err)
{
	for (size_t before = SIZE_MAX, refused;; before = refused) {
		refused = try_entries(netlink, good, config, err);
		if (refused == 0 || refused >= before)
			return err->code ? bh_err_result(err) : 0;
	}
}

int net_links_apply(struct mnl_socket *netlink, const Net__Config *good, const Net__Config *tried,
		    const Net__Config *new, struct bh_err *err)
{
	remove_old_entries(netlink, tried, new);
	for (size_t i = 0; i < tried->n_links; i++) {
		const Net__Link *old = tried->links[i], *now = find_link(new, old->index);

		if (old->has_slot && !now)
			net_nic_detach(old->slot);
		if (old->is_dummy && (!now || !bh_streq(now->name, old->name)))
			net_dummy_remove(netlink, old->name);
	}
	for (size_t i = 0; i < new->n_links; i++) {
		const Net__Link *link = new->links[i];

		/* After a failure, each attribute of a link may come from either configuration. */
		if (apply_link(netlink, find_link(tried, link->index), link, err) < 0 ||
		    (good != tried &&
		     apply_link(netlink, find_link(good, link->index), link, err) < 0))
			return bh_wrap(err, "interface %s", link->name);
	}
	return add_entries(netlink, good, new, err);
}
