/* Sets the netfilter rules that the host has copied from its side. */
#include "agent/net/net.h"
#include "net/iptables.h"
#include "net/nftables.h"

static int apply(const void *request, void **reply, struct bh_err *err)
{
	const Net__Firewall *firewall = request;

	for (size_t i = 0; i < firewall->n_legacy_tables; i++) {
		const Net__LegacyTable *table = firewall->legacy_tables[i];

		/* The kernel loads each table by itself, but not the calls that ask for one. */
		if (agent_load_module(table->family == AF_INET ? "ip_tables" : "ip6_tables", err) <
			    0 ||
		    net_iptables_apply(table, err) < 0)
			return bh_err_result(err);
	}
	return firewall->has_nftables
		       ? net_nftables_apply(firewall->nftables.data, firewall->nftables.len, err)
		       : 0;
}

/* It is a job, since the kernel loads a module for almost every kind of rule. */
int net_firewall_set(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	return agent_job_answer(call, &(struct agent_job){ apply, request }, err);
}
