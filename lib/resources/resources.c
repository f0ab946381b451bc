#include "resources/resources.h"

#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/thread.h"
#include "cgroup/attach_queue.h"
#include "guest/client.h"
#include "guest/stats.h"
#include "oci/names.h"
#include "resources/quota.h"

struct member {
	uint32_t container;
	bool pause;		 /* a pod's first container, which only holds its namespaces */
	bool zero_pids_is_unset; /* before spec 1.3 */
	int oom_score_adj;	 /* INT_MIN if the spec has none */
	Oci__Resources *quota;
	cpu_set_t vcpus;
	struct member *next;
};

struct resources {
	struct cgroup *cgroup;
	struct attach_queue attach_queue;
	struct memory *memory;
	bool pod;
	bool fitted; /* to the cgroup above ours */
	unsigned vcpus;
	uint64_t default_bytes;
	atomic_flag oom_reported;

	pthread_mutex_t lock; /* for the rest */
	struct member *members;
	bool enforcing; /* the first container has been created */
	bool pinned;	/* the host's cgroup has a cpuset, from a pod's containers */
};

static int size_for_boot(struct resources *r, const struct resources_config *config,
			 struct bh_err *err)
{
	bh_auto(bh_message_freep) Oci__Resources *blank = quota_new();
	bh_auto(bh_message_freep) Oci__Resources *quota = NULL;
	const Oci__Spec *spec = config->spec;
	struct memory_config memory = { r->cgroup, config->engine, sizing_is_pod(spec),
					.first = { r->vcpus, r->default_bytes } };

	if (quota_merge(blank, spec->linux_->resources, &quota, err) < 0)
		return bh_wrap(err, "linux.resources");
	r->fitted = memory.in_pod_cgroup;
	/* A tenant may write annotations, so they count only where there is no limit to loosen. */
	r->pod = r->fitted && quota->memory->limit <= 0 && quota->cpu->quota <= 0;
	if (r->pod)
		quota->memory->limit = (int64_t)bh_min(sizing_pod_bytes(spec), (uint64_t)INT64_MAX);
	sizing_add(&memory.first, quota->memory);
	r->memory = memory_new(&memory);
	return 0;
}

int resources_new(const struct resources_config *config, struct resources **out, struct bh_err *err)
{
	bh_auto(resources_freep) struct resources *r = bh_new(struct resources);
	struct cgroup_config cgroup = { config->spec->linux_->cgroups_path, config->id,
					config->systemd_cgroup };
	unsigned host_cpus = (unsigned)bh_min(sysconf(_SC_NPROCESSORS_ONLN), CPU_SETSIZE);

	pthread_mutex_init(&r->lock, NULL);
	r->attach_queue = ATTACH_QUEUE_OPEN;
	r->vcpus = bh_min(host_cpus, config->max_vcpus ?: host_cpus);
	r->default_bytes = config->default_memory_bytes;
	if (cgroup_plan(&cgroup, &r->cgroup, err) < 0 || size_for_boot(r, config, err) < 0)
		return bh_err_result(err);
	*out = bh_take(&r);
	return 0;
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
	config->vcpus = r->vcpus;
	memory_size_vm(r->memory, config);
}

uint64_t resources_guest_memory(struct resources *r)
{
	return memory_ram_bytes(r->memory);
}

