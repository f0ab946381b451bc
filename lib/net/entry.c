#include "net/entry.h"

#include <linux/fib_rules.h>
#include <linux/if_addr.h>
#include <linux/neighbour.h>
#include <netinet/in.h>

#define BIT NETLINK_BIT

/* A router may have a million. Beyond these, the default route serves. */
#define SHOWN_ROUTES_MAX 512

/* Appends a copy of a dumped message as a request, without the attributes in a mask. */
static struct nlmsghdr *append(struct bh_buf *out, const struct nlmsghdr *dumped,
			       size_t header_size, uint64_t left_out)
{
	struct nlmsghdr *entry =
		memset(bh_buf_reserve(out, dumped->nlmsg_len), 0, dumped->nlmsg_len);

	entry->nlmsg_len = MNL_NLMSG_HDRLEN;
	entry->nlmsg_type = dumped->nlmsg_type;
	entry->nlmsg_flags = NLM_F_CREATE | NLM_F_EXCL;
	memcpy(mnl_nlmsg_put_extra_header(entry, header_size), mnl_nlmsg_get_payload(dumped),
	       header_size);
	netlink_copy_attributes(entry, dumped, header_size, ~left_out);
	bh_buf_commit(out, entry->nlmsg_len);
	return entry;
}

static bool is_ip(uint8_t family)
{
	return family == AF_INET || family == AF_INET6;
}

/* Whether the route that the kernel made for an address is still there. CNI's ptp removes it. */
static bool has_prefix_route(const struct nlmsghdr *message, const struct bh_buf *routes)
{
	const struct ifaddrmsg *address = mnl_nlmsg_get_payload(message);
	const struct nlattr *prefix = netlink_attribute(message, sizeof(*address), IFA_ADDRESS);

	netlink_for_each(dumped, routes) {
		const struct rtmsg *route = mnl_nlmsg_get_payload(dumped);
		const struct nlattr *to = netlink_attribute(dumped, sizeof(*route), RTA_DST);
		const struct nlattr *link = netlink_attribute(dumped, sizeof(*route), RTA_OIF);

		if (prefix && to && link && route->rtm_protocol == RTPROT_KERNEL &&
		    route->rtm_family == address->ifa_family &&
		    route->rtm_dst_len == address->ifa_prefixlen &&
		    mnl_attr_get_u32(link) == address->ifa_index &&
		    bh_same_bits(mnl_attr_get_payload(to), mnl_attr_get_payload(prefix),
				 address->ifa_prefixlen))
			return true;
	}
	return false;
}

static struct nlmsghdr *append_address(struct bh_buf *out, const struct nlmsghdr *dumped,
				       uint64_t left_out)
{
	struct nlmsghdr *entry = append(out, dumped, sizeof(struct ifaddrmsg),
					left_out | BIT(IFA_CACHEINFO) | BIT(IFA_FLAGS));
	struct ifaddrmsg *address = mnl_nlmsg_get_payload(entry);

	/* The host side holds the same address, and has done the duplicate detection. */
	address->ifa_flags = address->ifa_family == AF_INET6 ? IFA_F_NODAD : 0;
	return entry;
}

static bool is_plain_address(const struct nlmsghdr *dumped)
{
	const struct ifaddrmsg *address = mnl_nlmsg_get_payload(dumped);

	return is_ip(address->ifa_family) && !(address->ifa_flags & IFA_F_DADFAILED) &&
	       !(address->ifa_index == NETLINK_LOOPBACK_INDEX &&
		 address->ifa_scope == RT_SCOPE_HOST);
}

static void copy_address(struct bh_buf *out, const struct nlmsghdr *dumped,
			 const struct bh_buf *routes)
{
	const size_t flags_size = MNL_ATTR_HDRLEN + sizeof(uint32_t);
	const struct ifaddrmsg *address;
	struct nlmsghdr *entry;

	if (!is_plain_address(dumped))
		return;
	bh_buf_reserve(out, dumped->nlmsg_len + flags_size);
	entry = append_address(out, dumped, 0);
	address = mnl_nlmsg_get_payload(entry);
	if (!has_prefix_route(dumped, routes)) {
		mnl_attr_put_u32(entry, IFA_FLAGS, address->ifa_flags | IFA_F_NOPREFIXROUTE);
		bh_buf_commit(out, flags_size);
	}
}

/* Calls visit on each next hop of a multipath route, until it returns false. */
static bool for_each_hop(struct nlmsghdr *entry,
			 bool (*visit)(struct rtnexthop *hop, const void *context),
			 const void *context)
{
	const struct nlattr *hops = netlink_attribute(entry, sizeof(struct rtmsg), RTA_MULTIPATH);
	struct rtnexthop *hop = hops ? mnl_attr_get_payload(hops) : NULL;

	for (int left = hops ? mnl_attr_get_payload_len(hops) : 0;
	     left >= (int)sizeof(*hop) && RTNH_OK(hop, left);
	     left -= RTNH_ALIGN(hop->rtnh_len), hop = RTNH_NEXT(hop))
		if (!visit(hop, context))
			return false;
	return true;
}

