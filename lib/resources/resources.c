#include "resources/resources.h"

#include <inttypes.h>
#include <limits.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/log.h"
#include "guest/client.h"
#include "guest/stats.h"
#include "oci/names.h"
#include "resources/internal.h"
#include "resources/quota.h"
#include "resources/vcpus.h"

#define DEFAULT_PERIOD_US 100000

/* Says whether the spec is older than version 1.3, in which a pids limit of 0 became a limit. */
static bool zero_pids_is_unset(const Oci__Spec *spec)
{
	return strverscmp(spec->oci_version ?: "", "1.3") < 0;
}

static int merge(const Oci__Resources *quota, const Oci__Resources *changes, bool skip_zero_pids,
		 Oci__Resources **out, struct bh_err *err)
{
	Oci__Resources known = changes ? *changes : (Oci__Resources)OCI__RESOURCES__INIT;

	if (skip_zero_pids && known.pids && known.pids->limit == 0)
		known.pids = NULL;
	return quota_merge(quota, &known, out, err);
}

static void size_for_boot(struct resources *r, const struct resources_config *config)
{
	struct memory_config sizes = { r->cgroup, config->engine, r->claims_pod };
	Oci__Memory memory = *r->limits->memory;
	Oci__Cpu cpu = *r->limits->cpu;

	/* A tenant may write annotations, so they count only where there is no limit to loosen. */
	r->pod = r->claims_pod && memory.limit <= 0 && cpu.quota <= 0;
	if (r->pod)
		sizing_read_pod(config->spec, &memory, &cpu);
	r->boot_vcpus = vcpus_at_boot(&cpu, r->vcpus_max);
	for (unsigned i = 0; i < r->boot_vcpus; i++)
		CPU_SET(i, &r->plugged);
	r->online = r->plugged;
	sizes.demand = (struct sizing_demand){ r->boot_vcpus, r->vcpus_max, r->default_bytes,
					       r->lazy_bytes };
	sizing_add(&sizes.demand, &memory);
	r->memory = memory_new(&sizes);
}

int resources_new(const struct resources_config *config, struct resources **out, struct bh_err *err)
{
	bh_auto(resources_freep) struct resources *r = bh_new(struct resources);
	bh_auto(bh_message_freep) Oci__Resources *blank = quota_new();
	const Oci__Spec *spec = config->spec;
	struct cgroup_config cgroup = { spec->linux_->cgroups_path, config->id,
					config->systemd_cgroup };
	unsigned host_cpus = (unsigned)bh_min(sysconf(_SC_NPROCESSORS_ONLN), CPU_SETSIZE);

	pthread_mutex_init(&r->lock, NULL);
	r->attach_queue = ATTACH_QUEUE_OPEN;
	r->cgroups_path = bh_strdup(spec->linux_->cgroups_path ?: "");
	r->claims_pod = sizing_is_pod(spec);
	r->vcpus_max = bh_min(host_cpus, config->max_vcpus ?: host_cpus);
	r->default_bytes = config->default_memory_bytes;
	if (config->halves_memory && !r->default_bytes)
		r->lazy_bytes = sizing_host_ram_bytes() / 2 / BH_MIB * BH_MIB;
	if (cgroup_plan(&cgroup, &r->cgroup, err) < 0)
		return bh_err_result(err);
	if (merge(blank, spec->linux_->resources, zero_pids_is_unset(spec), &r->limits, err) < 0)
		return bh_wrap(err, "linux.resources");
	size_for_boot(r, config);
	*out = bh_take(&r);
	return 0;
}

/* Says whether a container only holds a pod's namespaces, and so needs no room of its own. */
static bool is_pause(const struct resources *r, const struct member *member)
{
	return r->pod && member->owns_cgroup;
}

static void drop_member(struct resources *r, struct member *member)
{
	LL_DELETE(r->members, member);
	bh_message_free(member->quota);
	free(member);
}

void resources_free(struct resources *r)
{
	struct bh_err ignored;

	if (!r)
		return;
	attach_queue_close(&r->attach_queue, &ignored);
	while (r->members)
		drop_member(r, r->members);
	memory_free(r->memory);
	bh_message_free(r->limits);
	free(r->cgroups_path);
	cgroup_free(r->cgroup);
	pthread_mutex_destroy(&r->lock);
	free(r);
}

