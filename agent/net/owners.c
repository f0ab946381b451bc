#include "agent/net/owners.h"

#include <linux/inet_diag.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>

#include "net/netlink.h"

static void read_family(struct mnl_socket *netlink, uint8_t family,
			void (*visit)(const struct net_owner *, void *), void *context)
{
	const struct inet_diag_req_v2 request = {
		.sdiag_family = family,
		.sdiag_protocol = IPPROTO_TCP,
		.idiag_states = 1 << TCP_FIN_WAIT1 | 1 << TCP_CLOSING | 1 << TCP_LAST_ACK,
	};
	bh_auto(bh_buf_free) struct bh_buf messages = { 0 };

	netlink_dump(netlink, SOCK_DIAG_BY_FAMILY, &request, sizeof(request), &messages);
	netlink_for_each(message, &messages) {
		const struct inet_diag_msg *socket = mnl_nlmsg_get_payload(message);
		const struct inet_diag_sockid *id = &socket->id;
		const struct nlattr *cgroup =
			netlink_attribute(message, sizeof(*socket), INET_DIAG_CGROUP_ID);
		struct net_owner owner = {
			net_endpoint_make(family, id->idiag_src, ntohs(id->idiag_sport)),
			net_endpoint_make(family, id->idiag_dst, ntohs(id->idiag_dport)),
			cgroup ? mnl_attr_get_u64(cgroup) : 0,
		};

		visit(&owner, context);
	}
}

void net_owners_read(void (*visit)(const struct net_owner *, void *), void *context)
{
	bh_auto(netlink_closep) struct mnl_socket *netlink =
		mnl_socket_open2(NETLINK_SOCK_DIAG, SOCK_CLOEXEC);

	if (!netlink)
		return;
	read_family(netlink, AF_INET, visit, context);
	read_family(netlink, AF_INET6, visit, context);
}