static bool clear_hop_state(struct rtnexthop *hop, const void *unused)
{
	hop->rtnh_flags &= RTNH_F_ONLINK;
	return true;
}

static void copy_route(struct bh_buf *out, const struct nlmsghdr *dumped)
{
	struct rtmsg *route = mnl_nlmsg_get_payload(dumped);
	struct nlmsghdr *entry;

	if (!is_ip(route->rtm_family) || route->rtm_flags & RTM_F_CLONED ||
	    (route->rtm_protocol == RTPROT_KERNEL && route->rtm_table == RT_TABLE_LOCAL))
		return;
	entry = append(out, dumped, sizeof(*route),
		       BIT(RTA_CACHEINFO) | BIT(RTA_EXPIRES) | BIT(RTA_NH_ID));
	/* Routes may differ in their next hop alone; an exact copy is still refused. */
	entry->nlmsg_flags = NLM_F_CREATE | NLM_F_APPEND;
	route = mnl_nlmsg_get_payload(entry);
	route->rtm_flags &= RTNH_F_ONLINK;
	for_each_hop(entry, clear_hop_state, NULL);
}

static void copy_rule(struct bh_buf *out, const struct nlmsghdr *dumped)
{
	struct fib_rule_hdr *rule = mnl_nlmsg_get_payload(dumped);
	const struct nlattr *origin = netlink_attribute(dumped, sizeof(*rule), FRA_PROTOCOL);

	if (!is_ip(rule->family) || (origin && mnl_attr_get_u8(origin) == RTPROT_KERNEL))
		return;
	rule = mnl_nlmsg_get_payload(append(out, dumped, sizeof(*rule), 0));
	rule->flags &= FIB_RULE_INVERT;
}

static void copy_neighbour(struct bh_buf *out, const struct nlmsghdr *dumped)
{
	const struct ndmsg *neighbour = mnl_nlmsg_get_payload(dumped);

	if (is_ip(neighbour->ndm_family) && neighbour->ndm_state & NUD_PERMANENT)
		append(out, dumped, sizeof(*neighbour), BIT(NDA_CACHEINFO) | BIT(NDA_PROBES))
			->nlmsg_flags = NLM_F_CREATE | NLM_F_REPLACE;
}

static int dump(struct mnl_socket *netlink, uint16_t type, struct bh_buf *out, struct bh_err *err)
{
	struct rtgenmsg every_family = { AF_UNSPEC };
	int result = netlink_dump(netlink, type, &every_family, sizeof(every_family), out);

	return result < 0 ? bh_fail(err, -result, "read the network's tables") : 0;
}

int net_entries_read(struct mnl_socket *netlink, struct bh_buf *out, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf addresses = { 0 }, routes = { 0 };
	bh_auto(bh_buf_free) struct bh_buf rules = { 0 }, neighbours = { 0 };

	if (dump(netlink, RTM_GETADDR, &addresses, err) < 0 ||
	    dump(netlink, RTM_GETROUTE, &routes, err) < 0 ||
	    dump(netlink, RTM_GETRULE, &rules, err) < 0 ||
	    dump(netlink, RTM_GETNEIGH, &neighbours, err) < 0)
		return bh_err_result(err);
	netlink_for_each(message, &addresses)
		copy_address(out, message, &routes);
	netlink_for_each(message, &routes)
		copy_route(out, message);
	netlink_for_each(message, &rules)
		copy_rule(out, message);
	netlink_for_each(message, &neighbours)
		copy_neighbour(out, message);
	return 0;
}

int net_entries_read_as_loopback(struct mnl_socket *netlink, struct bh_buf *out, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf addresses = { 0 };

	if (dump(netlink, RTM_GETADDR, &addresses, err) < 0)
		return bh_err_result(err);
	netlink_for_each(message, &addresses) {
		struct ifaddrmsg *address = mnl_nlmsg_get_payload(message);
		bool has_peer = netlink_attribute(message, sizeof(*address), IFA_LOCAL);
		uint64_t left_out = BIT(IFA_LABEL) | BIT(IFA_BROADCAST);

		if (!is_plain_address(message) || address->ifa_scope == RT_SCOPE_LINK)
			continue;
		address = mnl_nlmsg_get_payload(
			append_address(out, message, left_out | (has_peer ? BIT(IFA_ADDRESS) : 0)));
		address->ifa_index = NETLINK_LOOPBACK_INDEX;
		address->ifa_prefixlen = address->ifa_family == AF_INET ? 32 : 128;
	}
	return 0;
}

/* Returns the first address of a family on a link that is not link-local, or NULL. */
static const struct nlattr *find_address(const struct bh_buf *addresses, uint8_t family,
					 uint32_t link)
{
	netlink_for_each(message, addresses) {
		const struct ifaddrmsg *address = mnl_nlmsg_get_payload(message);

		if (message->nlmsg_type == RTM_NEWADDR &&
		    (!family || address->ifa_family == family) && address->ifa_index == link &&
		    address->ifa_scope != RT_SCOPE_LINK)
			return netlink_attribute(message, sizeof(*address), IFA_LOCAL)
				       ?: netlink_attribute(message, sizeof(*address), IFA_ADDRESS);
	}
	return NULL;
}