const Cgroup__Record *resources_record(const struct resources *r)
{
	return cgroup_record(r->cgroup);
}

void resources_size_vm(const struct resources *r, struct vm_config *config)
{
	config->vcpus = r->boot_vcpus;
	config->vcpus_max = r->vcpus_max;
	memory_size_vm(r->memory, config);
}

uint64_t resources_guest_memory(struct resources *r)
{
	return memory_ram_bytes(r->memory);
}

int resources_lend_memory(struct resources *r, int64_t bytes, struct bh_err *err)
{
	bh_guard(&r->lock);

	return memory_lend(r->memory, bytes, r->limits->memory, err);
}

int resources_relieve(struct resources *r, struct vm *vm, struct agent_client *agent,
		      Agent__Event__Kind kind, struct bh_err *err)
{
	bool cache = kind == AGENT__EVENT__KIND__LOW_CACHE;

	if (!cache && kind != AGENT__EVENT__KIND__LOW_MEMORY)
		return 0;
	return memory_relieve(r->memory, vm, agent,
			      cache ? SIZING_SHORT_OF_CACHE : SIZING_SHORT_OF_MEMORY, err);
}

int resources_adopt(void *context, pid_t pid, struct bh_err *err)
{
	struct resources *r = context;

	return attach_queue_add(&r->attach_queue, r->cgroup, pid, err);
}

/* Returns the vCPUs that the guest has, with those that its containers have been placed on. */
static cpu_set_t wanted_vcpus(const struct resources *r)
{
	cpu_set_t wanted = r->online;

	for (const struct member *member = r->members; member; member = member->next)
		CPU_OR(&wanted, &wanted, &member->vcpus);
	return wanted;
}

static struct sizing_demand total_demand(const struct resources *r)
{
	cpu_set_t vcpus = wanted_vcpus(r);
	struct sizing_demand demand = { CPU_COUNT(&vcpus), r->vcpus_max, r->default_bytes,
					r->lazy_bytes };

	if (!r->members && !r->pod)
		sizing_add(&demand, r->limits->memory);
	for (const struct member *member = r->members; member; member = member->next)
		if (!is_pause(r, member))
			sizing_add(&demand, member->quota->memory);
	return demand;
}

static int add_vcpus(struct resources *r, struct vm *vm, struct agent_client *agent,
		     struct bh_err *err)
{
	cpu_set_t wanted = wanted_vcpus(r);
	uint32_t numbers[CPU_SETSIZE];
	size_t count = 0;

	for (unsigned i = 0; i < r->vcpus_max; i++) {
		if (!CPU_ISSET(i, &wanted) || CPU_ISSET(i, &r->online))
			continue;
		if (!CPU_ISSET(i, &r->plugged) && vm_add_vcpu(vm, i, err) < 0)
			return bh_wrap(err, "add vCPU %u to the guest", i);
		CPU_SET(i, &r->plugged);
		numbers[count++] = i;
	}
	if (count > 0 && agent_online_cpus(agent, numbers, count, err) < 0)
		return bh_err_result(err);
	r->online = wanted;
	return 0;
}

/* Gives the guest the RAM and the vCPUs that its containers now need, and waits for them. */
static int fit_guest(struct resources *r, struct vm *vm, struct agent_client *agent,
		     struct bh_err *err)
{
	struct sizing_demand demand = total_demand(r);

	if (memory_fit(r->memory, vm, &demand, r->limits->memory, err) < 0 ||
	    memory_await(r->memory, agent, err) < 0)
		return bh_err_result(err);
	return add_vcpus(r, vm, agent, err);
}

/* Multiplies a pod's own CPU quota, which only a policy gives, by its number of containers. */
static int64_t pod_quota(const struct resources *r, int64_t each)
{
	int64_t count = 0;

	for (const struct member *member = r->members; member; member = member->next)
		count += !is_pause(r, member);
	return each * bh_max(count, 1);
}

