#include "resources/memory.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/thread.h"
#include "guest/client.h"
#include "protocol/memory.pb-c.h"

struct memory {
	struct memory_config config;
	struct sizing_vm vm;
	uint64_t boot_bytes;

	pthread_mutex_t lock; /* for the rest; never held during a call to the agent */
	struct sizing_demand demand;
	uint64_t ram_bytes;    /* offered to the guest */
	uint64_t owed_bytes;   /* the part of that which containers count on */
	uint64_t usable_bytes; /* the part that the agent has confirmed */
	int64_t lent_bytes;    /* added to the host's cap by memory_lend */
	bool failed;	       /* the VM could not grow when the guest asked */
	bool capped;	       /* the host's cgroup has a memory limit */
	uint64_t serial;       /* of the last grant */
	bool may_ask;	       /* as that grant said */
};

/*
 * Returns the most RAM that the guest may have. A guest that outgrew a cgroup above ours would be
 * killed whole, whereas one that runs short kills one process. A lone container that has a limit is
 * still given the RAM for it.
 */
static uint64_t most_ram_bytes(const struct memory *m)
{
	bool fitted = m->config.in_pod_cgroup || m->demand.unlimited;
	uint64_t ceiling = fitted ? cgroup_memory_ceiling(m->config.cgroup) : UINT64_MAX;

	return bh_min(sizing_ram_within(ceiling, &m->vm), m->vm.max_bytes);
}

/* Returns the RAM that the guest gets by saying that it is short, which may be no more. */
static uint64_t relief_bytes(const struct memory *m, enum sizing_shortage shortage)
{
	uint64_t most_bytes =
		sizing_relief_limit(&m->demand, shortage, sizing_host_ram_bytes(), &m->vm);

	if (m->failed || most_bytes <= m->ram_bytes)
		return m->ram_bytes;
	return bh_max(m->ram_bytes,
		      sizing_grown_bytes(m->boot_bytes, m->ram_bytes + m->ram_bytes / 2,
					 bh_min(most_bytes, most_ram_bytes(m))));
}

struct memory *memory_new(const struct memory_config *config)
{
	struct memory *m = bh_new(struct memory);
	uint64_t most_bytes;

	pthread_mutex_init(&m->lock, NULL);
	m->config = *config;
	m->demand = config->demand;
	m->may_ask = true;
	m->vm = (struct sizing_vm){ config->engine, sizing_class_bytes(sizing_host_ram_bytes()) };
	most_bytes = most_ram_bytes(m);
	m->boot_bytes = sizing_boot_bytes(&m->demand, most_bytes);
	m->ram_bytes = m->owed_bytes = m->usable_bytes = m->boot_bytes;
	if (config->in_pod_cgroup && m->boot_bytes > most_bytes)
		bh_warn("the pod's memory limit leaves no room for a guest of %" PRIu64
			" MiB: raise the RuntimeClass's overhead",
			m->boot_bytes / BH_MIB);
	return m;
}

void memory_free(struct memory *m)
{
	if (m)
		pthread_mutex_destroy(&m->lock);
	free(m);
}

void memory_size_vm(const struct memory *m, struct vm_config *config)
{
	config->memory_bytes = m->boot_bytes;
	config->memory_max_bytes = m->vm.max_bytes;
}

struct memory_size memory_describe(struct memory *m)
{
	bh_guard(&m->lock);

	return (struct memory_size){ m->boot_bytes, m->vm.max_bytes, m->ram_bytes, m->serial,
				     m->may_ask };
}

void memory_restore(struct memory *m, const struct memory_size *size)
{
	bh_guard(&m->lock);

	m->boot_bytes = m->owed_bytes = m->usable_bytes = size->boot_bytes;
	m->vm.max_bytes = size->max_bytes;
	m->ram_bytes = size->ram_bytes;
	m->serial = size->grant_serial;
	m->may_ask = size->may_ask;
}

uint64_t memory_ram_bytes(struct memory *m)
{
	bh_guard(&m->lock);

	return m->ram_bytes;
}

/*
 * Caps the host's cgroup at the guest's RAM and what runs it. To the host, the guest's page cache
 * is anonymous memory, so the container's own limit here would kill the VM. Without a limit there
 * is no cap: files on a tmpfs volume are charged here too.
 */
