#include "resources/saved.h"

#include <inttypes.h>
#include <utlist.h>

#include "base/message.h"
#include "resources/internal.h"
#include "resources/quota.h"

void resources_describe(struct resources *r, struct resources_size *out)
{
	bh_guard(&r->lock);

	*out = (struct resources_size){ r->boot_vcpus, r->vcpus_max, r->online,
					memory_describe(r->memory), bh_message_copy(r->limits) };
}

/* A guest never shrinks, so a limit that is stricter than before must have room for all its RAM. */
static int check_memory(const struct resources *r, const struct resources_size *size,
			struct bh_err *err)
{
	int64_t limit = r->limits->memory->limit;
	int64_t earlier = size->limits->memory ? size->limits->memory->limit : 0;
	struct sizing_demand demand = { CPU_COUNT(&size->vcpus), size->vcpus_max };
	const struct memory_size *memory = &size->memory;

	if (memory->boot_bytes > memory->ram_bytes || memory->ram_bytes > memory->max_bytes)
		return bh_refuse(err, EBADMSG, "its size is damaged");
	if (limit <= 0 || (earlier > 0 && limit >= earlier))
		return 0;
	sizing_add(&demand, r->limits->memory);
	if (sizing_grown_bytes(memory_ram_bytes(r->memory), sizing_ram_bytes(&demand),
			       memory->max_bytes) >= memory->ram_bytes)
		return 0;
	return bh_refuse(err, ENOTSUP,
			 "it was saved with %" PRIu64 " MiB of RAM, which a limit of %" PRIu64
			 " MiB cannot hold",
			 memory->ram_bytes / BH_MIB, (uint64_t)limit / BH_MIB);
}

int resources_restore(struct resources *r, const struct resources_size *size, struct bh_err *err)
{
	unsigned count = CPU_COUNT(&size->vcpus);
	bh_guard(&r->lock);

	if (count > r->vcpus_max)
		return bh_refuse(err, ENOTSUP,
				 "it was saved with %u vCPUs, and a guest on this host may have %u",
				 count, r->vcpus_max);
	if (check_memory(r, size, err) < 0)
		return bh_err_result(err);
	r->boot_vcpus = size->boot_vcpus;
	r->vcpus_max = bh_min(size->vcpus_max, (unsigned)CPU_SETSIZE);
	r->plugged = r->online = size->vcpus;
	memory_restore(r->memory, &size->memory);
	return 0;
}

int resources_readmit(struct resources *r, uint32_t container, const Oci__Spec *spec,
		      struct bh_err *err)
{
	bh_auto(bh_message_freep) Agent__CreateRequest *unsent =
		bh_message_new(&agent__create_request__descriptor);

	unsent->container = container;
	unsent->spec = bh_message_new(&oci__spec__descriptor);
	unsent->spec->linux_ = bh_message_new(&oci__linux__descriptor);
	return resources_add(r, NULL, NULL, spec, unsent, err);
}

/* Returns the limits for the container that owns the cgroup, or NULL if it has them already. */
static Oci__Resources *changed_limits(struct resources *r, const Oci__Resources *saved,
				      uint32_t *container)
{
	bh_auto(bh_buf_free) struct bh_buf before = { 0 }, now = { 0 };
	const struct member *owner;
	bh_guard(&r->lock);

	LL_SEARCH_SCALAR(r->members, owner, owns_cgroup, true);
	bh_message_pack(saved, &before);
	bh_message_pack(r->limits, &now);
	if (!owner || (before.size == now.size && memcmp(before.data, now.data, now.size) == 0))
		return NULL;
	*container = owner->container;
	return quota_for_undo(r->limits);
}

int resources_enforce_restored(struct resources *r, struct vm *vm, struct agent_client *agent,
			       const Oci__Resources *saved_limits, struct bh_err *err)
{
	uint32_t container = 0;
	bh_auto(bh_message_freep) Oci__Resources *limits =
		changed_limits(r, saved_limits, &container);

	if (resources_enforce(r, vm, agent, err) < 0)
		return bh_err_result(err);
	return limits ? resources_update(r, vm, agent, container, limits, err) : 0;
}
