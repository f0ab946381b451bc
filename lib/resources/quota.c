#include "resources/quota.h"

#include "base/alloc.h"
#include "base/message.h"
#include "oci/spec.h"

#define SET(message, field, value) ((message)->has_##field = true, (message)->field = (value))
#define MERGE(to, from, field) ((from)->field ? SET(to, field, (from)->field) : 0)
#define MERGE_EVEN_ZERO(to, from, field) ((from)->has_##field ? SET(to, field, (from)->field) : 0)

Oci__Resources *quota_new(void)
{
	Oci__Resources *quota = bh_message_new(&oci__resources__descriptor);

	quota->memory = bh_message_new(&oci__memory__descriptor);
	quota->cpu = bh_message_new(&oci__cpu__descriptor);
	return quota;
}

static void merge_text(char **to, const char *from)
{
	if (from && *from) {
		free(*to);
		*to = bh_strdup(from);
	}
}

static void merge_memory(Oci__Memory *to, const Oci__Memory *from)
{
	if (from->limit < 0)
		SET(to, swap, -1);
	MERGE(to, from, limit);
	MERGE(to, from, swap);
	MERGE(to, from, reservation);
	MERGE_EVEN_ZERO(to, from, swappiness);
	MERGE_EVEN_ZERO(to, from, check_before_update);
}

static void merge_cpu(Oci__Cpu *to, const Oci__Cpu *from)
{
	MERGE(to, from, shares);
	MERGE(to, from, quota);
	MERGE(to, from, period);
	MERGE_EVEN_ZERO(to, from, burst);
	MERGE_EVEN_ZERO(to, from, idle);
	merge_text(&to->cpus, from->cpus);
	merge_text(&to->mems, from->mems);
}

static bool limits_io(const Oci__BlockIo *io)
{
	return io && (io->weight || io->n_weight_device || io->n_throttle_read_bps_device ||
		      io->n_throttle_write_bps_device || io->n_throttle_read_iops_device ||
		      io->n_throttle_write_iops_device);
}

static void put_unified(Oci__Resources *to, const Oci__StringEntry *entry)
{
	size_t i = 0;

	while (i < to->n_unified && !bh_streq(to->unified[i]->key, entry->key))
		i++;
	if (i < to->n_unified)
		bh_message_free(to->unified[i]);
	else
		to->unified = bh_realloc(to->unified, ++to->n_unified, sizeof(void *));
	to->unified[i] = bh_message_copy(entry);
}

/* Reads a number, perhaps with the kernel's K, M, G or T, or "max" as -1. 0 if there is none. */
static int64_t read_amount(const char **text)
{
	static const char units[] = "KkMmGgTt";
	const char *start = *text + strspn(*text, " "), *unit;
	int64_t amount;
	char *end;

	if ((*text = bh_skip_prefix(start, "max")))
		return -1;
	amount = strtoll(start, &end, 10);
	unit = *end ? strchr(units, *end) : NULL;
	*text = end + (unit != NULL);
	if (amount < 0 ||
	    (unit &&
	     __builtin_mul_overflow(amount, INT64_C(1) << (10 + (unit - units) / 2 * 10), &amount)))
		return 0;
	return amount;
}

static int merge_unified(Oci__Resources *to, const Oci__StringEntry *entry, struct bh_err *err)
{
	const char *rest = entry->value;
	int64_t amount;

	if (bh_streq(entry->key, "cpuset.cpus") || bh_streq(entry->key, "cpuset.mems")) {
		merge_text(bh_streq(entry->key, "cpuset.cpus") ? &to->cpu->cpus : &to->cpu->mems,
			   rest);
		return 0;
	}
	if (bh_streq(entry->key, "memory.max")) {
		amount = read_amount(&rest);
		merge_memory(to->memory, &(Oci__Memory){ .limit = amount });
	} else if (bh_streq(entry->key, "cpu.max")) {
		amount = read_amount(&rest);
		merge_cpu(to->cpu, &(Oci__Cpu){ .quota = amount, .period = read_amount(&rest) });
	} else {
		put_unified(to, entry);
		return 0;
	}
	if (amount == 0 || rest[strspn(rest, " \n")])
		return bh_refuse(err, EINVAL, "unified resource %s: invalid value \"%.64s\"",
				 entry->key, entry->value);
	return 0;
}

/*
 * Replaces a part of a quota as a whole. The kernel keeps a device's limits until they are changed.
 */
static void replace(void *member, const void *message)
{
	bh_message_free(*(void **)member);
	*(void **)member = bh_message_copy(message);
}

static int merge(Oci__Resources *to, const Oci__Resources *from, struct bh_err *err)
{
	const size_t max_keys = 256;

	if (from->memory)
		merge_memory(to->memory, from->memory);
	if (from->cpu)
		merge_cpu(to->cpu, from->cpu);
	if (from->pids && from->pids->has_limit)
		replace(&to->pids, from->pids);
	if (limits_io(from->block_io))
		replace(&to->block_io, from->block_io);
	for (size_t i = 0; i < from->n_unified; i++) {
		if (merge_unified(to, from->unified[i], err) < 0)
			return bh_err_result(err);
		if (to->n_unified > max_keys)
			return bh_refuse(err, E2BIG, "unified: more than %zu keys", max_keys);
	}
	return 0;
}

int quota_merge(const Oci__Resources *quota, const Oci__Resources *changes, Oci__Resources **out,
		struct bh_err *err)
{
	bh_auto(bh_message_freep) Oci__Resources *merged = bh_message_copy(quota);

	if (changes && (oci_resources_check(changes, err) < 0 || merge(merged, changes, err) < 0))
		return bh_err_result(err);
	if (oci_resources_check(merged, err) < 0)
		return bh_err_result(err);
	if (merged->memory->swap > 0 && merged->memory->limit <= 0)
		return bh_refuse(err, EINVAL, "unable to set swap limit without memory limit");
	*out = bh_take(&merged);
	return 0;
}

Oci__Resources *quota_for_undo(const Oci__Resources *quota)
{
	Oci__Resources *undo = bh_message_copy(quota);

	SET(undo->memory, limit, undo->memory->limit ?: -1);
	SET(undo->memory, swap, undo->memory->swap ?: -1);
	SET(undo->cpu, quota, undo->cpu->quota ?: -1);
	if (!undo->pids) {
		undo->pids = bh_message_new(&oci__pids__descriptor);
		SET(undo->pids, limit, -1);
	}
	return undo;
}

/* Copies the host's keys or the guest's. The io keys are the host's, which does all file I/O. */
static void copy_unified(Oci__Resources *to, const Oci__Resources *from, bool for_host)
{
	for (size_t i = 0; i < from->n_unified; i++)
		if ((bh_skip_prefix(from->unified[i]->key, "io.") != NULL) == for_host)
			put_unified(to, from->unified[i]);
}

Oci__Resources *quota_for_guest(const Oci__Resources *quota, const char *cpus)
{
	Oci__Resources *guest = quota_new();

	merge_memory(guest->memory, quota->memory);
	merge_cpu(guest->cpu, quota->cpu);
	free(bh_take(&guest->cpu->mems));
	free(guest->cpu->cpus);
	guest->cpu->cpus = bh_strdup(cpus);
	guest->pids = bh_message_copy(quota->pids);
	copy_unified(guest, quota, false);
	return guest;
}

Oci__Resources *quota_for_host(const Oci__Resources *quota)
{
	Oci__Resources *host = quota_new();

	merge_cpu(host->cpu, quota->cpu);
	host->block_io = bh_message_copy(quota->block_io);
	copy_unified(host, quota, true);
	return host;
}
