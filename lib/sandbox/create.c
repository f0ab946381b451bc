/* Creating a container. The host's part is done while the guest boots. */
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/message.h"
#include "enforce/trust.h"
#include "mounts/inner_bind.h"
#include "mounts/pod_volume.h"
#include "oci/spec.h"
#include "sandbox/checkpoint.h"
#include "sandbox/internal.h"
#include "sandbox/journal.h"
#include "sandbox/lower.h"
#include "sandbox/steps.h"

struct creation {
	struct container *container;
	struct sandbox *sandbox;
	const struct container_config *config; /* while it is prepared */
	struct process *init;		       /* while it is created */
};

void container_cancel(struct container *container)
{
	bh_guard(&container->sandbox->lock);

	container->cancelled = true;
	pthread_cond_broadcast(&container->sandbox->changed);
}

static int check_not_cancelled(void *context, struct bh_err *err)
{
	struct creation *c = context;
	bh_guard(&c->sandbox->lock);

	if (c->container->cancelled)
		return bh_refuse(err, ECANCELED, "the container's creation was cancelled");
	return 0;
}

static int choose_root(void *context, struct bh_err *err)
{
	struct creation *c = context;

	if (!c->config->root_on_disk)
		return 0;
	if (c->config->restore)
		return bh_refuse(err, ENOTSUP, "a checkpoint cannot be restored onto a disk");
	free(bh_take(&c->container->spec->root->path));
	return sandbox_check_disk(c->sandbox, err);
}

/* A step that fails because the guest has ended may know only that the VM took no request. */
static int run_steps(const struct step *steps, struct creation *c, struct bh_err *err)
{
	int result = steps_run(steps, check_not_cancelled, c, err);

	return result == 0 || result == -ECANCELED ? result : guest_explain(c->sandbox, err);
}

static int check_namespaces(void *context, struct bh_err *err)
{
	return translate_check_namespaces(((struct creation *)context)->container, err);
}

static int complete_mounts(void *context, struct bh_err *err)
{
	struct creation *c = context;

	inner_binds_resolve(c->container->spec, c->config->bundle);
	if (c->config->staging)
		staging_add_binds(c->config->staging, c->container->spec);
	return 0;
}

static int apply_policy(void *context, struct bh_err *err)
{
	struct creation *c = context;

	return enforcer_admit(c->sandbox->enforcer, c->container->spec, err);
}

/* The gate ends TLS for the hosts that get a secret, so clients must trust it. */
static int trust_gate(void *context, struct bh_err *err)
{
	struct creation *c = context;
	bh_guard(&c->sandbox->parts);
	const Gate__Authority *authority;

	if (sandbox_check_running(c->sandbox, err) < 0)
		return bh_err_result(err);
	authority = c->sandbox->saving.savable ? NULL
					       : network_authority(container_network(c->container));
	return authority ? trust_mount(authority, c->config->dir, c->container->spec, err) : 0;
}

static int await_guest(void *context, struct bh_err *err)
{
	struct creation *c = context;
	struct sandbox *sandbox = c->sandbox;

	pthread_mutex_lock(&sandbox->lock);
	while (sandbox->phase == GUEST_BOOTING && !c->container->cancelled)
		pthread_cond_wait(&sandbox->changed, &sandbox->lock);
	pthread_mutex_unlock(&sandbox->lock);
	return check_not_cancelled(c, err) ?: sandbox_await_ready(sandbox, err);
}

/* Volumes in memory are shared by the containers of a pod, so they are the guest's own. */
static int lend_volumes(void *context, struct bh_err *err)
{
	struct creation *c = context;
	struct container *container = c->container;

	if (!c->config->pod_member)
		return 0;
	if (await_guest(c, err) < 0)
		return bh_err_result(err);
	return pod_volumes_lend(c->sandbox->agent, container->number, container->spec,
				&container->has_pod_volumes, err);
}

