#include "net/redirect.h"

#include <linux/pkt_cls.h>
#include <linux/pkt_sched.h>
#include <linux/tc_act/tc_mirred.h>
#include <net/ethernet.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <stdio.h>

#include "net/sysctl.h"

#define INGRESS_HANDLE TC_H_MAKE(TC_H_INGRESS, 0)
/* Names the ingress hook of an ingress qdisc and of a clsact alike. */
#define INGRESS_PARENT TC_H_MAKE(TC_H_CLSACT, TC_H_MIN_INGRESS)
/* Our priorities start here: late, so that a CNI's own filters run first. */
#define PRIORITY_BASE 0xb01d
#define KEYS_MAX 4
#define PORT_RANGE_SYSCTL "ipv4/ip_local_port_range"
#define PORT_RANGE_TEXT_SIZE sizeof("65535 65535\n")

/* tc wants one protocol at each priority. */
enum group {
	GROUP_ARP,
	GROUP_IPV4,
	GROUP_IPV6,
	GROUP_REST,
	GROUP_COUNT
};
static const uint16_t group_protocols[] = { ETH_P_ARP, ETH_P_IP, ETH_P_IPV6, ETH_P_ALL };

enum destination {
	TO_HOST,
	TO_GUEST,
	TO_BOTH
};

struct filter {
	enum group group;
	enum destination destination;
	/* 32-bit words of the packet, counted in bytes from its network header. */
	struct key {
		int offset;
		uint32_t mask, value;
	} keys[KEYS_MAX];
	uint32_t note; /* kept as its class, which means nothing on ingress */
};

/* clang-format off */
/* With no options, and not a later fragment. */
#define IPV4(protocol) { 0, 0x0f000000, 0x05000000 }, { 4, 0x1fff, 0 }, { 8, 0xff0000, (protocol) << 16 }
#define IPV6(protocol) { 4, 0xff00, (protocol) << 8 }
#define RESERVED_PORT(offset) { offset, 0x10000 - NET_RESERVED_PORT_COUNT, NET_RESERVED_PORT_FIRST }
#define ICMP_TYPE(offset, type) { offset, 0xff000000, (uint32_t)(type) << 24 }
/* clang-format on */

static const struct filter link_filters[] = {
	{ GROUP_IPV4, TO_HOST, { IPV4(IPPROTO_TCP), RESERVED_PORT(20) } },
	{ GROUP_IPV4, TO_HOST, { IPV4(IPPROTO_UDP), RESERVED_PORT(20) } },
	{ GROUP_IPV4, TO_BOTH, { IPV4(IPPROTO_ICMP), ICMP_TYPE(20, ICMP_DEST_UNREACH) } },
	{ GROUP_IPV6, TO_HOST, { IPV6(IPPROTO_TCP), RESERVED_PORT(40) } },
	{ GROUP_IPV6, TO_HOST, { IPV6(IPPROTO_UDP), RESERVED_PORT(40) } },
	/* Only one side may answer a ping. Both need errors and neighbour discovery. */
	{ GROUP_IPV6, TO_GUEST, { IPV6(IPPROTO_ICMPV6), ICMP_TYPE(40, ICMP6_ECHO_REQUEST) } },
	{ GROUP_IPV6, TO_BOTH, { IPV6(IPPROTO_ICMPV6) } },
	{ GROUP_REST, TO_GUEST },
};

static struct nlmsghdr *begin_qdisc(struct netlink_message *message, uint16_t type, uint16_t flags,
				    uint32_t link)
{
	struct tcmsg qdisc = { .tcm_ifindex = (int)link,
			       .tcm_handle = INGRESS_HANDLE,
			       .tcm_parent = TC_H_INGRESS };

	mnl_attr_put_strz(netlink_begin(message, type, flags, &qdisc, sizeof(qdisc)), TCA_KIND,
			  "ingress");
	return &message->header;
}

static struct nlmsghdr *begin_filter(struct netlink_message *message, uint16_t type, uint16_t flags,
				     uint32_t link, enum group group)
{
	struct tcmsg filter = {
		.tcm_ifindex = (int)link,
		.tcm_parent = INGRESS_PARENT,
		.tcm_info = (uint32_t)(PRIORITY_BASE + group) << 16 | htons(group_protocols[group]),
	};

	mnl_attr_put_strz(netlink_begin(message, type, flags, &filter, sizeof(filter)), TCA_KIND,
			  "u32");
	return &message->header;
}

