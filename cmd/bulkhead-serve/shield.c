#include "shield.h"

#include <poll.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "life.h"
#include "net/netlink.h"
#include "rules.h"

#define RETRY_MS 5000

static struct mnl_socket *changes;
static Policy__File *unshielded;

int shield_begin(struct bh_err *err)
{
	unshielded = bh_message_copy(broker.config->policy);
	return netlink_open(RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR, &changes, err)
		       ?: rules_shield_host(broker.config->policy, err);
}

/* Returns whether it has changed. The old one is never freed, since requests may be reading it. */
static int replace_policy(struct bh_err *err)
{
	bh_auto(bh_message_freep) Policy__File *policy = bh_message_copy(unshielded);

	if (rules_shield_host(policy, err) < 0)
		return bh_err_result(err);
	if (bh_message_equal(policy, broker.config->policy))
		return false;
	__atomic_store_n(&broker.config->policy, bh_take(&policy), __ATOMIC_SEQ_CST);
	return true;
}

/* Returns whether its rules were out of date. */
static bool renew(struct served *served)
{
	bh_auto(store_entry_freep) struct store_entry *entry = NULL;
	bh_guard(&served->operation);
	struct bh_err err;
	int result;

	if (served->gone)
		return false;
	result = served_open(served, STORE_EXCLUSIVE, &entry, &err)
			 ?: life_renew_policy(entry, &err);
	if (result < 0 && !served->gone)
		bh_warn("keep %s from the host's new address: %s", served->id, err.text);
	return result != 0;
}

static bool renew_all(void)
{
	bh_auto(served_list_free) struct served_list all = table_list_all();
	bool was_stale = false;

	for (size_t i = 0; i < all.count; i++)
		was_stale |= renew(all.items[i]);
	return was_stale;
}

/* A sandbox with old rules may have had a fork meanwhile, so the last pass must find none. */
static void *follow(void *unused)
{
	for (bool is_due = false;;) {
		struct bh_err err;
		int changed;

		bh_wait_fd(mnl_socket_get_fd(changes), POLLIN, is_due ? RETRY_MS : BH_FOREVER);
		netlink_drain(changes);
		changed = replace_policy(&err);
		if (changed < 0)
			bh_warn("%s", err.text);
		is_due = changed < 0 || ((changed || is_due) && renew_all() && renew_all());
	}
	return NULL;
}

int shield_follow(struct bh_err *err)
{
	return bh_thread_start(NULL, follow, NULL, err);
}
