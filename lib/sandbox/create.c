/* Creating a container. The host's part is done while the guest boots. */
#include <signal.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/namespace.h"
#include "base/process.h"
#include "enforce/restrict.h"
#include "mounts/pod_volume.h"
#include "oci/spec.h"
#include "policy/file.h"
#include "sandbox/checkpoint.h"
#include "runc/hooks.h"
#include "sandbox/internal.h"
#include "sandbox/uts.h"

struct creation {
	const struct container_config *config;
	struct container *container;
	struct sandbox *sandbox;
	bool first;
	struct process *process;
	Agent__CreateRequest *request;
};

static const char *joined_network_path(const Oci__Spec *spec)
{
	const Oci__Namespace *network = oci_find_namespace(spec, "network");

	return network ? network->path : NULL;
}

static int apply_policy(struct creation *c, struct bh_err *err)
{
	const struct one_command *command = c->config->command;
	struct sandbox *sandbox = c->sandbox;
	const struct enforcer_config config = {
		.settings = sandbox->config.settings,
		.id = container_id(c->container),
		.annotation = oci_annotation(c->config->spec, POLICY_ANNOTATION),
		.extra_policy = command ? command->rules : NULL,
		.extra_origin = command ? command->origin : NULL,
		.notice_fd = command ? command->notice_fd : -1,
	};

	if (c->first && enforcer_new(&config, &sandbox->enforcer, err) < 0)
		return bh_err_result(err);
	if (command && command->image &&
	    share_check_path(&(struct share_rules){ enforcer_policy(sandbox->enforcer) },
			     command->image, 0, err) < 0)
		return bh_err_result(err);
	return enforcer_admit(sandbox->enforcer, c->config->spec, err);
}

static int plan(struct creation *c, struct bh_err *err)
{
	struct sandbox *sandbox = c->sandbox;
	const struct settings *settings = sandbox->config.settings;
	struct resources_config config = {
		.id = container_id(c->container),
		.spec = c->config->spec,
		.systemd_cgroup = c->config->systemd_cgroup,
		.max_vcpus = settings->file->max_vcpus,
		.default_memory_bytes = settings->file->default_memory_mib * BH_MIB,
	};

	if (!c->first)
		return guest_await_ready(sandbox, err);
	if (settings_choose_engine(settings, &sandbox->engine, err) < 0)
		return bh_err_result(err);
	config.engine = sandbox->engine;
	return resources_new(&config, &sandbox->resources, err);
}

/* The record comes before anything that could outlive us, so that a delete can always find it. */
static int record(struct creation *c, struct bh_err *err)
{
	const struct container_config *config = c->config;
	State__Record *record = config->state->record;
	const Oci__Spec *spec = config->spec;

	record->oci_version = bh_strdup(spec->oci_version);
	record->bundle = bh_strdup(config->bundle);
	record->rootfs = spec->root->path[0] == '/'
				 ? bh_strdup(spec->root->path)
				 : bh_format("%s/%s", config->bundle, spec->root->path);
	record->engine = bh_strdup(vm_engine_name(c->sandbox->engine));
	record->annotations = bh_message_copy_list(spec->annotations, spec->n_annotations,
						   &record->n_annotations);
	record->poststop = bh_message_copy_list(spec->hooks->poststop, spec->hooks->n_poststop,
						&record->n_poststop);
	record->process = bh_message_copy(spec->process);
	if (c->first) {
		record->cgroup = bh_message_copy(resources_record(c->sandbox->resources));
		record->network_path = bh_strdup(joined_network_path(spec));
	}
	if (state_describe_process(config->standin->pid, &record->standin, err) < 0)
		return bh_err_result(err);
	return state_save_status(config->state, CONTAINER_CREATING, err);
}

/* The stand-in keeps a systemd scope alive, should the VM's first processes fail. */
static int launch(struct creation *c, struct bh_err *err)
{
	if (c->first && (resources_adopt(c->sandbox->resources, c->config->standin->pid, err) < 0 ||
			 guest_launch(c->sandbox, err) < 0))
		return bh_err_result(err);
	return 0;
}

static int adopt_gate(void *sandbox, pid_t pid, struct bh_err *err)
{
	return resources_adopt(((struct sandbox *)sandbox)->resources, pid, err);
}

static void note_decision(void *sandbox, const Gate__Event *decision)
{
	enforcer_note_decision(((struct sandbox *)sandbox)->enforcer, decision);
}