bool net_entries_address_link(const struct bh_buf *entries, uint32_t link)
{
	return find_address(entries, AF_UNSPEC, link) != NULL;
}

static uint32_t first_link_of(const struct nlmsghdr *route)
{
	const struct nlattr *link = netlink_attribute(route, sizeof(struct rtmsg), RTA_OIF);
	const struct nlattr *hops = netlink_attribute(route, sizeof(struct rtmsg), RTA_MULTIPATH);

	if (link)
		return mnl_attr_get_u32(link);
	return hops ? (uint32_t)((const struct rtnexthop *)mnl_attr_get_payload(hops))->rtnh_ifindex
		    : 0;
}

static void append_caught_twin(struct bh_buf *out, const struct nlmsghdr *dumped,
			       const struct bh_buf *addresses)
{
	const struct rtmsg *route = mnl_nlmsg_get_payload(dumped);
	const struct rtmsg twin = {
		route->rtm_family, route->rtm_dst_len, .rtm_table = NET_CAUGHT_TABLE,
		RTPROT_BOOT,	   RT_SCOPE_HOST,      RTN_LOCAL
	};
	const struct nlattr *source =
		netlink_attribute(dumped, sizeof(*route), RTA_PREFSRC)
			?: find_address(addresses, route->rtm_family, first_link_of(dumped));
	struct netlink_message message;
	struct nlmsghdr *entry = netlink_begin(&message, RTM_NEWROUTE, NLM_F_CREATE | NLM_F_APPEND,
					       &twin, sizeof(twin));

	if (!source)
		return;
	netlink_copy_attributes(entry, dumped, sizeof(*route), BIT(RTA_DST) | BIT(RTA_PRIORITY));
	mnl_attr_put(entry, RTA_PREFSRC, mnl_attr_get_payload_len(source),
		     mnl_attr_get_payload(source));
	mnl_attr_put_u32(entry, RTA_OIF, NETLINK_LOOPBACK_INDEX);
	bh_buf_append(out, entry, entry->nlmsg_len);
}

int net_entries_read_for_show(struct mnl_socket *netlink, struct bh_buf *out, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf addresses = { 0 }, routes = { 0 };
	size_t count = 0;

	if (dump(netlink, RTM_GETADDR, &addresses, err) < 0 ||
	    dump(netlink, RTM_GETROUTE, &routes, err) < 0)
		return bh_err_result(err);
	netlink_for_each(message, &addresses)
		copy_address(out, message, &routes);
	netlink_for_each(message, &routes) {
		const struct rtmsg *route = mnl_nlmsg_get_payload(message);

		if (!is_ip(route->rtm_family) || route->rtm_type != RTN_UNICAST ||
		    route->rtm_table == RT_TABLE_LOCAL || route->rtm_flags & RTM_F_CLONED ||
		    (route->rtm_dst_len > 0 && ++count > SHOWN_ROUTES_MAX))
			continue;
		if (route->rtm_table == RT_TABLE_MAIN)
			copy_route(out, message);
		if (route->rtm_table == RT_TABLE_MAIN || route->rtm_dst_len > 0)
			append_caught_twin(out, message, &addresses);
	}
	return 0;
}

struct mapping {
	net_link_map *map;
	const void *context;
};

static bool map_index(void *field, const struct mapping *mapping)
{
	uint32_t *index = field;

	*index = mapping->map(mapping->context, *index);
	return *index != 0;
}

static bool map_hop(struct rtnexthop *hop, const void *mapping)
{
	return map_index(&hop->rtnh_ifindex, mapping);
}

bool net_entry_map_links(struct nlmsghdr *entry, net_link_map *map, const void *context)
{
	const struct mapping mapping = { map, context };
	void *header = mnl_nlmsg_get_payload(entry);
	const struct nlattr *link;

	switch (entry->nlmsg_type) {
	case RTM_NEWADDR:
		return map_index(&((struct ifaddrmsg *)header)->ifa_index, &mapping);
	case RTM_NEWNEIGH:
		return map_index(&((struct ndmsg *)header)->ndm_ifindex, &mapping);
	case RTM_NEWROUTE:
		link = netlink_attribute(entry, sizeof(struct rtmsg), RTA_OIF);
		if (link && !map_index(mnl_attr_get_payload(link), &mapping))
			return false;
		return for_each_hop(entry, map_hop, &mapping);
	default:
		return true; /* a rule knows links by name */
	}
}

void net_entry_invert(struct nlmsghdr *entry)
{
	entry->nlmsg_type += RTM_DELADDR - RTM_NEWADDR; /* the same step for every kind */
	entry->nlmsg_flags = 0;
}

const char *net_entry_kind(const struct nlmsghdr *entry)
{
	switch (entry->nlmsg_type) {
	case RTM_NEWADDR:
		return "address";
	case RTM_NEWROUTE:
		return "route";
	case RTM_NEWRULE:
		return "rule";
	default:
		return "neighbour";
	}
}
