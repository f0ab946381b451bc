/* The parts of a sandbox's network. All of their code runs on the worker's thread. */
#pragma once

#include <stdatomic.h>

#include "net/link.h"
#include "net/listeners.h"
#include "net/redirect.h"
#include "network/network.h"
#include "network/worker.h"
#include "protocol/gate_channel.h"
#include "protocol/network.pb-c.h"
#include "relay/relay.h"

/* Keeps the guest's interfaces, addresses and routes like the namespace's. */
struct net_mirror {
	struct mnl_socket *changes;
	struct bh_watch changed;
	struct bh_timer debounce;
	bool pending;
	int retry_ms;	    /* the wait after the last update, if that failed; or else 0 */
	struct bh_buf sent; /* the packed configuration that the guest has */
	struct net_port_range ports;
	bool ports_reserved;
	struct bh_buf refused; /* the uint32_t indexes of links that could not get a NIC */
	unsigned warnings;
	struct net_nic {
		uint32_t link; /* 0 for a free slot */
		int tap_fd;
		int flows_fd; /* see net/flows.h */
	} nics[VM_NICS_MAX];
};

/* Listens on the host side wherever the guest listens. */
struct net_ingress {
	struct bh_watch reports;
	struct bh_buf report; /* the part of the next report that has arrived */
	struct net_port *ports;
	struct net_listeners
		*taken; /* ports from the sandbox that owns the namespace, if one does */
	uint32_t streams, warnings; /* so far */
};

struct net_gate {
	int pidfd;
	struct bh_watch control;
	Gate__Authority *authority;
	bool has_policy;
	bool is_changing; /* it has yet to confirm new rules */

	/* These are kept for its launch. It is dormant while there are rules. */
	int program_fd; /* since an upgrade may replace the file meanwhile */
	struct bh_watch streams;
	Gate__Rules *rules;
	Gate__Resolver *resolver;
	uint8_t secret[GATE_SECRET_SIZE]; /* for the salt in the rules */
};

struct network {
	struct network_config config; /* with our own spec and libexec_dir */
	struct net_worker *worker;
	struct bh_loop *loop;
	struct mnl_socket *netlink;
	int claim_fd;
	bool gated;
	bool started;
	bool disconnected;
	atomic_bool connections_saved;

	struct relay_set relays;
	struct bh_watch resolver_streams, unix_streams;
	struct net_socket *sockets;
	uint32_t last_socket_id;

	struct net_mirror mirror;
	struct net_ingress ingress;
	struct net_gate gate;
};

/* The first call starts to follow the namespace. Later ones apply a change that is pending. */
int net_mirror_update(struct network *network, struct bh_err *err);
/* Resets the connections that were open through the NICs of a VM that has ended. */
void net_mirror_reset_connections(struct network *network);
void net_mirror_stop(struct network *network);

/*
 * Starts to listen for the guest. Like each start function below, it does nothing the second time.
 */

int net_ingress_start(struct network *network, struct bh_err *err);
int net_ingress_publish(struct network *network, const struct net_publication *ports,
			struct bh_err *err);
void net_ingress_stop(struct network *network);

/*
 * Runs the gate and gives it the rules. It serves nothing until it is started. If the rules allow
 * nothing, it is launched only when the guest first calls it, or when they change.
 */
int net_gate_prepare(struct network *network, struct bh_err *err);
int net_gate_start(struct network *network, struct bh_err *err);
int net_gate_set_egress(struct network *network, const Policy__File *file, struct bh_err *err);
void net_gate_stop(struct network *network);

/* Lets the guest reach Docker's resolver. */
int net_resolver_start(struct network *network, struct bh_err *err);
/* Connects a relay to Docker's resolver, or to a unix socket that was added. */
int net_services_dial(struct relay_set *set, const struct relay_call *call);
void net_services_stop(struct network *network);
