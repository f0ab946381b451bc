/* Apart from the entries, IPv6 has the same structures and options as IPv4. */
#include "net/iptables.h"

#include <net/if.h>
#include <netinet/in.h>
#include <stdio.h>

#include <linux/netfilter_ipv4/ip_tables.h>
#include <linux/netfilter_ipv6/ip6_tables.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/message.h"
#include "net/endpoint.h"

static int open_control(int family)
{
	return socket(family, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_RAW);
}

static int level_of(int family)
{
	return family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6;
}

static int get_info(int fd, int family, const char *name, struct ipt_getinfo *out)
{
	snprintf(out->name, sizeof(out->name), "%s", name);
	return getsockopt(fd, level_of(family), IPT_SO_GET_INFO, out, &(socklen_t){ sizeof(*out) });
}

/* Makes a rule about the resolver's address match nothing. Returns whether it was one. */
static bool disable_if_resolver(struct in_addr *address)
{
	if (address->s_addr != htonl(NET_RESOLVER_ADDRESS))
		return false;
	address->s_addr = htonl(INADDR_BROADCAST);
	return true;
}

static bool target_has_effect(const void *entry, size_t offset)
{
	const struct xt_standard_target *target = (const void *)((const uint8_t *)entry + offset);
	const char *name = target->target.u.user.name;

	return *name ? !bh_streq(name, XT_ERROR_TARGET) : target->verdict == -NF_DROP - 1;
}

/* Clears what changes with time. Returns whether any rule does something to a packet. */
static bool clean_entries(int family, struct ipt_replace *table)
{
	bool has_effect = false;

	for (uint8_t *next = (uint8_t *)table->entries;
	     next < (uint8_t *)table->entries + table->size;) {
		struct ipt_entry *entry = (void *)next;
		struct ip6t_entry *entry6 = (void *)next;

		if (family == AF_INET6) {
			entry6->counters = (struct xt_counters){ 0 };
			has_effect |= target_has_effect(entry6, entry6->target_offset);
			next += entry6->next_offset;
			continue;
		}
		entry->counters = (struct xt_counters){ 0 };
		if (!disable_if_resolver(&entry->ip.dst) && !disable_if_resolver(&entry->ip.src))
			has_effect |= target_has_effect(entry, entry->target_offset);
		next += entry->next_offset;
	}
	return has_effect;
}

/* Returns the request that would make the table as it is, or NULL with errno. */
static struct ipt_replace *read_table(int family, const char *name)
{
	bh_auto(bh_closep) int fd = open_control(family);
	bh_auto(bh_freep) struct ipt_get_entries *got = NULL;
	struct ipt_getinfo info = { 0 };
	struct ipt_replace *table;

	if (fd < 0 || get_info(fd, family, name, &info) < 0)
		return NULL;
	got = bh_alloc(1, sizeof(*got) + info.size);
	memcpy(got->name, info.name, sizeof(got->name));
	got->size = info.size;
	if (getsockopt(fd, level_of(family), IPT_SO_GET_ENTRIES, got,
		       &(socklen_t){ sizeof(*got) + info.size }) < 0)
		return NULL;
	table = bh_alloc(1, sizeof(*table) + info.size);
	memcpy(table->name, info.name, sizeof(table->name));
	table->valid_hooks = info.valid_hooks;
	table->num_entries = info.num_entries;
	table->size = info.size;
	memcpy(table->hook_entry, info.hook_entry, sizeof(table->hook_entry));
	memcpy(table->underflow, info.underflow, sizeof(table->underflow));
	memcpy((uint8_t *)table + sizeof(*table), (uint8_t *)got + sizeof(*got), info.size);
	return table;
}

static bool has_table(const Net__Firewall *firewall, int family, const char *name)
{
	for (size_t i = 0; firewall && i < firewall->n_legacy_tables; i++)
		if (firewall->legacy_tables[i]->family == family &&
		    bh_streq((const char *)firewall->legacy_tables[i]->request.data, name))
			return true;
	return false;
}

/* The list has only the tables that somebody has used. Asking for another would make it. */
static int read_family(int family, const char *list_path, Net__Firewall *firewall,
		       const Net__Firewall *earlier, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf names = { 0 };
	char *rest, *name;

	if (bh_read_file(AT_FDCWD, list_path, BH_KIB, &names, err) < 0)
		return err->code == ENOENT ? 0 : bh_err_result(err);
	for (rest = (char *)names.data; (name = strsep(&rest, "\n")) && *name;) {
		bh_auto(bh_freep) struct ipt_replace *table = read_table(family, name);
		Net__LegacyTable *copy;

		if (!table)
			return bh_fail(err, errno, "read the table %s of iptables", name);
		if (!clean_entries(family, table) && !has_table(earlier, family, name))
			continue;
		copy = bh_message_new(&net__legacy_table__descriptor);
		copy->family = family;
		copy->request.len = sizeof(*table) + table->size;
		copy->request.data = (uint8_t *)bh_take(&table);
		firewall->legacy_tables = bh_realloc(firewall->legacy_tables,
						     firewall->n_legacy_tables + 1, sizeof(void *));
		firewall->legacy_tables[firewall->n_legacy_tables++] = copy;
	}
	return 0;
}

int net_iptables_read(Net__Firewall *firewall, const Net__Firewall *earlier, struct bh_err *err)
{
	if (read_family(AF_INET, "/proc/thread-self/net/ip_tables_names", firewall, earlier, err) <
	    0)
		return bh_err_result(err);
	return read_family(AF_INET6, "/proc/thread-self/net/ip6_tables_names", firewall, earlier,
			   err);
}

int net_iptables_apply(const Net__LegacyTable *table, struct bh_err *err)
{
	bh_auto(bh_freep) struct ipt_replace *request =
		memcpy(bh_alloc(1, table->request.len), table->request.data, table->request.len);
	bh_auto(bh_closep) int fd = open_control(table->family);
	bh_auto(bh_freep) struct xt_counters *old_counters = NULL;
	struct ipt_getinfo old = { 0 };

	if (fd < 0 || get_info(fd, table->family, request->name, &old) < 0)
		return bh_fail(err, errno, "find the table %s of iptables", request->name);
	request->num_counters = old.num_entries;
	request->counters = old_counters = bh_alloc(old.num_entries, sizeof(*old_counters));
	if (setsockopt(fd, level_of(table->family), IPT_SO_SET_REPLACE, request,
		       table->request.len) < 0)
		return bh_fail(err, errno, "set the table %s of iptables", request->name);
	return 0;
}
