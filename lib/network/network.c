#include "network/network.h"

#include <fcntl.h>
#include <netinet/tcp.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/namespace.h"
#include "net/tcp_table.h"
#include "network/internal.h"
#include "oci/spec.h"

static bool note_server(const struct net_tcp_socket *socket, void *found)
{
	struct net_endpoint resolver = net_endpoint_ipv4(NET_RESOLVER_ADDRESS, socket->local.port);

	*(bool *)found |=
		socket->state == TCP_LISTEN && !net_endpoint_equal(&socket->local, &resolver);
	return socket->state == TCP_LISTEN;
}

static bool has_servers(void)
{
	bool found = false;

	net_tcp_table_read(note_server, &found);
	return found;
}

/* Whether other processes use the namespace, and would lose their network to a redirect. */
static bool is_in_use(const struct network_config *config)
{
	const Oci__Namespace *entry = oci_find_namespace(config->spec, "network");

	if (config->origin != NETWORK_JOINED)
		return config->origin == NETWORK_INHERITED;
	/*
	 * Docker and Podman name a container's namespace by its process, and their own by a mount.
	 */
	return (entry && entry->path && bh_skip_prefix(entry->path, "/proc/")) ||
	       namespace_is(config->namespace_fd, "/proc/self/ns/net") ||
	       namespace_is(config->namespace_fd, "/proc/1/ns/net") || has_servers();
}

static int prepare(void *argument, struct bh_err *err)
{
	struct network *network = argument;
	int result = 0;

	network->loop = net_worker_loop(network->worker);
	network->relays = (struct relay_set){ .loop = network->loop,
					      .dial = net_services_dial,
					      .confined = network->config.policy != NULL };
	if (!network->config.annex && !policy_gates(network->config.policy) &&
	    !is_in_use(&network->config))
		network->claim_fd = net_namespace_claim();
	network->gated = network->claim_fd < 0;
	network->carries_datagrams = network->gated && !policy_gates(network->config.policy) &&
				     !network->config.no_ingress;
	bh_debug("network mode: %s", network->gated ? "gated" : "direct");
	if (netlink_open(0, &network->netlink, err) < 0)
		return bh_err_result(err);
	if (network->config.origin == NETWORK_NEW)
		result = netlink_set_up(network->netlink, NETLINK_LOOPBACK_INDEX, true);
	if (result < 0)
		return bh_fail(err, -result, "set lo up");
	if (network->gated && net_gate_prepare(network, err) < 0)
		return bh_wrap(err, "start the gate");
	return 0;
}

/*
 * Copies the parts of a spec that the network needs. The whole is large, with its seccomp profile.
 */
static Oci__Spec *copy_spec(const Oci__Spec *spec)
{
	Oci__Linux section = OCI__LINUX__INIT;
	Oci__Spec part = OCI__SPEC__INIT;

	section.n_sysctl = spec->linux_->n_sysctl;
	section.sysctl = spec->linux_->sysctl;
	section.n_namespaces = spec->linux_->n_namespaces;
	section.namespaces = spec->linux_->namespaces;
	part.linux_ = &section;
	part.n_mounts = spec->n_mounts;
	part.mounts = spec->mounts;
	return bh_message_copy(&part);
}

int network_new(const struct network_config *config, struct network **out, struct bh_err *err)
{
	bh_auto(network_freep) struct network *network = bh_new(struct network);

	network->config = *config;
	network->config.spec = copy_spec(config->spec);
	network->config.libexec_dir = bh_strdup(config->libexec_dir);
	network->claim_fd = network->gate.pidfd = network->gate.control.fd = -1;
	network->gate.program_fd = network->gate.streams.fd = -1;
	network->resolver_streams.fd = network->bridges.streams.fd = network->bridges.upcalls_fd =
		-1;
	network->bridges.only_named = config->policy || config->no_ingress;
	if (net_worker_new(config->namespace_fd, &network->worker, err) < 0 ||
	    net_worker_call(network->worker, prepare, network, err) < 0)
		return bh_err_result(err);
	network->config.policy = NULL;
	network->config.authority_key = (struct network_key){ 0 };
	*out = bh_take(&network);
	return 0;
}

