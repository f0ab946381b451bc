#include "agent/container/container.h"

#include <signal.h>
#include <sys/stat.h>
#include <utlist.h>

#include "agent/boot/boot.h"
#include "agent/checkpoint/criu.h"
#include "agent/clock.h"
#include "agent/container/device_filter.h"
#include "agent/container/namespaces.h"
#include "agent/cpus.h"
#include "agent/events.h"
#include "agent/net/annex.h"
#include "agent/share/change_feed.h"
#include "agent/share/mount.h"
#include "agent/stream.h"
#include "base/alloc.h"
#include "base/message.h"
#include "oci/cgroup_files.h"
#include "oci/id_map.h"
#include "oci/names.h"
#include "oci/spec.h"

/*
 * Every container gets these namespaces, whatever its spec says. The guest's mounts are the
 * agent's, and without a cgroup namespace /sys/fs/cgroup would not show the container's own limits.
 */
#define ALWAYS_NEW (CLONE_NEWNS | CLONE_NEWCGROUP)

static struct agent_container *containers;

struct agent_container *container_find(uint32_t number, struct bh_err *err)
{
	struct agent_container *container;

	DL_SEARCH_SCALAR(containers, container, number, number);
	if (!container) {
		bh_err_set(err, ESRCH, false, "the guest has no container %u", number);
		err->reason = BH_REASON_STOPPED;
	}
	return container;
}

struct agent_container *container_find_running(uint32_t number, struct bh_err *err)
{
	struct agent_container *container = container_find(number, err);

	if (container && (!container->init || container->removing || container->create_call)) {
		bh_err_set(err, EBUSY, false, "the container has stopped");
		err->reason = BH_REASON_STOPPED;
		return NULL;
	}
	return container;
}

void container_list_live_cgroups(uint32_t except, struct bh_buf *out)
{
	const struct agent_container *container;
	struct stat folder;

	DL_FOREACH(containers, container)
		if (container->number != except && (container->init || container->drain.waiting) &&
		    fstat(container->group.fd, &folder) == 0)
			bh_buf_append(out, &(uint64_t){ folder.st_ino }, sizeof(uint64_t));
}

void container_answer(struct ttrpc_call **call, const struct bh_err *err)
{
	if (*call && err)
		ttrpc_reply_error(bh_take(call), err);
	else if (*call)
		ttrpc_reply(bh_take(call), NULL);
}

static void destroy(struct agent_container *container)
{
	if (container->create_failure && container->group.oom_kills)
		bh_err_set(container->create_failure, EIO, false,
			   "container init was OOM-killed (memory limit too low?)");
	DL_DELETE(containers, container);
	net_drain_stop(&container->drain);
	reclaim_cancel(&container->reclaim);
	group_destroy(&container->group);
	container_answer(&container->create_call, container->create_failure);
	container_answer(&container->delete_call, NULL);
	container_answer(&container->pause_call, NULL);
	bh_message_free(container->request);
	free(container->create_failure);
	free(container);
}

/* Finishes whatever was waiting for the cgroup or for an exit. May free the container. */
static void finish_pending_calls(struct agent_container *container)
{
	if (container->pause_call && group_is_frozen(&container->group))
		container_answer(&container->pause_call, NULL);
	if (container->removing && container->process_count == 0 &&
	    !group_is_populated(&container->group))
		destroy(container);
}

static void group_changed(struct group *group)
{
	finish_pending_calls(bh_container_of(group, struct agent_container, group));
}

static int kill_for_removal(struct agent_container *container, struct bh_err *err)
{
	container->removing = true;
	return group_signal(&container->group, SIGKILL, err);
}

void container_process_exited(struct process *process, int status)
{
	struct agent_container *container = process->owner;
	uint32_t number = process->number;
	bool announced = process->announced;
	Agent__OutputOffsets disowned = AGENT__OUTPUT_OFFSETS__INIT;

	if (container->init == process) {
		container->init = NULL;
		streams_release_disowned(container->number);
	} else if (container->init && announced) {
		disowned = process_disown_output(process, container->number);
	}
	container->process_count--;
	process_free(process);
	group_check_oom(&container->group);
	if (announced && number == container->number)
		net_drain_start(&container->drain, number, status);
	else if (announced)
		events_post_exit(number, status, &disowned);
	finish_pending_calls(container);
}

