/* The guest's network: its interfaces, and its end of the relay (relay/relay.h). */
#pragma once

#include "agent/agent.h"
#include "net/netlink.h"
#include "net/packet.h"
#include "net/redirect.h"
#include "protocol/network.pb-c.h"
#include "relay/ports.h"
#include "relay/relay.h"

extern const struct agent_service net_service;

/* Drops the connections to a host that is gone, as after a restore. Their peers get resets. */
void net_forget_host(void);

/* The rest is private to this folder. */

/* The number of the annex that this agent serves, or 0: see annex.h. */
extern uint32_t net_annex;

/* Marks on the agent's own packets, for the filter on lo. */
#define NET_MARK_PASS 0x62680001  /* leave it alone */
#define NET_MARK_ADMIT 0x62680002 /* a SYN that was held: give it to the catcher */

/* The listener that takes caught connections, whatever their destination. */
#define NET_CATCHER_ADDRESS 0x7f0000fe
#define NET_CATCHER_PORT NET_RESERVED_PORT_FIRST

extern struct relay_set net_relays;

/*
 * Brings links and entries to a new configuration. good is the last one that was applied whole, and
 * tried the last one of all, which is the same or was applied in part.
 */
int net_links_apply(struct mnl_socket *netlink, const Net__Config *good, const Net__Config *tried,
		    const Net__Config *new, struct bh_err *err);

/* Returns the index of the NIC in a slot, once the kernel has found it. */
int net_nic_attach(struct mnl_socket *netlink, unsigned slot, struct bh_err *err);
/* Makes the NIC's interface disappear, until it is attached again. */
void net_nic_detach(unsigned slot);
/* Returns the index of the NIC in a slot, or 0 if it is not attached. */
uint32_t net_nic_index(unsigned slot);

/* Starts to carry TCP and DNS to the host: all of it, or what is for Docker's resolver. Once. */
int net_catch_start(struct mnl_socket *netlink, bool everything, struct bh_err *err);
/* Injects a packet on lo, and frees its bytes. Only the family of about matters. */
void net_inject(const struct net_packet *about, struct bh_buf *bytes, int mark);

/* Takes the connections that have been caught, without waiting for the loop's next turn. */
void net_catch_accept_all(void);

/*
 * Attaches the filter that takes such packets off lo, and copies them to a ring. Of a connection
 * it takes only the SYN.
 */
int net_filter_attach(int ring_fd, bool everything, struct bh_err *err);

/* What precedes a packet in the ring of the next filter. */
struct net_caught_datagram {
	uint32_t segment_size; /* if the sender has left it to the kernel to split it; or else 0 */
	uint32_t unused;
};

/*
 * Attaches the filter that does so for UDP and ping: to what comes in on lo, or goes out on another
 * link.
 */
int net_filter_attach_datagrams(int ring_fd, uint32_t link, struct bh_err *err);

/* Starts to carry UDP and ping to the host. Once, and before net_catch_start. */
int net_datagrams_start(struct mnl_socket *netlink, struct bh_err *err);

/* Acts on PORT_DATAGRAM or PORT_REFUSED. */
void net_datagrams_deliver(const struct port_message *message, struct bh_reader payload);

/* Makes an interface that only shows one of the host's, and returns its index or -errno. */
int net_dummy_add(struct mnl_socket *netlink, const char *name, struct bh_err *err);
void net_dummy_remove(struct mnl_socket *netlink, const char *name);

int net_firewall_set(struct ttrpc_call *call, const void *request, struct bh_err *err);