static int build_tree(void *context, struct bh_err *err)
{
	struct creation *c = context;
	struct container *container = c->container;
	const struct share_rules rules = { enforcer_policy(c->sandbox->enforcer), c->config->dir };
	const struct tree_origin origin = { c->config->bundle, c->config->staging };

	if (tree_build(c->sandbox->vm, container->number, container->spec, &origin, &rules,
		       &container->tree, err) < 0)
		return bh_blame_caller(err);
	return 0;
}

static int share_lower(void *context, struct bh_err *err)
{
	struct creation *c = context;

	return lower_share(c->container, c->config, err);
}

static int keep_journal(void *context, struct bh_err *err)
{
	struct creation *c = context;
	const Root__Journal *journal = c->config->journal;

	return journal ? sandbox_keep_journal(c->sandbox->vm, c->container->tree, journal, err) : 0;
}

static int publish_tree(void *context, struct bh_err *err)
{
	struct creation *c = context;
	struct tree *tree = c->container->tree;

	if (enforcer_protect(c->sandbox->enforcer, c->sandbox->vm, tree, err) < 0)
		return bh_err_result(err);
	return share_publish(c->sandbox->vm, tree->parts, tree->part_count, err);
}

static int use_hubs(void *context, struct bh_err *err)
{
	struct creation *c = context;

	return hubs_redirect(c->container, c->config, err);
}

static int translate(void *context, struct bh_err *err)
{
	struct creation *c = context;
	Agent__CreateRequest *request;

	if (translate_spec(c->container, &c->container->request, err) < 0)
		return bh_err_result(err);
	request = c->container->request;
	request->has_root_on_disk = request->root_on_disk = c->config->root_on_disk;
	request->has_annex = c->container->annex != NULL;
	request->annex = annex_number(c->container);
	request->lower = lower_describe(c->container, c->config);
	request->setup = bh_message_copy(c->config->setup);
	request->options = bh_message_copy(c->config->options);
	request->hook_state = bh_strdup(c->config->hook_input);
	request->has_no_new_keyring = request->no_new_keyring = c->config->no_new_keyring;
	request->has_as_a_shell = request->as_a_shell = c->config->shell_statuses;
	return resources_add(c->sandbox->resources, c->sandbox->vm, c->sandbox->agent,
			     c->container->spec, request, err);
}

static int offer_checkpoint(void *context, struct bh_err *err)
{
	struct creation *c = context;
	struct container *container = c->container;

	if (!c->config->restore)
		return 0;
	if (container->annex)
		return bh_refuse(err, ENOTSUP, ANNEX_CHECKPOINT_TEXT);
	return restore_begin(container, c->config->bundle, c->config->restore, container->request,
			     &container->restore, err);
}

int container_prepare(struct container *container, const struct container_config *config,
		      struct bh_err *err)
{
	static const struct step steps[] = {
		{ "choose the root", choose_root },
		{ "check the namespaces", check_namespaces },
		{ "complete the mounts", complete_mounts },
		{ "apply the policy", apply_policy },
		{ "trust the gate", trust_gate },
		{ "lend volumes", lend_volumes },
		{ "build the tree", build_tree },
		{ "share the lower files", share_lower },
		{ "keep the journal", keep_journal },
		{ "publish the tree", publish_tree },
		{ "use hubs", use_hubs },
		{ "translate the spec", translate },
		{ "offer the checkpoint", offer_checkpoint },
		{ 0 },
	};
	struct creation c = { container, container->sandbox, config };
	bh_guard(&container->operation);

	if (check_not_cancelled(&c, err) < 0 || sandbox_check_running(c.sandbox, err) < 0)
		return bh_err_result(err);
	container->prepared = true;
	container->host_pid = config->host_pid;
	container->for_commands = config->setup != NULL;
	container->builtin_init =
		config->options && config->options->builtin == AGENT__BUILTIN__INIT;
	return run_steps(steps, &c, err);
}

