/*
 * A sandbox's network. In direct mode the guest gets a NIC for each interface of the host-side
 * namespace. In gated mode it gets none, and the gate dials for it. Every call may block, and may
 * come from any thread. Nothing that the guest says is trusted.
 */
#pragma once

#include <sys/types.h>

#include "base/err.h"
#include "guest/client.h"
#include "net/publication.h"
#include "oci/oci.pb-c.h"
#include "policy/policy.h"
#include "protocol/gate.pb-c.h"
#include "vm/vm.h"

/* What the spec says about the network namespace. */
enum network_origin {
	NETWORK_INHERITED, /* nothing: it is the caller's */
	NETWORK_NEW,
	NETWORK_JOINED, /* a path */
};

/*
 * What gives the key of the gate's CA: a keyed hash of the salt, or without one the secret itself.
 * Each has 32 bytes. Without either, the key is random.
 */
struct network_key {
	const uint8_t *secret, *salt;
};

/* vm, agent and context must outlive the network. The rest is copied. */
struct network_config {
	const Oci__Spec *spec;
	int namespace_fd;
	enum network_origin origin;
	struct vm *vm;
	struct agent_client *agent;
	uint32_t annex; /* the guest's namespace that agent serves: see protocol/annex.h */
	const char *libexec_dir;

	/*
	 * Optional, with its secrets read. Only network_new uses it. One that gates forces gated
	 * mode.
	 */
	const struct policy *policy;
	struct network_key authority_key; /* only network_new uses it */
	bool trusts_gate; /* the guest has a certificate of that key already, for every name */
	bool no_ingress;  /* what listens in the guest is not opened on the host side */
	/*
	 * Optional. Receives each decision of the gate, on the network's thread, in bounded and
	 * printable text.
	 */
	void (*report)(void *context, const Gate__Event *event);
	/* Optional. Tells the user of a failure that no call returns, on the network's thread. */
	void (*notify)(void *context, const char *text);

	/*
	 * Called for each new process before it does any work: the moment to put it in a cgroup.
	 * That may be on the network's thread, at any time until network_disconnect.
	 */
	int (*adopt)(void *context, pid_t pid, struct bh_err *err);
	void *context;
};

struct network;

/* Makes the network and chooses its mode. It does not talk to the guest. */
int network_new(const struct network_config *config, struct network **out, struct bh_err *err);

/* Returns what containers must trust to get secrets added, or NULL if they need nothing. */
const Gate__Authority *network_authority(const struct network *network);

/* Says whether a port that the guest binds must be free on the host side too. */
bool network_shares_ports(const struct network *network);

/*
 * Reads the namespace, connects the guest to it, and follows its changes from then on. Call it
 * before each container or exec starts: later calls only apply a change that is still pending.
 */
int network_start(struct network *network, struct bh_err *err);

/*
 * Replaces the rules of the policy's command line with the allow, allow_private and deny of a
 * checked file. A connection that they do not allow passes no more data.
 */
int network_set_egress(struct network *network, const Policy__File *file, struct bh_err *err);

/*
 * Listens on the host side until the network ends, whether or not the guest does. Gated mode only.
 */
int network_publish(struct network *network, const struct net_publication *ports,
		    struct bh_err *err);

#define NETWORK_SOCKET_PATH_SIZE 32

/*
 * Makes a socket in the guest that leads to a host's unix socket, and has its owner and mode.
 * path_fd is an O_PATH descriptor of the host's, and stays the caller's. guest_path, in the
 * agent's own root, is the source for the container's bind mount. It needs no network_start.
 */
int network_add_socket(struct network *network, uint32_t container, int path_fd,
		       char guest_path[static NETWORK_SOCKET_PATH_SIZE], struct bh_err *err);

/*
 * From now on joins the sockets and FIFOs in the guest's volumes to the host's. Under a policy, or
 * with no_ingress, that is done only for a FIFO that is mounted by name.
 */
int network_bridge_volumes(struct network *network, struct bh_err *err);

/* Takes away the sockets that were added for a container. */
void network_remove_sockets(struct network *network, uint32_t container);

/*
 * Resets every connection whose peer has not had a clean end, while the namespace still leads to
 * that peer. Call it once the VM has ended. network may be NULL.
 */
void network_disconnect(struct network *network);

/* Says that a checkpoint holds the guest's own TCP connections, so they must not be reset. */
void network_keep_connections(struct network *network);

/* Leaves the namespace as it was found. Call it after vm_kill and before vm_free. */
void network_free(struct network *network);
BH_DEFINE_AUTO(struct network *, network_free)

/*
 * Undoes what a killed supervisor left in the namespace at path. It does nothing if the namespace
 * is gone, or if a live sandbox has it.
 */
void network_recover(const char *path);
