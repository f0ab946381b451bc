#include "guest/stats.h"

#define NS_PER_US 1000

static uint64_t find(Agent__Counter *const *counters, size_t count, const char *name)
{
	for (size_t i = 0; i < count; i++)
		if (bh_streq(counters[i]->name, name))
			return counters[i]->value;
	return 0;
}

uint64_t stats_counter(const Agent__ContainerStats *stats, const char *name)
{
	return find(stats->counters, stats->n_counters, name);
}

static uint64_t saturating_sum(uint64_t a, uint64_t b)
{
	return a + b < a ? UINT64_MAX : a + b;
}

static void put_cpu(struct json_writer *w, const Agent__ContainerStats *s)
{
	json_open_object(w, "cpu");
	json_open_object(w, "usage");
	json_put_uint(w, "total", stats_counter(s, "cpu.stat/usage_usec") * NS_PER_US);
	json_put_uint(w, "kernel", stats_counter(s, "cpu.stat/system_usec") * NS_PER_US);
	json_put_uint(w, "user", stats_counter(s, "cpu.stat/user_usec") * NS_PER_US);
	json_close_object(w);
	json_open_object(w, "throttling");
	json_put_uint(w, "periods", stats_counter(s, "cpu.stat/nr_periods"));
	json_put_uint(w, "throttledPeriods", stats_counter(s, "cpu.stat/nr_throttled"));
	json_put_uint(w, "throttledTime", stats_counter(s, "cpu.stat/throttled_usec") * NS_PER_US);
	json_close_object(w);
	json_close_object(w);
}

static void put_memory(struct json_writer *w, const Agent__ContainerStats *s)
{
	uint64_t usage = stats_counter(s, "memory.current"), limit = stats_counter(s, "memory.max");

	json_open_object(w, "memory");
	json_put_uint(w, "cache", stats_counter(s, "memory.stat/file"));
	json_open_object(w, "usage");
	json_put_uint(w, "limit", limit);
	json_put_uint(w, "usage", usage);
	json_put_uint(w, "max", stats_counter(s, "memory.peak"));
	json_put_uint(w, "failcnt", stats_counter(s, "memory.events/max"));
	json_close_object(w);
	json_open_object(w, "swap"); /* with memory, as in the spec */
	json_put_uint(w, "limit", saturating_sum(limit, stats_counter(s, "memory.swap.max")));
	json_put_uint(w, "usage", saturating_sum(usage, stats_counter(s, "memory.swap.current")));
	json_put_uint(w, "failcnt", 0);
	json_close_object(w);
	json_open_object(w, "raw");
	for (size_t i = 0; i < s->n_counters; i++) {
		const char *name = bh_skip_prefix(s->counters[i]->name, "memory.stat/");

		if (name)
			json_put_uint(w, name, s->counters[i]->value);
	}
	json_close_object(w);
	json_close_object(w);
}

static void put_pids(struct json_writer *w, const Agent__ContainerStats *s)
{
	uint64_t limit = stats_counter(s, "pids.max");

	json_open_object(w, "pids");
	json_put_uint(w, "current", stats_counter(s, "pids.current"));
	if (limit != UINT64_MAX)
		json_put_uint(w, "limit", limit);
	json_close_object(w);
}

static void put_interface(struct json_writer *w, const Agent__InterfaceStats *interface)
{
	static const char *const names[][2] = {
		{ "RxBytes", "rx_bytes" },   { "RxPackets", "rx_packets" },
		{ "RxErrors", "rx_errors" }, { "RxDropped", "rx_dropped" },
		{ "TxBytes", "tx_bytes" },   { "TxPackets", "tx_packets" },
		{ "TxErrors", "tx_errors" }, { "TxDropped", "tx_dropped" },
	};

	json_open_object(w, NULL);
	json_put_string(w, "Name", interface->name);
	for (size_t i = 0; i < bh_countof(names); i++)
		json_put_uint(w, names[i][0],
			      find(interface->counters, interface->n_counters, names[i][1]));
	json_close_object(w);
}

void stats_put_json(struct json_writer *writer, const char *key, const Agent__ContainerStats *stats)
{
	json_open_object(writer, key);
	put_cpu(writer, stats);
	put_memory(writer, stats);
	put_pids(writer, stats);
	json_open_array(writer, "network_interfaces");
	for (size_t i = 0; i < stats->n_interfaces; i++)
		put_interface(writer, stats->interfaces[i]);
	json_close_array(writer);
	json_close_object(writer);
}
