/* The parts of a sandbox's network. Their code runs on the worker's thread, but for upcalls.c. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <uthash.h>

#include "net/link.h"
#include "net/redirect.h"
#include "network/network.h"
#include "network/worker.h"
#include "protocol/gate_channel.h"
#include "protocol/network.pb-c.h"
#include "relay/conduit.h"
#include "relay/ports.h"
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
		int flows_fd;	  /* see net/flows.h */
		int multicast_fd; /* from net_link_take_multicast, or -1 */
	} nics[VM_NICS_MAX];
};

/* Keeps the guest's netfilter rules like the namespace's. */
struct net_firewall {
	struct mnl_socket *changes, *netfilter; /* NULL in a kernel without nftables */
	struct bh_watch changed;
	bool started;
	bool stale;	       /* the nftables must be read again */
	struct bh_buf removal; /* of the nftables that the guest has from us */
	Net__Firewall *legacy; /* the tables of iptables that it has */
};

/* A socket on the host side that stands for one of the guest's. */
struct net_port {
	struct port_key key;
	struct network *network;
	struct bh_watch watch;
	uint16_t published; /* the guest's port, if it is open by request and not for the guest */
	bool is_ephemeral;  /* it has another port than the key's, and is only for replies */
	UT_hash_handle hh;
};

/* Opens a port on the host side wherever the guest has one. */
struct net_ingress {
	struct channel channel; /* of relay/ports.h */
	struct net_port *ports;
	uint8_t *spared; /* a bit for each port that we took from the namespace's owner, if any */
	unsigned warnings;
};

/* A unix socket or a FIFO of the host's that is joined to the guest's. */
struct net_bridge {
	struct network *network;
	Net__Socket *description;
	uint32_t container; /* that mounts it by name, or 0 if the guest found it in the share */
	int path_fd;
	struct bh_watch listener; /* where the server of a stream socket is in the guest */
	struct conduit conduit;
	struct bh_timer retry; /* while a FIFO waits for a reader */
	bool is_offered;       /* and the guest has not been told to wait */
	int64_t settled_ms;    /* before which a FIFO is not opened again */
	struct net_bridge *prev, *next;
};

struct net_bridges {
	struct net_bridge *all;
	uint32_t count, last_id;
	struct bh_watch streams;
	struct channel channel; /* of relay/conduit.h */

	/* For upcalls.c. */
	int upcalls_fd;
	pthread_t thread;
	bool only_named;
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
	bool carries_datagrams; /* it is gated only because others use the namespace too */
	bool started;
	bool disconnected;
	atomic_bool connections_saved;

	struct relay_set relays;
	struct bh_watch resolver_streams;
	uint32_t streams; /* to the agent, so far */

	struct net_mirror mirror;
	struct net_firewall firewall;
	struct net_ingress ingress;
	struct net_bridges bridges;
	struct net_gate gate;
};

/* The first call starts to follow the namespace. Later ones apply a change that is pending. */
int net_mirror_update(struct network *network, struct bh_err *err);
/* Resets the connections that were open through the NICs of a VM that has ended. */
void net_mirror_reset_connections(struct network *network);
void net_mirror_stop(struct network *network);

/* Applies what has changed. changed is called on a notification, from the first call on. */
int net_firewall_update(struct network *network, void (*changed)(struct bh_watch *, uint32_t),
			struct bh_err *err);
void net_firewall_stop(struct network *network);

/* Returns a stream to the agent's relay. */
int net_dial_agent(struct network *network, struct bh_err *err);

/* Opens a channel on such a stream, unless that has been done. */
int net_open_channel(struct network *network, struct channel *channel, enum relay_kind kind,
		     struct bh_err *err);

/*
 * Starts to listen for the guest. Like each start function below, it does nothing the second time.
 */
int net_ingress_start(struct network *network, struct bh_err *err);
int net_ingress_publish(struct network *network, const struct net_publication *ports,
			struct bh_err *err);
void net_ingress_stop(struct network *network);

/* Acts on a message of the guest's, as the ingress's channel does. */
bool net_ingress_receive(struct channel *channel, struct bh_reader bytes);

/* Returns a socket for a UDP port or for pings, or -errno. */
int net_datagrams_open(const struct port_key *key, bool ephemeral, bool reused);
void net_datagrams_send(struct net_port *port, const struct port_message *message,
			struct bh_reader payload);

/* The callback of such a port's watch. */
void net_datagrams_receive(struct bh_watch *watch, uint32_t events);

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
/* Connects a relay to Docker's resolver, or to a unix socket. */
int net_services_dial(struct relay_set *set, const struct relay_call *call);

/* Has the relays serve the streams that the guest opens to a port. Set the watch's ready first. */
int net_services_listen(struct network *network, struct bh_watch *watch, uint32_t port,
			struct bh_err *err);
void net_services_accept(struct network *network, struct bh_watch *watch);

/*
 * Joins a file to the guest's. It takes the description, and gives it an id and a key. Returns NULL
 * with err.
 */
struct net_bridge *net_bridge_add(struct network *network, Net__Socket *description, int path_fd,
				  struct bh_err *err);
void net_bridge_remove(struct net_bridge *bridge);

/* Takes the bound socket of a bridge whose server is in the guest. */
int net_bridge_serve(struct net_bridge *bridge, int socket_fd, struct bh_err *err);

/* Serves RELAY_UNIX and RELAY_UNIX_GONE. */
int net_bridges_dial(struct network *network, const struct relay_request *request);

/* Acts on a message of the guest's, as the bridges' channel does. */
bool net_bridges_receive(struct channel *channel, struct bh_reader bytes);
void net_bridges_stop(struct network *network);

/* The host's end of a FIFO. */
void net_fifo_init(struct net_bridge *bridge);
bool net_fifo_receive(struct net_bridge *bridge, const struct conduit_message *message,
		      struct bh_reader chunk);

/* Waits for the thread that answers the file server. Call it off the worker's thread. */
void net_upcalls_stop(struct network *network);