static uid_t outer_uid(const struct agent_container *container, uid_t uid)
{
	const Oci__Linux *config = container->request->spec->linux_;

	if (!container->has_user_namespace)
		return uid;
	return oci_outer_id(OCI_UID_MAP(config), uid);
}

int container_launch(struct agent_container *container, struct process *process,
		     struct launch *launch, struct bh_err *err)
{
	process->owner = container;
	launch->container = container->request;
	launch->door_fd = -1;
	if (container->request->claims_ports &&
	    (launch->door_fd = annex_door(container->request->annex, err)) < 0)
		return bh_err_result(err);
	if (process_launch(process, launch, outer_uid(container, launch->process->user->uid), err) <
	    0)
		return bh_err_result(err);
	container->process_count++;
	return 0;
}

static void init_ready(struct process *init)
{
	struct agent_container *container = init->owner;

	init->announced = true;
	container->built = !container->request->restore;
	container_answer(&container->create_call, NULL);
}

static void init_launched(struct process *init, const struct bh_err *err)
{
	struct agent_container *container = init->owner;
	struct bh_err ignored; /* init, at least, has been killed */

	container->built |= !err;
	files_widen_read_ahead();
	cpus_use_all();
	container_answer(&init->call, err);
	if (!err || !container->create_call)
		return;
	container->create_failure = bh_new(struct bh_err);
	*container->create_failure = *err;
	kill_for_removal(container, &ignored);
}

static const struct process_ops init_ops = {
	.ready = init_ready,
	.launched = init_launched,
	.exited = container_process_exited,
};

/* Copies the id mappings of a joined user namespace, which a pod's member need not repeat. */
static void adopt_mappings(Oci__Linux *config, const Oci__Linux *owner)
{
	if (config->n_uid_mappings)
		return;
	config->uid_mappings = bh_message_copy_list(owner->uid_mappings, owner->n_uid_mappings,
						    &config->n_uid_mappings);
}

static int share_namespace(struct agent_container *container, const Agent__SharedNamespace *shared,
			   struct launch *launch, struct bh_err *err)
{
	int type = oci_value_of(oci_namespaces, shared->type);
	struct agent_container *owner = container_find_running(shared->container, err);

	if (type == CLONE_NEWNET)
		return 0;
	if (type < 0 || type == CLONE_NEWNS || launch->joined_count == LAUNCH_NAMESPACES_MAX)
		return bh_refuse(err, EINVAL, "containers cannot share a %s namespace",
				 shared->type);
	if (!owner)
		return bh_wrap(err, "join another container's %s namespace", shared->type);
	launch->new_namespaces &= ~type;
	if (type == CLONE_NEWUSER && !owner->has_user_namespace)
		return 0;
	if (type == CLONE_NEWUSER)
		adopt_mappings(container->request->spec->linux_, owner->request->spec->linux_);
	launch->joined[launch->joined_count++] =
		(struct launch_namespace){ type, owner->init->pidfd };
	return 0;
}

static int plan_namespaces(struct agent_container *container, struct launch *launch,
			   struct bh_err *err)
{
	const Agent__CreateRequest *request = container->request;
	const Oci__Linux *config = request->spec->linux_;

	launch->new_namespaces = ALWAYS_NEW;
	for (size_t i = 0; i < config->n_namespaces; i++)
		launch->new_namespaces |= oci_value_of(oci_namespaces, config->namespaces[i]->type);
	launch->new_namespaces &= ~CLONE_NEWNET;
	for (size_t i = 0; i < request->n_shared_namespaces; i++)
		if (share_namespace(container, request->shared_namespaces[i], launch, err) < 0)
			return bh_err_result(err);
	if (request->annex) {
		int pidfd = annex_pidfd(request->annex, err);

		if (pidfd < 0)
			return pidfd;
		launch->joined[launch->joined_count++] =
			(struct launch_namespace){ CLONE_NEWNET, pidfd };
	}
	container->has_user_namespace = namespaces_has_user(launch);
	if (request->restore) /* criu makes and joins them */
		launch->new_namespaces = launch->joined_count = 0;
	else if (!oci_find_namespace(request->spec, "pid"))
		criu_skip_early_pids();
	return 0;
}