/* Sums the containers' CPU quotas for a period, or returns -1 if one of them has none. */
static int64_t shared_quota(const struct resources *r, uint64_t period)
{
	double sum = 0;

	for (const struct member *member = r->members; member; member = member->next) {
		const Oci__Cpu *cpu = member->quota->cpu;

		if (cpu->quota <= 0)
			return -1;
		sum += (double)cpu->quota * (double)(period ?: DEFAULT_PERIOD_US) /
		       (double)(cpu->period ?: DEFAULT_PERIOD_US);
	}
	return sum < (double)INT64_MAX ? (int64_t)sum : -1;
}

/* Writes a quota to the host's cgroup. Only the sandbox's own quota bounds CPU time there. */
static int set_host_limits(struct resources *r, const Oci__Resources *quota, const char *pod_cpus,
			   struct bh_err *err)
{
	bh_auto(bh_message_freep) Oci__Resources *limits = quota_for_host(quota);
	Oci__Cpu *cpu = limits->cpu;

	/* The guest still holds to these, and the kubelet's cgroup bounds a pod as a whole. */
	if (quota != r->limits || !cgroup_has(r->cgroup, "cpu"))
		*cpu = (Oci__Cpu){ cpu->base, .cpus = cpu->cpus, .mems = cpu->mems };
	if (r->pod && cpu->quota > 0)
		cpu->quota = pod_quota(r, cpu->quota);
	if (r->shared && cpu->quota > 0)
		cpu->quota = shared_quota(r, cpu->period);
	if (r->pod || r->shared) {
		free(cpu->cpus);
		cpu->cpus = bh_strdup(pod_cpus);
	}
	return cgroup_set(r->cgroup, limits, err);
}

/* Returns the host's CPUs that a pod's containers name, or NULL if one of them names none. */
static char *pod_cpuset(const struct resources *r)
{
	cpu_set_t all, own;
	struct bh_err err;

	CPU_ZERO(&all);
	for (const struct member *member = r->members; member; member = member->next) {
		const char *list = member->quota->cpu->cpus;

		if (list && oci_cpu_list_parse(list, &own, &err) == 0)
			CPU_OR(&all, &all, &own);
		else if (!is_pause(r, member))
			return NULL;
	}
	return vcpus_format(&all);
}

static int enforce(struct resources *r, struct bh_err *err)
{
	bh_auto(bh_freep) char *pod_cpus = r->pod || r->shared ? pod_cpuset(r) : NULL;

	if (pod_cpus && *pod_cpus) {
		r->pinned = true;
	} else if (r->pinned) {
		free(pod_cpus);
		pod_cpus = cgroup_available_cpus(r->cgroup);
	}
	if (set_host_limits(r, r->limits, pod_cpus, err) < 0)
		return bh_err_result(err);
	for (const struct member *member = r->members; member; member = member->next)
		if (!member->owns_cgroup && set_host_limits(r, member->quota, pod_cpus, err) < 0)
			return bh_err_result(err);
	return 0;
}

/* Gives the VM the OOM score of its most expendable container, instead of its parent's. */
static void rank_for_oom_killer(struct resources *r)
{
	int highest = INT_MIN;

	for (const struct member *member = r->members; member; member = member->next)
		highest = bh_max(highest, member->oom_score_adj);
	if (highest != INT_MIN)
		cgroup_set_oom_score(r->cgroup, highest);
}

int resources_enforce(struct resources *r, struct vm *vm, struct agent_client *agent,
		      struct bh_err *err)
{
	bh_guard(&r->lock);

	if (!r->enforcing &&
	    (attach_queue_close(&r->attach_queue, err) < 0 || fit_guest(r, vm, agent, err) < 0))
		return bh_err_result(err);
	r->enforcing = true;
	rank_for_oom_killer(r);
	return enforce(r, err);
}

static Oci__Resources *with_lazy_limit(const struct resources *r, Oci__Resources *limits)
{
	if (r->lazy_bytes && limits->memory->limit <= 0) {
		limits->memory->has_limit = true;
		limits->memory->limit = (int64_t)r->lazy_bytes;
	}
	return limits;
}