static int mount_disk(void *context, struct bh_err *err)
{
	struct creation *c = context;

	return c->container->request->root_on_disk ? sandbox_mount_disk(c->sandbox, err) : 0;
}

/* Most containers have only files of the host's, such as /etc/hosts, which cannot be joined. */
static bool may_hold_fifos(const struct tree *tree)
{
	struct stat source;

	for (const struct tree_mount *m = tree->mounts; m < tree->mounts + tree->mount_count; m++)
		if (m->host_folder ||
		    (m->host_path && stat(m->host_path, &source) == 0 && S_ISFIFO(source.st_mode)))
			return true;
	return false;
}

/* A unix socket that is bound by name is replaced by one in the guest that leads to it. */
static int connect_to_network(void *context, struct bh_err *err)
{
	struct creation *c = context;
	const struct tree *tree = c->container->tree;
	bh_guard(&c->sandbox->parts);

	if (sandbox_check_running(c->sandbox, err) < 0)
		return bh_err_result(err);
	c->container->request->has_claims_ports = c->container->request->claims_ports =
		network_shares_ports(container_network(c->container));
	if (!c->sandbox->saving.savable && may_hold_fifos(tree) &&
	    network_bridge_volumes(c->sandbox->network, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < tree->mount_count; i++) {
		Agent__Mount *mount = c->container->request->mounts[i];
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

/* The request carries the time until the guest has it, which saves every start a call. */
static int create_in_guest(void *context, struct bh_err *err)
{
	struct creation *c = context;
	struct sandbox *sandbox = c->sandbox;
	Agent__CreateRequest *request = c->container->request;
	struct host_time now = host_time_now();
	int result;

	request->stdio = bh_message_copy(&c->init->stdio);
	request->has_realtime_ns = !sandbox->clock;
	request->realtime_ns = now.real_ns;
	result = agent_create(sandbox->agent, request, err);
	c->container->in_guest = result == 0 || result == -ETIMEDOUT;
	if (result < 0)
		return result;
	pthread_mutex_lock(&sandbox->lock);
	c->init->in_guest = true;
	pthread_mutex_unlock(&sandbox->lock);
	return request->has_realtime_ns ? sandbox_follow_clock(sandbox, now, err) : 0;
}

static int copy_trust(void *context, struct bh_err *err)
{
	return revive_copy_trust(((struct creation *)context)->container, err);
}

static int enforce_limits(void *context, struct bh_err *err)
{
	struct creation *c = context;

	if (resources_enforce(c->sandbox->resources, c->sandbox->vm, c->sandbox->agent, err) < 0)
		return bh_err_result(err);
	return timeout_start(c->init, enforcer_timeout_s(c->sandbox->enforcer) * UINT64_C(1000),
			     err);
}

int container_create(struct container *container, struct bh_err *err)
{
	static const struct step steps[] = {
		{ "await the guest", await_guest },
		{ "mount the disk", mount_disk },
		{ "connect to the network", connect_to_network },
		{ "create in the guest", create_in_guest },
		{ "copy the certificates", copy_trust },
		{ "enforce the limits", enforce_limits },
		{ 0 },
	};
	bh_auto(process_releasep) struct process *init =
		process_find(container->sandbox, container->number);
	struct creation c = { container, container->sandbox, .init = init };
	bh_guard(&container->operation);
	int result;

	if (!init)
		return check_not_cancelled(&c, err) ?: container_refuse(CONTAINER_STOPPED, err);
	if (!container->request)
		return bh_refuse(err, EBUSY, "the container is not prepared");
	result = run_steps(steps, &c, err);
	bh_message_free(bh_take(&container->request));
	if (result < 0)
		return result;
	container_set_status(container, CONTAINER_CREATED);
	bh_info("container %s: engine %s", container->id, vm_engine_name(c.sandbox->engine));
	return 0;
}
