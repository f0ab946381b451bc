/*
 * Keeps the guest's netfilter rules like those of the host-side namespace, whose own rules see none
 * of the traffic of a guest that has NICs. The legacy iptables give no notice of a change.
 */
#include <linux/netfilter/nfnetlink.h>

#include "base/fd.h"
#include "base/message.h"
#include "net/iptables.h"
#include "net/nftables.h"
#include "network/internal.h"

static int subscribe(struct network *network, void (*changed)(struct bh_watch *, uint32_t),
		     struct bh_err *err)
{
	struct net_firewall *firewall = &network->firewall;

	if (netlink_open_family(NETLINK_NETFILTER, 1 << (NFNLGRP_NFTABLES - 1), &firewall->changes,
				err) < 0)
		return err->code == EPROTONOSUPPORT ? 0 : bh_err_result(err);
	firewall->stale = true;
	firewall->changed = (struct bh_watch){ mnl_socket_get_fd(firewall->changes), changed };
	return bh_loop_add(network->loop, &firewall->changed, EPOLLIN | EPOLLET, err)
		       ?: netlink_open_family(NETLINK_NETFILTER, 0, &firewall->netfilter, err);
}

/* A change that falls between two of its dumps is announced, and so is read again. */
static int update_nftables(struct network *network, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf requests = { 0 }, removal = { 0 };
	struct net_firewall *firewall = &network->firewall;
	Net__Firewall change = NET__FIREWALL__INIT;

	firewall->stale |= bh_wait_fd(firewall->changed.fd, EPOLLIN, 0) > 0;
	if (!firewall->stale)
		return 0;
	netlink_drain(firewall->changes);
	if (firewall->removal.size > 0)
		bh_buf_append(&requests, firewall->removal.data, firewall->removal.size);
	if (net_nftables_read(firewall->netfilter, &requests, &removal, err) < 0)
		return bh_err_result(err);
	change.has_nftables = true;
	change.nftables = (ProtobufCBinaryData){ requests.size, requests.data };
	if (requests.size > 0 && agent_set_firewall(network->config.agent, &change, err) < 0)
		return bh_err_result(err);
	bh_swap(&firewall->removal, &removal);
	firewall->stale = false;
	return 0;
}

static int update_iptables(struct network *network, struct bh_err *err)
{
	bh_auto(bh_message_freep) Net__Firewall *now = bh_message_new(&net__firewall__descriptor);
	Net__Firewall **sent = &network->firewall.legacy;

	if (net_iptables_read(now, *sent, err) < 0)
		return bh_err_result(err);
	if (now->n_legacy_tables == 0 || (*sent && bh_message_equal(now, *sent)))
		return 0;
	if (agent_set_firewall(network->config.agent, now, err) < 0)
		return bh_err_result(err);
	bh_swap(sent, &now);
	return 0;
}

int net_firewall_update(struct network *network, void (*changed)(struct bh_watch *, uint32_t),
			struct bh_err *err)
{
	struct net_firewall *firewall = &network->firewall;

	if (!firewall->started && subscribe(network, changed, err) < 0) {
		net_firewall_stop(network);
		return bh_err_result(err);
	}
	firewall->started = true;
	if ((firewall->netfilter && update_nftables(network, err) < 0) ||
	    update_iptables(network, err) < 0)
		return bh_wrap(err, "copy the namespace's netfilter rules to the guest");
	return 0;
}

void net_firewall_stop(struct network *network)
{
	struct net_firewall *firewall = &network->firewall;

	bh_loop_remove(network->loop, &firewall->changed);
	netlink_close(bh_take(&firewall->changes));
	netlink_close(bh_take(&firewall->netfilter));
	bh_buf_free(&firewall->removal);
	bh_message_free(bh_take(&firewall->legacy));
}