const Gate__Authority *network_authority(const struct network *network)
{
	return network->gate.authority;
}

bool network_shares_ports(const struct network *network)
{
	return network->gated && !network->config.no_ingress;
}

static int start(void *argument, struct bh_err *err)
{
	struct network *network = argument;

	if (network->gated && net_gate_start(network, err) < 0)
		return bh_wrap(err, "start the gate");
	if (net_mirror_update(network, err) < 0)
		return bh_err_result(err);
	/* In a new namespace, the mirror starts this when the first interface comes. */
	if (network->gated || network->config.origin == NETWORK_JOINED)
		return net_ingress_start(network, err);
	return 0;
}

int network_start(struct network *network, struct bh_err *err)
{
	return net_worker_call(network->worker, start, network, err);
}

struct change {
	struct network *network;
	const void *argument;
};

static int set_egress(void *context, struct bh_err *err)
{
	const struct change *change = context;

	return net_gate_set_egress(change->network, change->argument, err);
}

int network_set_egress(struct network *network, const Policy__File *file, struct bh_err *err)
{
	return net_worker_call(network->worker, set_egress, &(struct change){ network, file }, err);
}

static int publish(void *context, struct bh_err *err)
{
	const struct change *change = context;

	return net_ingress_publish(change->network, change->argument, err);
}

int network_publish(struct network *network, const struct net_publication *ports,
		    struct bh_err *err)
{
	if (!network->gated)
		return bh_refuse(err, EINVAL,
				 "a sandbox with interfaces of its own publishes no ports");
	return net_worker_call(network->worker, publish, &(struct change){ network, ports }, err);
}

void network_keep_connections(struct network *network)
{
	network->connections_saved = true;
}

static int disconnect(void *argument, struct bh_err *unused)
{
	struct network *network = argument;

	if (!network->disconnected && !network->connections_saved)
		net_mirror_reset_connections(network);
	network->disconnected = true;
	net_gate_stop(network);
	net_ingress_stop(network);
	relay_set_clear(&network->relays);
	return 0;
}

void network_disconnect(struct network *network)
{
	if (network)
		net_worker_call(network->worker, disconnect, network, NULL);
}

static int stop(void *argument, struct bh_err *unused)
{
	struct network *network = argument;

	disconnect(network, NULL);
	bh_loop_close(network->loop, &network->resolver_streams);
	net_bridges_stop(network);
	net_firewall_stop(network);
	net_mirror_stop(network);
	return 0;
}

void network_free(struct network *network)
{
	if (!network)
		return;
	net_upcalls_stop(network);
	if (network->worker)
		net_worker_call(network->worker, stop, network, NULL);
	net_worker_free(network->worker);
	netlink_close(network->netlink);
	bh_closep(&network->claim_fd);
	bh_message_free(network->gate.authority);
	bh_message_free((void *)network->config.spec);
	free((void *)network->config.libexec_dir);
	free(network);
}

static int recover(void *unused, struct bh_err *err)
{
	bh_auto(bh_closep) int claim_fd = net_namespace_claim();
	bh_auto(netlink_closep) struct mnl_socket *netlink = NULL;
	bh_auto(net_links_free) struct net_links links = { 0 };
	struct net_port_range previous = { 0 };
	bool found = false;

	if (claim_fd < 0)
		return 0;
	if (netlink_open(0, &netlink, err) < 0 || net_links_read(netlink, &links, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < links.count; i++) {
		net_redirect_read_ports(netlink, links.items[i].index, &previous);
		found |= net_redirect_remove(netlink, links.items[i].index);
	}
	if (found)
		net_ports_restore(&previous);
	return 0;
}

void network_recover(const char *path)
{
	bh_auto(bh_closep) int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	bh_auto(net_worker_freep) struct net_worker *worker = NULL;
	struct bh_err err;

	if (fd >= 0 && net_worker_new(fd, &worker, &err) == 0 &&
	    net_worker_call(worker, recover, NULL, &err) < 0)
		bh_warn("clean up %s: %s", path, err.text);
}
