#include "metrics.h"

#include "guest/stats.h"
#include "metrics.pb-c.h"

#define NS_PER_US 1000

struct figure {
	const char *field;   /* a path through the messages */
	const char *counter; /* the agent's name for it */
	uint64_t scale;	     /* 0 for 1 */
};

static const struct figure v1_figures[] = {
	{ "pids.current", "pids.current" },
	{ "pids.limit", "pids.max" },
	{ "cpu.usage.total", "cpu.stat/usage_usec", NS_PER_US },
	{ "cpu.usage.kernel", "cpu.stat/system_usec", NS_PER_US },
	{ "cpu.usage.user", "cpu.stat/user_usec", NS_PER_US },
	{ "cpu.throttling.periods", "cpu.stat/nr_periods" },
	{ "cpu.throttling.throttled_periods", "cpu.stat/nr_throttled" },
	{ "cpu.throttling.throttled_time", "cpu.stat/throttled_usec", NS_PER_US },
	{ "memory.cache", "memory.stat/file" },
	{ "memory.rss", "memory.stat/anon" },
	{ "memory.mapped_file", "memory.stat/file_mapped" },
	{ "memory.hierarchical_memory_limit", "memory.max" },
	{ "memory.total_cache", "memory.stat/file" },
	{ "memory.total_rss", "memory.stat/anon" },
	{ "memory.total_mapped_file", "memory.stat/file_mapped" },
	{ "memory.total_pg_fault", "memory.stat/pgfault" },
	{ "memory.total_pg_maj_fault", "memory.stat/pgmajfault" },
	{ "memory.total_inactive_anon", "memory.stat/inactive_anon" },
	{ "memory.total_active_anon", "memory.stat/active_anon" },
	{ "memory.total_inactive_file", "memory.stat/inactive_file" },
	{ "memory.total_active_file", "memory.stat/active_file" },
	{ "memory.usage.limit", "memory.max" },
	{ "memory.usage.usage", "memory.current" },
	{ "memory.usage.max", "memory.peak" },
	{ "memory.usage.failcnt", "memory.events/max" },
	{ "memory.swap.limit", "memory.max" }, /* v1 counts memory too, and a guest has no swap */
	{ "memory.swap.usage", "memory.current" },
	{ "memory.kernel.usage", "memory.stat/kernel" },
	{ "memory.kernel_tcp.usage", "memory.stat/sock" },
	{ "oom_control.oom_kill", "memory.events/oom_kill" },
	{ 0 },
};

static const struct figure v2_figures[] = {
	{ "pids.current", "pids.current" },
	{ "pids.limit", "pids.max" },
	{ "cpu.usage_usec", "cpu.stat/usage_usec" },
	{ "cpu.user_usec", "cpu.stat/user_usec" },
	{ "cpu.system_usec", "cpu.stat/system_usec" },
	{ "cpu.nr_periods", "cpu.stat/nr_periods" },
	{ "cpu.nr_throttled", "cpu.stat/nr_throttled" },
	{ "cpu.throttled_usec", "cpu.stat/throttled_usec" },
	{ "memory.anon", "memory.stat/anon" },
	{ "memory.file", "memory.stat/file" },
	{ "memory.kernel_stack", "memory.stat/kernel_stack" },
	{ "memory.slab", "memory.stat/slab" },
	{ "memory.sock", "memory.stat/sock" },
	{ "memory.shmem", "memory.stat/shmem" },
	{ "memory.file_mapped", "memory.stat/file_mapped" },
	{ "memory.inactive_anon", "memory.stat/inactive_anon" },
	{ "memory.active_anon", "memory.stat/active_anon" },
	{ "memory.inactive_file", "memory.stat/inactive_file" },
	{ "memory.active_file", "memory.stat/active_file" },
	{ "memory.pgfault", "memory.stat/pgfault" },
	{ "memory.pgmajfault", "memory.stat/pgmajfault" },
	{ "memory.usage", "memory.current" },
	{ "memory.usage_limit", "memory.max" },
	{ "memory.swap_usage", "memory.swap.current" },
	{ "memory.swap_limit", "memory.swap.max" },
	{ "memory.max_usage", "memory.peak" },
	{ "events.max", "memory.events/max" },
	{ "events.oom", "memory.events/oom" },
	{ "events.oom_kill", "memory.events/oom_kill" },
	{ 0 },
};

/* The number at the end of a path, for which the messages on the way are made. */
static uint64_t *field_at(ProtobufCMessage *message, const char *path)
{
	bh_auto(bh_freep) char *copy = bh_strdup(path);

	for (char *rest = copy;;) {
		const ProtobufCFieldDescriptor *field =
			protobuf_c_message_descriptor_get_field_by_name(message->descriptor,
									strsep(&rest, "."));
		void *member = (char *)message + field->offset;
		ProtobufCMessage **inner = member;

		if (!rest)
			return member;
		if (!*inner)
			*inner = bh_message_new(field->descriptor);
		message = *inner;
	}
}

Task__Any *metrics_encode(const Agent__ContainerStats *stats, bool unified)
{
	bh_auto(bh_message_freep) ProtobufCMessage *metrics =
		bh_message_new(unified ? &metrics__v2__descriptor : &metrics__v1__descriptor);
	uint64_t *pids_limit = field_at(metrics, "pids.limit");

	for (const struct figure *f = unified ? v2_figures : v1_figures; f->field; f++)
		*field_at(metrics, f->field) = stats_counter(stats, f->counter) * (f->scale ?: 1);
	if (!unified && *pids_limit == UINT64_MAX)
		*pids_limit = 0;
	return protocol_any(unified ? "io.containerd.cgroups.v2.Metrics"
				    : "io.containerd.cgroups.v1.Metrics",
			    metrics);
}