static int cap_host(struct memory *m, uint64_t ram_bytes, Oci__Memory memory, struct bh_err *err)
{
	Oci__Resources limits = { .memory = &memory };
	bool limited = m->demand.limited_bytes && !m->demand.unlimited;
	int64_t cap = limited	  ? (int64_t)sizing_host_bytes(ram_bytes, &m->vm) + m->lent_bytes
		      : m->capped ? -1
				  : 0;

	if (memory.swap > 0 &&
	    (!limited || __builtin_add_overflow(memory.swap - memory.limit, cap, &memory.swap)))
		memory.swap = -1;
	memory.limit = cap;
	if (!cgroup_has(m->config.cgroup, "memory"))
		return 0;
	m->capped |= limited;
	return cgroup_set(m->config.cgroup, &limits, err);
}

static int grow(struct memory *m, struct vm *vm, uint64_t ram_bytes, struct bh_err *err)
{
	if (ram_bytes <= m->ram_bytes)
		return 0;
	if (vm_grow_memory(vm, ram_bytes, err) < 0)
		return bh_wrap(err, "grow the guest to %" PRIu64 " MiB", ram_bytes / BH_MIB);
	m->ram_bytes = ram_bytes;
	return 0;
}

int memory_fit(struct memory *m, struct vm *vm, const struct sizing_demand *demand,
	       const Oci__Memory *limits, struct bh_err *err)
{
	uint64_t owed_bytes;
	bh_guard(&m->lock);

	m->demand = *demand;
	owed_bytes = sizing_grown_bytes(m->boot_bytes, sizing_ram_bytes(demand), most_ram_bytes(m));
	if (cap_host(m, bh_max(owed_bytes, m->ram_bytes), *limits, err) < 0 ||
	    grow(m, vm, owed_bytes, err) < 0)
		return bh_err_result(err);
	m->owed_bytes = owed_bytes;
	return 0;
}

int memory_lend(struct memory *m, int64_t bytes, const Oci__Memory *limits, struct bh_err *err)
{
	uint64_t ceiling = cgroup_memory_ceiling(m->config.cgroup);
	bh_guard(&m->lock);

	if (bytes > 0 && ceiling < sizing_host_bytes(m->ram_bytes, &m->vm) + m->ram_bytes)
		return bh_refuse(err, ENOMEM,
				 "the memory limit of the parent cgroup leaves no room");
	m->lent_bytes += bytes;
	if (cap_host(m, m->ram_bytes, *limits, err) == 0)
		return 0;
	m->lent_bytes -= bh_max(bytes, 0);
	return bh_err_result(err);
}

void memory_lower_demand(struct memory *m, const struct sizing_demand *demand)
{
	bh_guard(&m->lock);

	m->demand = *demand;
}

static bool can_relieve(const struct memory *m)
{
	return relief_bytes(m, SIZING_SHORT_OF_MEMORY) > m->ram_bytes;
}

static void prepare_grant(struct memory *m, Memory__GrantRequest *grant)
{
	grant->serial = ++m->serial;
	grant->added_bytes = m->ram_bytes - m->boot_bytes;
	grant->may_ask = m->may_ask = can_relieve(m);
}

/*
 * Fills in a grant to wait for. Returns false if the agent has nothing to learn, as at the start of
 * a container with no limit.
 */
static bool prepare_wait(struct memory *m, Memory__GrantRequest *grant)
{
	bh_guard(&m->lock);

	if (m->owed_bytes > m->usable_bytes)
		grant->awaited_bytes = m->owed_bytes - m->boot_bytes;
	else if (m->may_ask == can_relieve(m))
		return false;
	prepare_grant(m, grant);
	return true;
}

int memory_await(struct memory *m, struct agent_client *agent, struct bh_err *err)
{
	Memory__GrantRequest grant = MEMORY__GRANT_REQUEST__INIT;

	if (!prepare_wait(m, &grant))
		return 0;
	if (agent_grant_memory(agent, &grant, err) < 0)
		return bh_wrap(err, "resize the guest's memory");
	bh_guard(&m->lock);
	m->usable_bytes = bh_max(m->usable_bytes, m->boot_bytes + grant.awaited_bytes);
	return 0;
}

int memory_relieve(struct memory *m, struct vm *vm, struct agent_client *agent,
		   enum sizing_shortage shortage, struct bh_err *err)
{
	Memory__GrantRequest grant = MEMORY__GRANT_REQUEST__INIT;

	pthread_mutex_lock(&m->lock);
	if (grow(m, vm, relief_bytes(m, shortage), err) < 0) {
		bh_warn("%s", err->text);
		m->failed = true;
	}
	prepare_grant(m, &grant);
	pthread_mutex_unlock(&m->lock);
	if (agent_answer_shortage(agent, &grant, err) < 0)
		return bh_wrap(err, "answer the guest's request for memory");
	return 0;
}
