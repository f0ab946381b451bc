#include "agent/net/net.h"

#include "agent/net/annex.h"
#include "agent/net/bridge.h"
#include "agent/net/ports.h"
#include "base/message.h"
#include "protocol/annex.h"

/* The last configuration that was applied whole, and a later one that failed. */
static Net__Config *good, *failed;

static int configure(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	static const Net__Config bare = NET__CONFIG__INIT;
	bh_auto(netlink_closep) struct mnl_socket *netlink = NULL;
	const Net__Config *config = request;
	int result;

	if (netlink_open(0, &netlink, err) < 0 ||
	    (config->carries_datagrams && net_datagrams_start(netlink, err) < 0) ||
	    net_catch_start(netlink, config->gated, err) < 0)
		return bh_err_result(err);
	result = net_links_apply(netlink, good ?: &bare, failed ?: good ?: &bare, config, err);
	bh_message_free(bh_take(&failed));
	if (result == 0)
		bh_message_free(bh_take(&good));
	*(result == 0 ? &good : &failed) = bh_message_copy(config);
	return result;
}

/* Connects to a listener in the guest, for a client on the host side. */
static int dial_listener(const struct relay_request *request)
{
	bh_auto(bh_closep) int fd = net_socket(&request->to, SOCK_STREAM);
	struct net_endpoint client = { .address = request->from.address };
	int result;

	if (fd < 0)
		return fd;
	net_set_option(fd, SOL_SOCKET, SO_MARK, NET_MARK_PASS);
	/*
	 * Keep the client's address, or the server would take it for a local one. In direct mode it
	 * is local.
	 */
	if (good && good->gated) {
		net_set_option(fd, IPPROTO_IP, IP_TRANSPARENT, 1);
		net_set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
		result = net_bind(fd, &client);
		if (result < 0)
			return result;
	}
	result = net_connect(fd, &request->to);
	return result < 0 ? result : bh_take_fd(&fd);
}

static int dial(struct relay_set *set, const struct relay_call *call)
{
	if (call->request.kind == RELAY_INGRESS)
		return dial_listener(&call->request);
	if (call->request.kind == RELAY_UNIX)
		return bridge_dial(&call->request);
	if (call->request.kind == RELAY_PORTS)
		ports_connect(call->stream_fd);
	else if (call->request.kind == RELAY_CONDUITS)
		bridges_connect(call->stream_fd);
	else
		return -EINVAL;
	return RELAY_TAKEN;
}

struct relay_set net_relays = { .dial = dial, .quiet = true };

static void on_stream(uint32_t host_port, int fd)
{
	relay_serve(&net_relays, fd);
}

void net_forget_host(void)
{
	relay_set_clear(&net_relays);
	ports_connect(-1);
}

static int boot(struct bh_err *err)
{
	static struct agent_listener streams = { .connected = on_stream };

	streams.port = annex_port(net_annex, RELAY_PORT);
	net_relays.loop = agent_loop;
	return agent_listen(&streams, err);
}

static const struct ttrpc_method methods[] = {
	{ "Configure", configure },	{ "SetFirewall", net_firewall_set },
	{ "AddSocket", bridge_add },	{ "RemoveSocket", bridge_remove },
	{ "UseFifo", bridge_use_fifo }, { "DescribeBind", bridge_describe_bind },
	{ "OpenAnnex", annex_open },	{ "CloseAnnex", annex_close },
	{ "Drain", annex_drain },	{ 0 },
};

static const struct ttrpc_service rpc = { .descriptor = &net__network__descriptor,
					  .methods = methods };

const struct agent_service net_service = { .rpc = &rpc, .boot = boot };
