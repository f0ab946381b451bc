#include "net/link.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/virtio_net.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "base/alloc.h"
#include "net/sysctl.h"

static struct net_link parse_link(const struct nlmsghdr *message)
{
	const struct ifinfomsg *info = mnl_nlmsg_get_payload(message);
	struct net_link link = {
		.index = info->ifi_index,
		.type = info->ifi_type,
		.up = info->ifi_flags & IFF_UP,
	};
	const struct nlattr *attribute;

	mnl_attr_for_each(attribute, message, sizeof(*info)) {
		uint16_t type = mnl_attr_get_type(attribute);

		if (type == IFLA_IFNAME)
			snprintf(link.name, sizeof(link.name), "%s", mnl_attr_get_str(attribute));
		else if (type == IFLA_ADDRESS && mnl_attr_get_payload_len(attribute) == ETH_ALEN)
			memcpy(link.address, mnl_attr_get_payload(attribute), ETH_ALEN);
		else if (type == IFLA_MTU)
			link.mtu = mnl_attr_get_u32(attribute);
		else if (type == IFLA_MASTER)
			link.enslaved = true;
		else if (type == IFLA_LINKINFO)
			link.is_veth =
				bh_streq(netlink_nested_text(attribute, IFLA_INFO_KIND), "veth");
	}
	return link;
}

int net_links_read(struct mnl_socket *netlink, struct net_links *out, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf messages = { 0 };
	struct ifinfomsg every_link = { 0 };
	int result = netlink_dump(netlink, RTM_GETLINK, &every_link, sizeof(every_link), &messages);

	if (result < 0)
		return bh_fail(err, -result, "list network interfaces");
	net_links_free(out);
	netlink_for_each(message, &messages) {
		out->items = bh_realloc(out->items, out->count + 1, sizeof(*out->items));
		out->items[out->count++] = parse_link(message);
	}
	return 0;
}

void net_links_free(struct net_links *links)
{
	free(links->items);
	*links = (struct net_links){ 0 };
}

const struct net_link *net_links_find(const struct net_links *links, uint32_t index)
{
	for (size_t i = 0; i < links->count; i++)
		if (links->items[i].index == index)
			return &links->items[i];
	return NULL;
}

int net_tap_open(struct mnl_socket *netlink, uint32_t *index, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
	struct ifreq tap = { .ifr_name = NET_TAP_PREFIX "%d",
			     .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR };
	int header_size = sizeof(struct virtio_net_hdr_v1);
	bh_auto(bh_freep) char *ipv6_switch = NULL;
	int result;

	if (fd < 0)
		return bh_fail(err, errno, "open /dev/net/tun");
	if (ioctl(fd, TUNSETIFF, &tap) < 0 || ioctl(fd, TUNSETVNETHDRSZ, &header_size) < 0)
		return bh_fail(err, errno, "make a tap");
	ipv6_switch = bh_format("ipv6/conf/%s/disable_ipv6", tap.ifr_name);
	if (net_sysctl_write(ipv6_switch, "1", err) < 0 && err->code != ENOENT)
		return bh_err_result(err);
	*index = if_nametoindex(tap.ifr_name);
	result = netlink_set_up(netlink, *index, true);
	if (result < 0)
		return bh_fail(err, -result, "set %s up", tap.ifr_name);
	return bh_take_fd(&fd);
}

int net_link_take_multicast(uint32_t index, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
	const struct packet_mreq all = { (int)index, PACKET_MR_ALLMULTI };

	if (fd < 0 || setsockopt(fd, SOL_PACKET, PACKET_ADD_MEMBERSHIP, &all, sizeof(all)) < 0)
		return bh_fail(err, errno, "receive multicast");
	return bh_take_fd(&fd);
}
