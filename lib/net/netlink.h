/* Netlink, in the calling thread's network namespace. The kernel is trusted. */
#pragma once

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>

#include "base/buffer.h"
#include "base/err.h"

#define NETLINK_LOOPBACK_INDEX 1

/* Room for any request that is built field by field. */
struct netlink_message {
	struct nlmsghdr header;
	uint8_t payload[1024];
};

/* Opens a socket. With groups, a mask of RTMGRP_*, it is a non-blocking one for notifications. */
int netlink_open(unsigned groups, struct mnl_socket **out, struct bh_err *err);

/* The same for another family than NETLINK_ROUTE. */
int netlink_open_family(int family, unsigned groups, struct mnl_socket **out, struct bh_err *err);

static inline void netlink_close(struct mnl_socket *netlink)
{
	if (netlink)
		mnl_socket_close(netlink);
}
BH_DEFINE_AUTO(struct mnl_socket *, netlink_close)

/* Starts a request with its family's own header. Attributes go to the result. */
struct nlmsghdr *netlink_begin(struct netlink_message *message, uint16_t type, uint16_t flags,
			       const void *header, size_t header_size);

/* Sends a request and returns the kernel's answer: 0 or -errno. */
int netlink_request(struct mnl_socket *netlink, const struct nlmsghdr *request);

/* Replaces out with the messages of one consistent dump. Returns 0 or -errno. */
int netlink_dump(struct mnl_socket *netlink, uint16_t type, const void *header, size_t header_size,
		 struct bh_buf *out);

/* The same for a request that has attributes. */
int netlink_dump_request(struct mnl_socket *netlink, const struct nlmsghdr *request,
			 struct bh_buf *out);

/* Discards the notifications that wait. */
void netlink_drain(struct mnl_socket *netlink);

/* Returns an attribute of a message whose family's header has header_size bytes, or NULL. */
const struct nlattr *netlink_attribute(const struct nlmsghdr *message, size_t header_size,
				       uint16_t type);

/* Each returns an attribute within another, which may be NULL, or else NULL. */
const struct nlattr *netlink_nested(const struct nlattr *nest, uint16_t type);
const char *netlink_nested_text(const struct nlattr *nest, uint16_t type);

#define NETLINK_BIT(type) (UINT64_C(1) << (type))

/*
 * Appends to a message those attributes of another whose bits are set. The last bit stands for all
 * above.
 */
void netlink_copy_attributes(struct nlmsghdr *to, const struct nlmsghdr *from, size_t header_size,
			     uint64_t wanted);

/* Sets a link up or down. Returns 0 or -errno. */
int netlink_set_up(struct mnl_socket *netlink, uint32_t index, bool up);

/* Returns the message after previous in a buffer of them, or with NULL the first. */
struct nlmsghdr *netlink_next(const struct bh_buf *messages, const struct nlmsghdr *previous);

#define netlink_for_each(message, messages)                                    \
	for (struct nlmsghdr *message = netlink_next(messages, NULL); message; \
	     message = netlink_next(messages, message))