static void put_selector(struct nlmsghdr *request, const struct key *keys)
{
	union {
		struct tc_u32_sel head;
		uint8_t room[sizeof(struct tc_u32_sel) + KEYS_MAX * sizeof(struct tc_u32_key)];
	} selector = { .room = { 0 } };

	selector.head.flags = TC_U32_TERMINAL;
	selector.head.nkeys = KEYS_MAX; /* an unused key has no mask, and matches anything */
	for (int i = 0; i < KEYS_MAX; i++)
		selector.head.keys[i] = (struct tc_u32_key){ .off = keys[i].offset,
							     .mask = htonl(keys[i].mask),
							     .val = htonl(keys[i].value) };
	mnl_attr_put(request, TCA_U32_SEL, sizeof(selector), &selector);
}

static void put_mirred(struct nlmsghdr *request, uint32_t target, bool copy)
{
	struct tc_mirred mirred = {
		.action = copy ? TC_ACT_OK : TC_ACT_STOLEN,
		.eaction = copy ? TCA_EGRESS_MIRROR : TCA_EGRESS_REDIR,
		.ifindex = target,
	};
	struct nlattr *actions = mnl_attr_nest_start(request, TCA_U32_ACT);
	struct nlattr *first = mnl_attr_nest_start(request, 1);
	struct nlattr *options;

	mnl_attr_put_strz(request, TCA_ACT_KIND, "mirred");
	options = mnl_attr_nest_start(request, TCA_ACT_OPTIONS);
	mnl_attr_put(request, TCA_MIRRED_PARMS, sizeof(mirred), &mirred);
	mnl_attr_nest_end(request, options);
	mnl_attr_nest_end(request, first);
	mnl_attr_nest_end(request, actions);
}

static int add_filter(struct mnl_socket *netlink, uint32_t link, uint32_t target,
		      const struct filter *filter)
{
	struct netlink_message message;
	struct nlmsghdr *request = begin_filter(&message, RTM_NEWTFILTER, NLM_F_CREATE | NLM_F_EXCL,
						link, filter->group);
	struct nlattr *options = mnl_attr_nest_start(request, TCA_OPTIONS);

	put_selector(request, filter->keys);
	if (filter->note)
		mnl_attr_put_u32(request, TCA_U32_CLASSID, filter->note);
	if (filter->destination != TO_HOST)
		put_mirred(request, target, filter->destination == TO_BOTH);
	mnl_attr_nest_end(request, options);
	return netlink_request(netlink, request);
}

static int add_filters(struct mnl_socket *netlink, uint32_t link, uint32_t target,
		       const struct filter *filters, size_t count, struct bh_err *err)
{
	struct netlink_message message;
	int result = netlink_request(
		netlink, begin_qdisc(&message, RTM_NEWQDISC, NLM_F_CREATE | NLM_F_EXCL, link));

	if (result < 0 && result != -EEXIST)
		return bh_fail(err, -result, "add an ingress qdisc (the kernel needs sch_ingress)");
	for (size_t i = 0; i < count; i++) {
		result = add_filter(netlink, link, target, &filters[i]);
		if (result < 0)
			return bh_fail(err, -result,
				       "add a tc filter (the kernel needs cls_u32 and act_mirred)");
	}
	return 0;
}

int net_redirect_add(struct mnl_socket *netlink, uint32_t link, uint32_t tap,
		     const struct net_port_range *previous, struct bh_err *err)
{
	/* Seen from the tap, "the guest" is the link. */
	static const struct filter everything = { GROUP_REST, TO_GUEST };
	struct filter arp = { GROUP_ARP, TO_BOTH,
			      .note = (uint32_t)previous->first << 16 | previous->last };

	net_redirect_remove(netlink, link);
	if (add_filters(netlink, tap, link, &everything, 1, err) < 0)
		return bh_err_result(err);
	if (add_filters(netlink, link, tap, &arp, 1, err) < 0 ||
	    add_filters(netlink, link, tap, link_filters, bh_countof(link_filters), err) < 0) {
		net_redirect_remove(netlink, link);
		return bh_err_result(err);
	}
	return 0;
}

