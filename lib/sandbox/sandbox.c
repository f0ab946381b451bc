/* A sandbox's own life, from its plan to its stop. */
#include <fcntl.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/message.h"
#include "base/namespace.h"
#include "oci/spec.h"
#include "policy/file.h"
#include "sandbox/internal.h"
#include "sandbox/record.h"
#include "sandbox/steps.h"
#include "sandbox/writeback.h"

struct sandbox *sandbox_new(const struct sandbox_listener *listener, void *context)
{
	struct sandbox *sandbox = bh_new(struct sandbox);

	sandbox->references = 1;
	if (listener)
		sandbox->listener = *listener;
	sandbox->context = context;
	sandbox->dir_fd = sandbox->notice_fd = sandbox->network_fd = -1;
	pthread_mutex_init(&sandbox->parts, NULL);
	pthread_mutex_init(&sandbox->lock, NULL);
	pthread_mutex_init(&sandbox->hubs_lock, NULL);
	pthread_mutex_init(&sandbox->disk.lock, NULL);
	pthread_mutex_init(&sandbox->saving.events, NULL);
	pthread_cond_init(&sandbox->changed, NULL);
	return sandbox;
}

struct sandbox *sandbox_hold(struct sandbox *sandbox)
{
	atomic_fetch_add(&sandbox->references, 1);
	return sandbox;
}

void sandbox_release(struct sandbox *sandbox)
{
	if (!sandbox || atomic_fetch_sub(&sandbox->references, 1) > 1)
		return;
	hubs_free(sandbox);
	clock_sync_free(sandbox->clock);
	agent_client_free(sandbox->agent);
	vm_free(sandbox->vm);
	enforcer_free(sandbox->enforcer);
	resources_free(sandbox->resources);
	settings_free(sandbox->settings);
	bh_message_free(sandbox->spec);
	bh_message_free(sandbox->disk.first_layers);
	bh_message_free(sandbox->saving.modules);
	bh_message_free(sandbox->saving.saved);
	vm_snapshot_free(sandbox->saving.snapshot);
	bh_closep(&sandbox->network_fd);
	bh_closep(&sandbox->notice_fd);
	bh_closep(&sandbox->dir_fd);
	free(sandbox->id);
	free(sandbox);
}

static int check_not_stopping(void *context, struct bh_err *err)
{
	struct sandbox *sandbox = context;
	bh_guard(&sandbox->lock);

	return sandbox->stopping ? bh_refuse(err, ECANCELED, "the sandbox has been stopped") : 0;
}

/* Needs the lock. */
static int check_running(const struct sandbox *sandbox, struct bh_err *err)
{
	if (sandbox->failure.code) {
		*err = sandbox->failure;
		return bh_err_result(err);
	}
	if (sandbox->stopping)
		return bh_refuse_because(err, BH_REASON_STOPPED, ESRCH,
					 "the sandbox has been stopped");
	return sandbox->started ? 0 : bh_refuse(err, EBUSY, "the sandbox has not started");
}

int sandbox_check_running(struct sandbox *sandbox, struct bh_err *err)
{
	bh_guard(&sandbox->lock);

	return check_running(sandbox, err);
}

/* Copies all but the seccomp profile, which is large and means nothing to a sandbox. */
static Oci__Spec *copy_spec(const Oci__Spec *spec)
{
	Oci__Linux linux_ = *spec->linux_;
	Oci__Spec shallow = *spec;

	linux_.seccomp = NULL;
	shallow.linux_ = &linux_;
	return bh_message_copy(&shallow);
}

static int keep_config(struct sandbox *sandbox, const struct sandbox_config *config,
		       struct bh_err *err)
{
	sandbox->settings = config->settings;
	sandbox->id = bh_strdup(config->id);
	sandbox->spec = copy_spec(config->spec);
	if (config->disk)
		sandbox->disk.first_layers = bh_message_copy(config->disk);
	sandbox->no_ingress = config->no_ingress;
	sandbox->own_process = config->own_process;
	sandbox->dir_fd = open(config->dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (sandbox->dir_fd < 0)
		return bh_fail(err, errno, "open %s", config->dir);
	if (config->notice_fd >= 0 &&
	    (sandbox->notice_fd = fcntl(config->notice_fd, F_DUPFD_CLOEXEC, 0)) < 0)
		return bh_fail(err, errno, "keep the descriptor for notices");
	return 0;
}

static int apply_policy(struct sandbox *sandbox, const struct sandbox_config *config,
			struct bh_err *err)
{
	const struct enforcer_config policy = {
		.settings = sandbox->settings,
		.id = sandbox->id,
		.annotation = oci_annotation(sandbox->spec, POLICY_ANNOTATION),
		.extra_policy = config->extra_policy,
		.extra_origin = config->extra_origin,
		.notice_fd = sandbox->notice_fd,
	};