static int open_network(struct creation *c, struct bh_err *err)
{
	struct sandbox *sandbox = c->sandbox;
	const char *path = joined_network_path(c->config->spec);
	struct network_config config = {
		.spec = c->config->spec,
		.origin = path ? NETWORK_JOINED : NETWORK_NEW,
		.vm = sandbox->vm,
		.agent = sandbox->agent,
		.libexec_dir = sandbox->config.settings->libexec_dir,
		.policy = enforcer_policy(sandbox->enforcer),
		.no_ingress = c->config->command != NULL,
		.report = note_decision,
		.adopt = adopt_gate,
		.context = sandbox,
	};

	if (!c->first)
		return 0;
	if (!oci_find_namespace(config.spec, "network")) {
		config.origin = NETWORK_INHERITED;
		path = "/proc/self/ns/net";
	}
	config.namespace_fd = sandbox->network_fd = namespace_open_network(path, err);
	if (config.namespace_fd < 0 || network_new(&config, &sandbox->network, err) < 0)
		return bh_err_result(err);
	return 0;
}

/* The gate ends TLS for the hosts that get a secret, so clients must trust it. */
static int trust_gate(struct creation *c, struct bh_err *err)
{
	const char *authority = network_authority_pem(c->sandbox->network);

	return authority ? restrict_trust(authority, c->container->state->path, c->container->spec,
					  err)
			 : 0;
}

static int lend_volumes(struct creation *c, struct bh_err *err)
{
	struct container *container = c->container;

	if (c->first)
		return 0;
	return pod_volumes_lend(c->sandbox->agent, container->number, container->spec,
				&container->has_pod_volumes, err);
}

static int build_tree(struct creation *c, struct bh_err *err)
{
	struct container *container = c->container;
	const struct share_rules rules = { enforcer_policy(c->sandbox->enforcer),
					   container->state->path };

	if (tree_build(c->sandbox->vm, container->number, container->spec, c->config->bundle,
		       &rules, &container->tree, err) < 0)
		return bh_blame_caller(err);
	return 0;
}

static int publish_tree(struct creation *c, struct bh_err *err)
{
	struct tree *tree = c->container->tree;

	if (enforcer_protect(c->sandbox->enforcer, c->sandbox->vm, tree, err) < 0 ||
	    share_publish(c->sandbox->vm, tree->parts, tree->part_count, err) < 0)
		return bh_err_result(err);
	return 0;
}

/*
 * Names the stand-in's UTS namespace, which Podman gives to the other members of a pod. Once the
 * stand-in is attached, entering it would take CAP_SYS_PTRACE.
 */
static int name_standin(struct creation *c, struct bh_err *err)
{
	return uts_set_names(c->config->standin->pidfd, c->container->spec, err);
}

static int attach_standin(struct creation *c, struct bh_err *err)
{
	const struct process_stdio stdio = { .terminal = c->config->spec->process->terminal,
					     .suspendable = c->config->command &&
							    c->config->standin->parent_has_master };

	return process_new(c->container, c->container->number, c->config->standin, stdio,
			   &c->process, err);
}

static int translate(struct creation *c, struct bh_err *err)
{
	if (translate_spec(c->container, &c->request, err) < 0)
		return bh_err_result(err);
	c->request->stdio = bh_message_copy(&c->process->stdio);
	c->request->has_no_new_keyring = c->request->no_new_keyring = c->config->no_new_keyring;
	c->request->has_as_a_shell = c->request->as_a_shell = c->config->command != NULL;
	c->request->has_suspendable = c->request->suspendable = c->process->mode.suspendable;
	return resources_add(c->sandbox->resources, c->sandbox->vm, c->sandbox->agent,
			     c->container->spec, c->request, err);
}

static int run_hooks(struct creation *c, struct bh_err *err)
{
	const struct state *state = c->container->state;
	const Oci__Hooks *hooks = c->container->spec->hooks;
	const struct hook_place runtime = { .cwd = state->record->bundle, .network_fd = -1 };
	const struct hook_place inside = { state->record->rootfs, c->sandbox->network_fd };
	bh_auto(bh_freep) char *input =
		state_for_hooks(state, CONTAINER_CREATING, c->config->standin->pid);

	if (process_await_standin(c->process, err) < 0 ||
	    hooks_run("prestart", hooks->prestart, hooks->n_prestart, input, &runtime, err) < 0 ||
	    hooks_run("createRuntime", hooks->create_runtime, hooks->n_create_runtime, input,
		      &runtime, err) < 0)
		return bh_err_result(err);
	return hooks_run("createContainer", hooks->create_container, hooks->n_create_container,
			 input, &inside, err);
}

static int await_guest(struct creation *c, struct bh_err *err)
{
	return guest_await_ready(c->sandbox, err);
}