static int build(struct agent_container *container, struct process *init, struct bh_err *err)
{
	const Oci__Spec *spec = container->request->spec;
	struct launch launch = { .process = spec->process,
				 .options = container->request->options,
				 .is_init = true };
	struct group *group = &container->group;

	if (group_create(group, err) < 0 || plan_namespaces(container, &launch, err) < 0 ||
	    cgroup_apply_v2(group->fd, spec->linux_->resources, err) < 0 ||
	    device_filter_attach(group->fd, spec->linux_->resources, err) < 0 ||
	    (container->has_user_namespace &&
	     group_delegate(group, outer_uid(container, 0), err) < 0))
		return bh_err_result(err);
	launch.cgroup_fd = group->fd;
	init->ops = &init_ops;
	return container_launch(container, init, &launch, err);
}

int container_handle_create(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Agent__CreateRequest *request = message;
	bh_auto(process_freep) struct process *init =
		process_new(request->container, request->stdio);
	struct agent_container *container;

	if (container_find(request->container, err))
		return bh_refuse(err, EEXIST, "the guest has a container %u already",
				 request->container);
	if (share_mount(err) < 0 ||
	    (request->has_realtime_ns && clock_start(request->realtime_ns, err) < 0))
		return bh_err_result(err);
	container = bh_new(struct agent_container);
	container->number = container->group.container = request->container;
	container->group.changed = group_changed;
	container->request = bh_message_copy(request);
	DL_APPEND(containers, container);
	if (build(container, init, err) < 0) {
		destroy(container);
		return bh_err_result(err);
	}
	container->init = bh_take(&init);
	container->create_call = call;
	return TTRPC_LATER;
}

int container_handle_start(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Agent__ContainerRef *request = message;
	struct agent_container *container = container_find_running(request->container, err);

	if (!container && err->code == EBUSY)
		return bh_refuse_because(err, BH_REASON_STOPPED, EBUSY,
					 "the container has stopped");
	if (!container)
		return bh_err_result(err);
	if (container->started)
		return bh_refuse_because(err, BH_REASON_RUNNING, EBUSY,
					 "the container has been started already");
	if (process_start(container->init, err) < 0)
		return bh_err_result(err);
	container->started = true;
	container->init->call = call;
	return TTRPC_LATER;
}

int container_handle_delete(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Agent__ContainerRef *request = message;
	struct agent_container *container = container_find(request->container, err);

	if (!container)
		return bh_err_result(err);
	if (container->delete_call)
		return bh_refuse(err, EBUSY, "the container is already being deleted");
	if (kill_for_removal(container, err) < 0)
		return bh_err_result(err);
	container->delete_call = call;
	finish_pending_calls(container);
	return TTRPC_LATER;
}

int container_handle_pause(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Agent__ContainerRef *request = message;
	struct agent_container *container = container_find_running(request->container, err);

	if (!container)
		return bh_err_result(err);
	if (container->pause_call)
		return bh_refuse(err, EBUSY, "the container is already being paused");
	if (group_freeze(&container->group, true, err) < 0)
		return bh_err_result(err);
	container->pause_call = call;
	reclaim_soon(&container->reclaim, container->group.fd);
	finish_pending_calls(container);
	return TTRPC_LATER;
}

int container_handle_resume(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Agent__ContainerRef *request = message;
	struct agent_container *container = container_find(request->container, err);
	struct bh_err overtaken;

	if (!container || group_freeze(&container->group, false, err) < 0)
		return bh_err_result(err);
	reclaim_cancel(&container->reclaim);
	bh_err_set(&overtaken, EBUSY, false, "the container was resumed before it had paused");
	container_answer(&container->pause_call, &overtaken);
	return 0;
}