/* Lists a link's ingress filters of one priority, or with 0 of all. */
static void list_filters(struct mnl_socket *netlink, uint32_t link, uint32_t priority,
			 struct bh_buf *out)
{
	struct tcmsg ingress = { .tcm_ifindex = (int)link,
				 .tcm_parent = INGRESS_PARENT,
				 .tcm_info = priority << 16 };

	netlink_dump(netlink, RTM_GETTFILTER, &ingress, sizeof(ingress), out);
}

static bool has_filters(struct mnl_socket *netlink, uint32_t link, uint32_t priority)
{
	bh_auto(bh_buf_free) struct bh_buf filters = { 0 };

	list_filters(netlink, link, priority, &filters);
	return filters.size > 0;
}

void net_redirect_read_ports(struct mnl_socket *netlink, uint32_t link,
			     struct net_port_range *previous)
{
	bh_auto(bh_buf_free) struct bh_buf filters = { 0 };

	list_filters(netlink, link, PRIORITY_BASE + GROUP_ARP, &filters);
	netlink_for_each(filter, &filters) {
		const struct nlattr *options =
			netlink_attribute(filter, sizeof(struct tcmsg), TCA_OPTIONS);
		const struct nlattr *option;

		if (!options)
			continue;
		mnl_attr_for_each_nested(option, options)
			if (mnl_attr_get_type(option) == TCA_U32_CLASSID)
				*previous = (struct net_port_range){ mnl_attr_get_u32(option) >> 16,
								     mnl_attr_get_u32(option) };
	}
}

void net_redirect_spare_port(struct mnl_socket *netlink, uint32_t link, uint16_t port)
{
	const struct filter filters[] = {
		{ GROUP_IPV4, TO_HOST, { IPV4(IPPROTO_TCP), { 20, 0xffff, port } } },
		{ GROUP_IPV6, TO_HOST, { IPV6(IPPROTO_TCP), { 40, 0xffff, port } } },
	};

	if (!has_filters(netlink, link, PRIORITY_BASE + GROUP_IPV4))
		return;
	for (size_t i = 0; i < bh_countof(filters); i++)
		add_filter(netlink, link, 0, &filters[i]);
}

bool net_redirect_remove(struct mnl_socket *netlink, uint32_t link)
{
	struct netlink_message message;
	bool found = false;

	for (int group = GROUP_COUNT - 1; group >= 0; group--)
		found |= netlink_request(netlink, begin_filter(&message, RTM_DELTFILTER, 0, link,
							       group)) == 0;
	if (found && !has_filters(netlink, link, 0))
		netlink_request(netlink, begin_qdisc(&message, RTM_DELQDISC, 0, link));
	return found;
}

/* Reads the range of ephemeral ports, and returns whether it is the reserved one. */
static bool read_range(struct net_port_range *out)
{
	char text[PORT_RANGE_TEXT_SIZE] = "", *last;

	net_sysctl_read(PORT_RANGE_SYSCTL, text, sizeof(text));
	out->first = strtoul(text, &last, 10);
	out->last = strtoul(last, NULL, 10);
	return out->first == NET_RESERVED_PORT_FIRST && out->last == NET_RESERVED_PORT_LAST;
}

static int write_range(struct net_port_range range, struct bh_err *err)
{
	char text[PORT_RANGE_TEXT_SIZE];

	snprintf(text, sizeof(text), "%hu %hu", range.first, range.last);
	return net_sysctl_write(PORT_RANGE_SYSCTL, text, err);
}

int net_ports_reserve(struct net_port_range *previous, struct bh_err *err)
{
	struct net_port_range current;

	if (read_range(&current))
		return 0;
	*previous = current;
	return write_range(
		(struct net_port_range){ NET_RESERVED_PORT_FIRST, NET_RESERVED_PORT_LAST }, err);
}

void net_ports_restore(const struct net_port_range *previous)
{
	static const struct net_port_range kernel_default = { 32768, 60999 };
	struct net_port_range current;
	struct bh_err ignored;

	if (read_range(&current))
		write_range(previous->first ? *previous : kernel_default, &ignored);
}