int resources_lend_memory(struct resources *r, int64_t bytes, struct bh_err *err)
{
	bh_guard(&r->lock);

	return r->members ? memory_lend(r->memory, bytes, r->members->quota->memory, err) : 0;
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

static struct sizing_demand total_demand(const struct resources *r)
{
	struct sizing_demand demand = { r->vcpus, r->default_bytes };

	for (const struct member *member = r->members; member; member = member->next)
		if (!member->pause)
			sizing_add(&demand, member->quota->memory);
	return demand;
}

/* Gives the guest the RAM that its containers now need. With vm NULL, it keeps what it has. */
static int fit_memory(struct resources *r, struct vm *vm, struct agent_client *agent,
		      struct bh_err *err)
{
	struct sizing_demand demand = total_demand(r);

	if (memory_fit(r->memory, vm, &demand, r->members->quota->memory, err) < 0)
		return bh_err_result(err);
	return memory_await(r->memory, agent, err);
}

/* A pod's first container has a quota only from a policy, which gives each of the others as much.
 */
static int64_t pod_quota(const struct resources *r, int64_t each)
{
	const struct member *member;
	int64_t count;

	LL_COUNT(r->members->next, member, count);
	return each * bh_max(count, 1);
}

static int set_host_limits(struct resources *r, const struct member *member, const char *pod_cpus,
			   struct bh_err *err)
{
	bh_auto(bh_message_freep) Oci__Resources *limits = quota_for_host(member->quota);
	Oci__Cpu *cpu = limits->cpu;

	/* The guest still holds to these, and the kubelet's cgroup bounds a pod as a whole. */
	if (member != r->members || !cgroup_has(r->cgroup, "cpu"))
		*cpu = (Oci__Cpu){ cpu->base, .cpus = cpu->cpus, .mems = cpu->mems };
	if (member->pause && cpu->quota > 0)
		cpu->quota = pod_quota(r, cpu->quota);
	if (r->pod) {
		free(cpu->cpus);
		cpu->cpus = bh_strdup(pod_cpus);
	}
	return cgroup_set(r->cgroup, limits, err);
}

/* The host's CPUs that a pod's containers name between them; NULL if one of them names none. */
static char *pod_cpuset(const struct resources *r)
{
	cpu_set_t all, own;
	struct bh_err err;

	CPU_ZERO(&all);
	for (const struct member *member = r->members; member; member = member->next) {
		const char *list = member->quota->cpu->cpus;

		if (list && oci_cpu_list_parse(list, &own, &err) == 0)
			CPU_OR(&all, &all, &own);
		else if (!member->pause)
			return NULL;
	}
	return sizing_format_cpus(&all);
}

static int enforce(struct resources *r, struct bh_err *err)
{
	bh_auto(bh_freep) char *pod_cpus = r->pod ? pod_cpuset(r) : NULL;

	if (pod_cpus && *pod_cpus) {
		r->pinned = true;
	} else if (r->pinned) {
		free(pod_cpus);
		pod_cpus = cgroup_available_cpus(r->cgroup);
	}
	for (const struct member *member = r->members; member; member = member->next)
		if (set_host_limits(r, member, pod_cpus, err) < 0)
			return bh_err_result(err);
	return 0;
}

/* To the host's OOM killer the VM is its most expendable container, not a child of the engine. */
static void rank_for_oom_killer(struct resources *r)
{
	int highest = INT_MIN;

	for (const struct member *member = r->members; member; member = member->next)
		highest = bh_max(highest, member->oom_score_adj);
	if (highest != INT_MIN)
		cgroup_set_oom_score(r->cgroup, highest);
}

int resources_enforce(struct resources *r, struct agent_client *agent, struct bh_err *err)
{
	bh_guard(&r->lock);

	/* The guest booted with room for its first container, so there is no VM to grow. */
	if (!r->enforcing &&
	    (attach_queue_close(&r->attach_queue, err) < 0 || fit_memory(r, NULL, agent, err) < 0))
		return bh_err_result(err);
	r->enforcing = true;
	rank_for_oom_killer(r);
	return enforce(r, err);
}

/* Places the container on the least used vCPUs, and says what its cgroup in the guest needs. */
static Oci__Resources *guest_limits(const struct resources *r, struct member *member)
{
	bool was_narrowed = CPU_COUNT(&member->vcpus) % r->vcpus != 0;
	bh_auto(bh_freep) char *cpus = NULL;
	unsigned users[CPU_SETSIZE] = { 0 };

	for (const struct member *other = r->members; other; other = other->next)
		for (unsigned i = 0; i < r->vcpus; i++)
			users[i] += other != member && CPU_ISSET(i, &other->vcpus);
	sizing_choose_vcpus(member->quota->cpu, r->vcpus, users, &member->vcpus);
	if (was_narrowed || (unsigned)CPU_COUNT(&member->vcpus) < r->vcpus)
		cpus = sizing_format_cpus(&member->vcpus);
	return quota_for_guest(member->quota, cpus);
}

static int merge(const struct member *member, const Oci__Resources *changes, Oci__Resources **out,
		 struct bh_err *err)
{
	Oci__Resources known = changes ? *changes : (Oci__Resources)OCI__RESOURCES__INIT;

	if (member->zero_pids_is_unset && known.pids && known.pids->limit == 0)
		known.pids = NULL;
	return quota_merge(member->quota, &known, out, err);
}

static void copy_device_rules(Oci__Resources *to, const Oci__Resources *from)
{
	to->n_devices = from ? from->n_devices : 0;
	to->devices = bh_alloc(to->n_devices + 1, sizeof(void *));
	for (size_t i = 0; i < to->n_devices; i++)
		to->devices[i] = bh_message_copy(from->devices[i]);
}

/* Such a hook may look for the stand-in's cgroup. */
static bool has_early_hooks(const Oci__Hooks *hooks)
{
	return hooks->n_prestart || hooks->n_create_runtime || hooks->n_create_container;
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

	request->spec->linux_->resources = guest_limits(r, member);
	copy_device_rules(request->spec->linux_->resources, spec->linux_->resources);
	for (size_t i = 0; i < request->n_mounts; i++)
		sizing_fix_tmpfs(request->mounts[i]->spec, host_bytes);
}

int resources_add(struct resources *r, struct vm *vm, struct agent_client *agent,
		  const Oci__Spec *spec, Agent__CreateRequest *request, struct bh_err *err)
{
	bh_auto(bh_message_freep) Oci__Resources *blank = quota_new();
	struct member first = {
		.container = request->container,
		.zero_pids_is_unset = strverscmp(spec->oci_version ?: "", "1.3") < 0,
		.oom_score_adj =
			spec->process->has_oom_score_adj ? spec->process->oom_score_adj : INT_MIN,
		.quota = blank,
	};
	struct member *member;
	bh_guard(&r->lock);

	if ((r->members || has_early_hooks(spec->hooks)) &&
	    attach_queue_close(&r->attach_queue, err) < 0)
		return bh_err_result(err);
	if (merge(&first, spec->linux_->resources, &first.quota, err) < 0)
		return bh_wrap(err, "linux.resources");
	/* Only an engine can add a container, so the first one's annotations were true. */
	if (r->members && r->fitted && !r->pod)
		r->pod = r->members->pause = true;
	member = bh_new(struct member);
	*member = first;
	member->pause = r->pod && sizing_is_pod(spec) && !r->members;
	LL_APPEND(r->members, member);
	if ((r->enforcing || member != r->members) && fit_memory(r, vm, agent, err) < 0) {
		remove_member(r, member);
		return bh_err_result(err);
	}
	fill_request(r, member, spec, request);
	return 0;
}

static int update_guest(const struct resources *r, struct agent_client *agent,
			struct member *member, struct bh_err *err)
{
	bh_auto(bh_message_freep) Oci__Resources *limits = guest_limits(r, member);

	return agent_update(agent, member->container, limits, err);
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

/* The guest comes last: a lower memory limit there may kill, and that cannot be undone. */
static int apply(struct resources *r, struct vm *vm, struct agent_client *agent,
		 struct member *member, struct bh_err *err)
{
	if (enforce(r, err) < 0 || fit_memory(r, vm, agent, err) < 0)
		return bh_err_result(err);
	return update_guest(r, agent, member, err);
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
	if (merge(member, changes, &merged, err) < 0 ||
	    check_usage(agent, container, merged->memory, err) < 0)
		return bh_err_result(err);
	before = member->quota;
	member->quota = bh_take(&merged);
	if (apply(r, vm, agent, member, err) == 0)
		return 0;
	bh_message_free(member->quota);
	member->quota = quota_for_undo(before);
	if (apply(r, vm, agent, member, &later) < 0)
		bh_warn("restore the limits after a failed update: %s", later.text);
	return bh_err_result(err);
}

void resources_stop_adopting(struct resources *r)
{
	struct bh_err ignored;

	attach_queue_close(&r->attach_queue, &ignored);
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

/* Once is enough for the engines' sticky flag, and a guest cannot make us do it over and over. */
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