/* Places a container on vCPUs, and returns the limits for its cgroup in the guest. */
static Oci__Resources *place(const struct resources *r, struct member *member)
{
	bool was_narrowed = CPU_COUNT(&member->vcpus) % r->vcpus_max != 0;
	struct vcpu_pool pool = { r->vcpus_max, r->online };
	const Oci__Cpu *limits = member->quota->cpu;
	bh_auto(bh_freep) char *cpus = NULL;

	if (is_pause(r, member) && !was_narrowed && !limits->cpus && limits->quota <= 0)
		return quota_for_guest(member->quota, NULL);
	for (const struct member *other = r->members; other; other = other->next)
		if (other != member && !is_pause(r, other))
			vcpus_note_user(&pool, other->quota->cpu, &other->vcpus);
	vcpus_choose(&pool, limits, &member->vcpus);
	if (was_narrowed || (unsigned)CPU_COUNT(&member->vcpus) < r->vcpus_max)
		cpus = vcpus_format(&member->vcpus);
	return with_lazy_limit(r, quota_for_guest(member->quota, cpus));
}

/* Gives a container its quota, which it takes. The owner of the cgroup passes it to the sandbox. */
static void set_quota(struct resources *r, struct member *member, Oci__Resources *quota)
{
	bh_message_free(member->quota);
	member->quota = quota;
	if (member->owns_cgroup) {
		bh_message_free(r->limits);
		r->limits = bh_message_copy(quota);
	}
}

/* Says whether the sandbox's cgroup is the one that a new container asks for. */
static bool comes_to_own_cgroup(const struct resources *r, const Oci__Spec *spec)
{
	const struct member *owner;

	LL_SEARCH_SCALAR(r->members, owner, owns_cgroup, true);
	return !owner && sizing_is_pod(spec) == r->claims_pod &&
	       bh_streq(spec->linux_->cgroups_path ?: "", r->cgroups_path);
}

static void copy_device_rules(Oci__Resources *to, const Oci__Resources *from)
{
	to->n_devices = from ? from->n_devices : 0;
	to->devices = bh_alloc(to->n_devices + 1, sizeof(void *));
	for (size_t i = 0; i < to->n_devices; i++)
		to->devices[i] = bh_message_copy(from->devices[i]);
}

static void remove_member(struct resources *r, struct member *member)
{
	struct sizing_demand demand;

	drop_member(r, member);
	demand = total_demand(r);
	memory_lower_demand(r->memory, &demand);
}

static void fill_request(const struct resources *r, struct member *member, const Oci__Spec *spec,
			 Agent__CreateRequest *request)
{
	uint64_t host_bytes = sizing_host_ram_bytes();

	request->spec->linux_->resources = place(r, member);
	copy_device_rules(request->spec->linux_->resources, spec->linux_->resources);
	for (size_t i = 0; i < request->n_mounts; i++)
		sizing_fix_tmpfs(request->mounts[i]->spec, host_bytes);
}

int resources_add(struct resources *r, struct vm *vm, struct agent_client *agent,
		  const Oci__Spec *spec, Agent__CreateRequest *request, struct bh_err *err)
{
	bh_auto(bh_message_freep) Oci__Resources *blank = quota_new();
	Oci__Resources *quota = NULL;
	struct member *member;
	bh_guard(&r->lock);
	bool owns_cgroup = comes_to_own_cgroup(r, spec);

	if (r->members && attach_queue_close(&r->attach_queue, err) < 0)
		return bh_err_result(err);
	if (merge(owns_cgroup ? r->limits : blank, spec->linux_->resources,
		  zero_pids_is_unset(spec), &quota, err) < 0)
		return bh_wrap(err, "linux.resources");
	/* Only an engine can add another container, so the sandbox's annotations were true. */
	r->pod |= r->claims_pod && !owns_cgroup;
	if (!r->pod && r->members && !r->shared) {
		r->shared = true;
		r->pinned = r->limits->cpu->cpus != NULL;
	}
	member = bh_new(struct member);
	*member = (struct member){
		.container = request->container,
		.owns_cgroup = owns_cgroup,
		.zero_pids_is_unset = zero_pids_is_unset(spec),
		.oom_score_adj =
			spec->process->has_oom_score_adj ? spec->process->oom_score_adj : INT_MIN,
	};
	set_quota(r, member, quota);
	LL_APPEND(r->members, member);
	fill_request(r, member, spec, request);
	if (r->enforcing && fit_guest(r, vm, agent, err) < 0) {
		remove_member(r, member);
		return bh_err_result(err);
	}
	return 0;
}