	if (enforcer_new(&policy, &sandbox->enforcer, err) < 0)
		return bh_err_result(err);
	return enforcer_admit(sandbox->enforcer, sandbox->spec, err);
}

static int plan(struct sandbox *sandbox, const struct sandbox_config *asked, struct bh_err *err)
{
	const struct settings *settings = sandbox->settings;
	struct resources_config config = {
		.id = sandbox->id,
		.spec = sandbox->spec,
		.systemd_cgroup = asked->systemd_cgroup,
		.halves_memory = asked->halves_memory,
		.max_vcpus = settings->file->max_vcpus,
		.default_memory_bytes = settings->file->default_memory_mib * BH_MIB,
	};

	if (settings_choose_engine(settings, &sandbox->engine, err) < 0)
		return bh_err_result(err);
	config.engine = sandbox->engine;
	return resources_new(&config, &sandbox->resources, err);
}

/* Returns the path of a network namespace that outlives the sandbox, or NULL. */
static char *joined_network_path(const Oci__Spec *spec)
{
	const Oci__Namespace *network = oci_find_namespace(spec, "network");

	return network ? network->path : NULL;
}

static int save_record(const struct sandbox *sandbox, struct bh_err *err)
{
	bh_auto(bh_message_freep) State__Sandbox *record =
		bh_message_new(&state__sandbox__descriptor);

	record->id = bh_strdup(sandbox->id);
	record->engine = bh_strdup(vm_engine_name(sandbox->engine));
	record->cgroup = bh_message_copy(resources_record(sandbox->resources));
	record->network_path = bh_strdup(joined_network_path(sandbox->spec));
	if (sandbox->own_process && host_process_describe(getpid(), &record->supervisor, err) < 0)
		return bh_err_result(err);
	return sandbox_record_save(sandbox->dir_fd, record, err);
}

int sandbox_prepare(struct sandbox *sandbox, const struct sandbox_config *config,
		    struct bh_err *err)
{
	bh_guard(&sandbox->parts);

	if (keep_config(sandbox, config, err) < 0 || check_not_stopping(sandbox, err) < 0 ||
	    apply_policy(sandbox, config, err) < 0 || plan(sandbox, config, err) < 0 ||
	    revive_plan(sandbox, config, err) < 0)
		return bh_err_result(err);
	return save_record(sandbox, err);
}

static int launch(void *sandbox, struct bh_err *err)
{
	return guest_launch(sandbox, err);
}

static int adopt_gate(void *sandbox, pid_t pid, struct bh_err *err)
{
	return sandbox_adopt(sandbox, pid, err);
}

static void note_decision(void *sandbox, const Gate__Event *decision)
{
	enforcer_note_decision(((struct sandbox *)sandbox)->enforcer, decision);
}

static void notify(void *sandbox, const char *text)
{
	sandbox_notify(sandbox, text);
}

const char *sandbox_network_path(const Oci__Spec *spec)
{
	return oci_find_namespace(spec, "network") ? joined_network_path(spec)
						   : "/proc/self/ns/net";
}

struct network_config sandbox_network_config(struct sandbox *sandbox, const Oci__Spec *spec)
{
	return (struct network_config){
		.spec = spec,
		.origin = !oci_find_namespace(spec, "network") ? NETWORK_INHERITED
			  : joined_network_path(spec)	       ? NETWORK_JOINED
							       : NETWORK_NEW,
		.vm = sandbox->vm,
		.agent = sandbox->agent,
		.libexec_dir = sandbox->settings->libexec_dir,
		.policy = enforcer_policy(sandbox->enforcer),
		.no_ingress = sandbox->no_ingress,
		.report = note_decision,
		.notify = notify,
		.adopt = adopt_gate,
		.context = sandbox,
	};
}

static int open_network(void *context, struct bh_err *err)
{
	struct sandbox *sandbox = context;
	struct network_config config = sandbox_network_config(sandbox, sandbox->spec);

	if (sandbox->saving.savable)
		config.authority_key = gate_key_for_network(&sandbox->saving.key);
	config.trusts_gate = sandbox->saving.saved && sandbox->saving.saved->trusts_gate;
	config.namespace_fd = sandbox->network_fd =
		namespace_open_network(sandbox_network_path(sandbox->spec), err);
	if (config.namespace_fd < 0)
		return bh_err_result(err);
	return network_new(&config, &sandbox->network, err);
}

static int start_parts(struct sandbox *sandbox, struct bh_err *err)
{
	static const struct step steps[] = {
		{ "launch the VM", launch },
		{ "open the network", open_network },
		{ 0 },
	};
	bh_guard(&sandbox->parts);

	return steps_run(steps, check_not_stopping, sandbox, err);
}

int sandbox_start(struct sandbox *sandbox, struct bh_err *err)
{
	int result = start_parts(sandbox, err);

	explicit_bzero(sandbox->saving.key.secret, SANDBOX_SECRET_SIZE);
	if (result < 0)
		return result;
	pthread_mutex_lock(&sandbox->lock);
	sandbox->started = true;
	pthread_mutex_unlock(&sandbox->lock);
	return sandbox->saving.asleep ? revive_start(sandbox, err) : 0;
}

int sandbox_await_ready(struct sandbox *sandbox, struct bh_err *err)
{
	bh_guard(&sandbox->lock);

	while (sandbox->phase == GUEST_BOOTING)
		pthread_cond_wait(&sandbox->changed, &sandbox->lock);
	return check_running(sandbox, err);
}

int sandbox_sync_network(struct sandbox *sandbox, const struct container *container,
			 struct bh_err *err)
{
	bh_guard(&sandbox->parts);