/* A unix socket that is bound by name is replaced by one in the guest that leads to it. */
static int relay_sockets(struct creation *c, struct bh_err *err)
{
	const struct tree *tree = c->container->tree;

	for (size_t i = 0; i < tree->mount_count; i++) {
		Agent__Mount *mount = c->request->mounts[i];
		char path[NETWORK_SOCKET_PATH_SIZE];

		if (tree->mounts[i].socket_fd < 0)
			continue;
		if (network_add_socket(c->sandbox->network, c->container->number,
				       tree->mounts[i].socket_fd, path, err) < 0)
			return bh_wrap(err, "relay the socket %s", mount->spec->source);
		free(mount->spec->source);
		mount->spec->source = bh_strdup(path);
	}
	return 0;
}

static int offer_checkpoint(struct creation *c, struct bh_err *err)
{
	if (!c->config->restore)
		return 0;
	return restore_begin(c->container, c->config->restore, c->request, &c->container->restore,
			     err);
}

static int create_in_guest(struct creation *c, struct bh_err *err)
{
	struct host_time now = host_time_now();
	int result;

	c->request->has_realtime_ns = c->first;
	c->request->realtime_ns = now.real_ns;
	result = agent_create(c->sandbox->agent, c->request, err);
	c->container->in_guest = result == 0 || result == -ETIMEDOUT;
	if (result < 0)
		return result;
	if (c->first && clock_sync_start(c->sandbox->agent, now, &c->sandbox->clock, err) < 0)
		return bh_err_result(err);
	if (resources_enforce(c->sandbox->resources, c->sandbox->agent, err) < 0 ||
	    container_set_status(c->container, CONTAINER_CREATED, err) < 0)
		return bh_err_result(err);
	return process_follow(&c->process, err);
}

static const struct {
	const char *name;
	int (*run)(struct creation *c, struct bh_err *err);
} steps[] = {
	/* clang-format off */
	{ "apply the policy", apply_policy },
	{ "plan", plan },
	{ "record the container", record },
	{ "launch the VM", launch },
	{ "open the network", open_network },
	{ "trust the gate", trust_gate },
	{ "lend volumes", lend_volumes },
	{ "build the tree", build_tree },
	{ "publish the tree", publish_tree },
	{ "name the stand-in", name_standin },
	{ "attach the stand-in", attach_standin },
	{ "translate the spec", translate },
	{ "offer the checkpoint", offer_checkpoint },
	{ "run the hooks", run_hooks },
	{ "await the guest", await_guest },
	{ "relay sockets", relay_sockets },
	{ "create in the guest", create_in_guest },
	/* clang-format on */
};

static int run_steps(struct creation *c, struct bh_err *err)
{
	bh_guard(&c->container->operation);

	for (size_t i = 0; i < bh_countof(steps); i++) {
		int64_t began_ns = bh_clock_ns(CLOCK_MONOTONIC);

		if (steps[i].run(c, err) < 0)
			return bh_err_result(err);
		bh_debug("create: %s: %.2f ms", steps[i].name,
			 (double)(bh_clock_ns(CLOCK_MONOTONIC) - began_ns) / BH_NS_PER_MS);
	}
	return 0;
}

static void enlist(struct creation *c)
{
	struct container *container = c->container = bh_new(struct container);
	struct sandbox *sandbox = c->sandbox;

	container->sandbox = sandbox;
	container->references = 1;
	container->number = process_next_number(sandbox);
	container->spec = c->config->spec;
	container->state = c->config->state;
	pthread_mutex_init(&container->operation, NULL);
	pthread_mutex_init(&container->write_back_lock, NULL);

	bh_guard(&sandbox->lock);
	c->first = !sandbox->first;
	if (c->first)
		sandbox->first = container_hold(container);
	DL_APPEND(sandbox->containers, container);
}

static void undo(struct creation *c)
{
	struct bh_err err;

	bh_process_signal(c->config->standin->pidfd, SIGKILL);
	bh_closep(&c->config->standin->link_fd);
	process_free(c->process);
	if (container_delete(c->container, &err) < 0)
		bh_warn("clean up after a failed create: %s", err.text);
	container_release(c->container);
}

int container_create(struct sandbox *sandbox, const struct container_config *config,
		     struct container **out, struct bh_err *err)
{
	struct creation c = { .config = config, .sandbox = sandbox };
	int result;

	enlist(&c);
	result = run_steps(&c, err);
	bh_message_free(c.request);
	if (result < 0) {
		undo(&c);
		err->reason = BH_REASON_LAUNCH_FAILED;
		return result;
	}
	bh_info("container %s: engine %s", container_id(c.container),
		vm_engine_name(sandbox->engine));
	*out = c.container;
	return 0;
}
