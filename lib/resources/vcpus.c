#include "resources/vcpus.h"

#include <limits.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "oci/names.h"

#define DEFAULT_PERIOD_US 100000
#define MILLICPUS_PER_CPU 1000

static unsigned whole_cpus(uint64_t millicpus)
{
	return (unsigned)((millicpus + MILLICPUS_PER_CPU - 1) / MILLICPUS_PER_CPU);
}

/*
 * Finds the vCPUs that a container may get, and returns how many of them its cpuset allows. A
 * cpuset keeps the host's numbers if the guest can have them all, so disjoint cpusets stay so.
 */
static unsigned find_candidates(const char *list, unsigned max, cpu_set_t *out)
{
	struct bh_err err;
	cpu_set_t wanted, common;

	CPU_ZERO(out);
	for (unsigned i = 0; i < max; i++)
		CPU_SET(i, out);
	if (!list || oci_cpu_list_parse(list, &wanted, &err) < 0 || CPU_COUNT(&wanted) == 0)
		return max;
	CPU_AND(&common, &wanted, out);
	if (CPU_EQUAL(&common, &wanted))
		*out = wanted;
	return bh_min((unsigned)CPU_COUNT(&wanted), max);
}

/* Returns what a container can use of so many CPUs under its quota, rounded up. */
static uint64_t usable_millicpus(const Oci__Cpu *limits, unsigned cpus)
{
	uint64_t period_us = limits->period ?: DEFAULT_PERIOD_US;
	unsigned __int128 scaled = (unsigned __int128)limits->quota * MILLICPUS_PER_CPU;

	if (limits->quota <= 0 || (uint64_t)limits->quota / period_us >= cpus)
		return (uint64_t)cpus * MILLICPUS_PER_CPU;
	return (uint64_t)((scaled + period_us - 1) / period_us);
}

void vcpus_note_user(struct vcpu_pool *pool, const Oci__Cpu *limits, const cpu_set_t *vcpus)
{
	pool->used_millicpus += usable_millicpus(limits, CPU_COUNT(vcpus));
	CPU_OR(&pool->present, &pool->present, vcpus);
	for (unsigned i = 0; i < pool->max; i++)
		pool->users[i] += CPU_ISSET(i, vcpus) != 0;
}

/* Ranks a vCPU, lowest first. One that the guest lacks comes next after those that are unused. */
static unsigned rank(const struct vcpu_pool *pool, unsigned vcpu, bool guest_is_short)
{
	if (CPU_ISSET(vcpu, &pool->present))
		return 2 * pool->users[vcpu];
	return guest_is_short ? 1 : UINT_MAX;
}

void vcpus_choose(const struct vcpu_pool *pool, const Oci__Cpu *limits, cpu_set_t *out)
{
	cpu_set_t candidates;
	unsigned allowed = find_candidates(limits->cpus, pool->max, &candidates);
	uint64_t millicpus = usable_millicpus(limits, allowed);
	unsigned needed = whole_cpus(pool->used_millicpus + millicpus);
	unsigned present = CPU_COUNT(&pool->present);

	CPU_ZERO(out);
	for (unsigned left = whole_cpus(millicpus); left > 0; left--) {
		bool is_short = present < needed;
		unsigned best = pool->max;

		for (unsigned i = 0; i < pool->max; i++)
			if (CPU_ISSET(i, &candidates) &&
			    (best == pool->max ||
			     rank(pool, i, is_short) < rank(pool, best, is_short)))
				best = i;
		present += !CPU_ISSET(best, &pool->present);
		CPU_CLR(best, &candidates);
		CPU_SET(best, out);
	}
}

/* Counts up to the first gap. Linux boots on vCPU 0, and what lies past a gap is added later. */
unsigned vcpus_at_boot(const Oci__Cpu *limits, unsigned max)
{
	struct vcpu_pool pool = { .max = max };
	unsigned count = 1;
	cpu_set_t chosen;

	vcpus_choose(&pool, limits, &chosen);
	while (count < max && CPU_ISSET(count, &chosen))
		count++;
	return count;
}

char *vcpus_format(const cpu_set_t *set)
{
	struct bh_buf text = { 0 };

	for (int last = 0; last < CPU_SETSIZE; last++) {
		int first = last;

		if (!CPU_ISSET(first, set))
			continue;
		while (last + 1 < CPU_SETSIZE && CPU_ISSET(last + 1, set))
			last++;
		bh_buf_printf(&text, "%s%d", text.size ? "," : "", first);
		if (last > first)
			bh_buf_printf(&text, "-%d", last);
	}
	return (char *)text.data ?: bh_strdup("");
}