	if (sandbox_check_running(sandbox, err) < 0)
		return bh_err_result(err);
	if (network_start(container ? container_network(container) : sandbox->network, err) == 0)
		return 0;
	bh_err_prepend(err, "connect the guest to its network");
	return guest_explain(sandbox, err);
}

int sandbox_set_egress(struct sandbox *sandbox, const Policy__File *rules, struct bh_err *err)
{
	bh_guard(&sandbox->parts);

	return sandbox_check_running(sandbox, err)
		       ?: network_set_egress(sandbox->network, rules, err);
}

int sandbox_publish(struct sandbox *sandbox, const char *ports, struct bh_err *err)
{
	struct net_publication parsed;
	bh_guard(&sandbox->parts);

	if (net_publication_parse(ports, &parsed, err) < 0 ||
	    sandbox_check_running(sandbox, err) < 0)
		return bh_err_result(err);
	return network_publish(sandbox->network, &parsed, err);
}

int sandbox_follow_clock(struct sandbox *sandbox, struct host_time set_at, struct bh_err *err)
{
	bh_guard(&sandbox->parts);
	struct clock_sync *clock = NULL;

	if (sandbox->clock)
		return 0;
	if (clock_sync_start(sandbox->agent, set_at, &clock, err) < 0)
		return bh_err_result(err);
	sandbox->clock = clock;
	return 0;
}

void sandbox_cancel(struct sandbox *sandbox)
{
	bh_guard(&sandbox->lock);

	sandbox->stopping = true;
	if (sandbox->vm)
		vm_kill(sandbox->vm);
}

static void stop_parts(struct sandbox *sandbox)
{
	bh_guard(&sandbox->parts);
	struct bh_err ignored;

	guest_join(sandbox);
	annexes_stop(sandbox);
	network_disconnect(sandbox->network);
	network_free(bh_take(&sandbox->network));
	if (sandbox->resources)
		resources_finish_adopting(sandbox->resources, &ignored);
	audit_end(enforcer_audit(sandbox->enforcer));
}

void sandbox_stop(struct sandbox *sandbox)
{
	struct container *container;

	if (sandbox->saving.asleep)
		sandbox_cancel(sandbox);
	else if (sandbox->vm && sandbox->saving.savable)
		vm_update_working_set(sandbox->vm);
	write_back_kill_all(sandbox);
	sandbox_stop_disk(sandbox);
	sandbox_cancel(sandbox);
	stop_parts(sandbox);
	while ((container = container_next(sandbox, 0))) {
		container_delist(container);
		container_release(container);
	}
}

uint32_t sandbox_next_number(struct sandbox *sandbox)
{
	bh_guard(&sandbox->lock);

	return ++sandbox->last_number;
}

enum vm_engine sandbox_engine(const struct sandbox *sandbox)
{
	return sandbox->engine;
}

const struct settings *sandbox_settings(const struct sandbox *sandbox)
{
	return sandbox->settings;
}

struct audit *sandbox_audit(const struct sandbox *sandbox)
{
	return enforcer_audit(sandbox->enforcer);
}

void sandbox_notify(const struct sandbox *sandbox, const char *text)
{
	if (sandbox->notice_fd >= 0)
		dprintf(sandbox->notice_fd, "bulkhead: %s\n", text);
}

int sandbox_adopt(struct sandbox *sandbox, pid_t pid, struct bh_err *err)
{
	return resources_adopt(sandbox->resources, pid, err);
}