static int check_usage(struct agent_client *agent, uint32_t container, const Oci__Memory *memory,
		       struct bh_err *err)
{
	bh_auto(bh_message_freep) Agent__ContainerStats *stats = NULL;
	uint64_t usage;

	if (!memory->check_before_update || memory->limit <= 0)
		return 0;
	if (agent_stats(agent, container, &stats, err) < 0)
		return bh_err_result(err);
	usage = stats_counter(stats, "memory.current");
	if ((uint64_t)memory->limit <= usage)
		return bh_refuse(err, EBUSY, "rejecting memory limit %" PRId64 " <= usage %" PRIu64,
				 memory->limit, usage);
	return 0;
}

/* Applies a container's quota. The guest's cgroup comes last, since a lower limit may kill. */
static int apply(struct resources *r, struct vm *vm, struct agent_client *agent,
		 struct member *member, struct bh_err *err)
{
	bh_auto(bh_message_freep) Oci__Resources *limits = place(r, member);

	if (enforce(r, err) < 0 || fit_guest(r, vm, agent, err) < 0)
		return bh_err_result(err);
	return agent_update(agent, member->container, limits, err);
}

int resources_update(struct resources *r, struct vm *vm, struct agent_client *agent,
		     uint32_t container, const Oci__Resources *changes, struct bh_err *err)
{
	bh_auto(bh_message_freep) Oci__Resources *merged = NULL;
	bh_auto(bh_message_freep) Oci__Resources *before = NULL;
	struct member *member;
	struct bh_err later;
	bh_guard(&r->lock);

	LL_SEARCH_SCALAR(r->members, member, container, container);
	if (!member)
		return bh_refuse_because(err, BH_REASON_STOPPED, ESRCH,
					 "the container has stopped");
	if (merge(member->quota, changes, member->zero_pids_is_unset, &merged, err) < 0 ||
	    check_usage(agent, container, merged->memory, err) < 0)
		return bh_err_result(err);
	before = quota_for_undo(member->quota);
	set_quota(r, member, bh_take(&merged));
	if (apply(r, vm, agent, member, err) == 0)
		return 0;
	set_quota(r, member, bh_take(&before));
	if (apply(r, vm, agent, member, &later) < 0)
		bh_warn("restore the limits after a failed update: %s", later.text);
	return bh_err_result(err);
}

int resources_finish_adopting(struct resources *r, struct bh_err *err)
{
	return attach_queue_close(&r->attach_queue, err);
}

int resources_pass_to(struct resources *r, struct vm *vm, uint32_t container, struct cgroup *cgroup,
		      struct bh_err *err)
{
	struct sizing_demand demand;
	bh_guard(&r->lock);

	if (cgroup_move(r->cgroup, cgroup, err) < 0)
		return bh_err_result(err);
	for (struct member *member = r->members; member; member = member->next) {
		member->owns_cgroup = member->container == container;
		set_quota(r, member, bh_message_copy(member->quota));
	}
	demand = total_demand(r);
	return memory_fit(r->memory, vm, &demand, r->limits->memory, err) ?: enforce(r, err);
}

void resources_remove(struct resources *r, uint32_t container)
{
	struct member *member;
	struct bh_err ignored;
	bh_guard(&r->lock);

	attach_queue_close(&r->attach_queue, &ignored);
	LL_SEARCH_SCALAR(r->members, member, container, container);
	if (member)
		remove_member(r, member);
}

/*
 * Reports only the first kill. The engines' flag stays set, so one report is enough, and a guest
 * cannot cause more.
 */
void resources_report_oom(struct resources *r)
{
	struct bh_err err;

	if (!atomic_flag_test_and_set(&r->oom_reported) && cgroup_stage_oom(r->cgroup, &err) < 0)
		bh_warn("show an OOM kill in the host's cgroup: %s", err.text);
}

bool resources_host_killed(struct resources *r)
{
	if (!cgroup_ran_out_of_memory(r->cgroup))
		return false;
	atomic_flag_test_and_set(&r->oom_reported); /* those who watch have seen the real one */
	return true;
}
