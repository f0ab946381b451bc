#include "net/netlink.h"

#include <net/if.h>
#include <sys/uio.h>

#include "base/alloc.h"

/* The kernel fills no more than this in one datagram of a dump. */
#define DATAGRAM_SIZE (32 * BH_KIB)
#define DUMP_TRIES 16

int netlink_open_family(int family, unsigned groups, struct mnl_socket **out, struct bh_err *err)
{
	bh_auto(netlink_closep) struct mnl_socket *netlink =
		mnl_socket_open2(family, SOCK_CLOEXEC | (groups ? SOCK_NONBLOCK : 0));

	if (!netlink || mnl_socket_bind(netlink, groups, MNL_SOCKET_AUTOPID) < 0)
		return bh_fail(err, errno, "open a netlink socket");
	*out = bh_take(&netlink);
	return 0;
}

int netlink_open(unsigned groups, struct mnl_socket **out, struct bh_err *err)
{
	return netlink_open_family(NETLINK_ROUTE, groups, out, err);
}

struct nlmsghdr *netlink_begin(struct netlink_message *message, uint16_t type, uint16_t flags,
			       const void *header, size_t header_size)
{
	*message = (struct netlink_message){
		.header = { .nlmsg_len = MNL_NLMSG_HDRLEN,
			    .nlmsg_type = type,
			    .nlmsg_flags = flags },
	};
	memcpy(mnl_nlmsg_put_extra_header(&message->header, header_size), header, header_size);
	return &message->header;
}

static int send_request(struct mnl_socket *netlink, const struct nlmsghdr *request, uint16_t flags)
{
	struct nlmsghdr header = *request;
	struct iovec parts[] = {
		{ &header, sizeof(header) },
		{ mnl_nlmsg_get_payload(request), mnl_nlmsg_get_payload_len(request) },
	};

	header.nlmsg_flags |= NLM_F_REQUEST | flags;
	return writev(mnl_socket_get_fd(netlink), parts, bh_countof(parts)) < 0 ? -errno : 0;
}

int netlink_request(struct mnl_socket *netlink, const struct nlmsghdr *request)
{
	struct {
		struct nlmsghdr header;
		struct nlmsgerr body;
	} answer;
	int result = send_request(netlink, request, NLM_F_ACK);

	if (result < 0)
		return result;
	if (recv(mnl_socket_get_fd(netlink), &answer, sizeof(answer), 0) < 0)
		return -errno;
	return answer.header.nlmsg_type == NLMSG_ERROR ? answer.body.error : -EPROTO;
}

/* Receives the messages of a dump. Returns -EINTR if the table changed while it was read. */
static int receive_dump(struct mnl_socket *netlink, struct bh_buf *out)
{
	bh_auto(bh_freep) uint8_t *data = bh_realloc(NULL, 1, DATAGRAM_SIZE);
	bool changed = false;

	for (;;) {
		ssize_t size = mnl_socket_recvfrom(netlink, data, DATAGRAM_SIZE);
		struct bh_buf datagram = { .data = data, .size = size };

		if (size < 0)
			return -errno;
		netlink_for_each(message, &datagram) {
			changed |= message->nlmsg_flags & NLM_F_DUMP_INTR;
			if (message->nlmsg_type == NLMSG_ERROR || message->nlmsg_type == NLMSG_DONE)
				return changed ? -EINTR : *(int *)mnl_nlmsg_get_payload(message);
			bh_buf_append(out, message, MNL_ALIGN(message->nlmsg_len));
		}
	}
}

int netlink_dump_request(struct mnl_socket *netlink, const struct nlmsghdr *request,
			 struct bh_buf *out)
{
	int result = -EINTR;

	for (int i = 0; i < DUMP_TRIES && result == -EINTR; i++) {
		bh_buf_free(out);
		result = send_request(netlink, request, NLM_F_DUMP);
		if (result == 0)
			result = receive_dump(netlink, out);
	}
	return bh_min(result, 0);
}

int netlink_dump(struct mnl_socket *netlink, uint16_t type, const void *header, size_t header_size,
		 struct bh_buf *out)
{
	struct netlink_message request;

	return netlink_dump_request(netlink, netlink_begin(&request, type, 0, header, header_size),
				    out);
}

void netlink_drain(struct mnl_socket *netlink)
{
	char byte;

	while (recv(mnl_socket_get_fd(netlink), &byte, 1, 0) >= 0 || errno == ENOBUFS)
		continue;
}

const struct nlattr *netlink_attribute(const struct nlmsghdr *message, size_t header_size,
				       uint16_t type)
{
	const struct nlattr *attribute;

	mnl_attr_for_each(attribute, message, header_size)
		if (mnl_attr_get_type(attribute) == type)
			return attribute;
	return NULL;
}

const struct nlattr *netlink_nested(const struct nlattr *nest, uint16_t type)
{
	const struct nlattr *attribute;

	if (!nest)
		return NULL;
	mnl_attr_for_each_nested(attribute, nest)
		if (mnl_attr_get_type(attribute) == type)
			return attribute;
	return NULL;
}

const char *netlink_nested_text(const struct nlattr *nest, uint16_t type)
{
	const struct nlattr *attribute = netlink_nested(nest, type);

	return attribute ? mnl_attr_get_str(attribute) : NULL;
}

void netlink_copy_attributes(struct nlmsghdr *to, const struct nlmsghdr *from, size_t header_size,
			     uint64_t wanted)
{
	const struct nlattr *attribute;

	mnl_attr_for_each(attribute, from, header_size)
		if (wanted & NETLINK_BIT(bh_min(mnl_attr_get_type(attribute), 63)))
			mnl_attr_put(to, attribute->nla_type, mnl_attr_get_payload_len(attribute),
				     mnl_attr_get_payload(attribute));
}

int netlink_set_up(struct mnl_socket *netlink, uint32_t index, bool up)
{
	struct ifinfomsg link = { .ifi_index = (int)index,
				  .ifi_flags = up ? IFF_UP : 0,
				  .ifi_change = IFF_UP };
	struct netlink_message message;

	return netlink_request(netlink,
			       netlink_begin(&message, RTM_SETLINK, 0, &link, sizeof(link)));
}

struct nlmsghdr *netlink_next(const struct bh_buf *messages, const struct nlmsghdr *previous)
{
	size_t offset = 0;
	struct nlmsghdr *next;

	if (previous)
		offset =
			(const uint8_t *)previous - messages->data + MNL_ALIGN(previous->nlmsg_len);
	if (offset >= messages->size)
		return NULL;
	next = (struct nlmsghdr *)(messages->data + offset);
	return mnl_nlmsg_ok(next, (int)(messages->size - offset)) ? next : NULL;
}
