/* A container's life, as containerd's task. */
#include <fcntl.h>
#include <malloc.h>

#include "address.h"
#include "base/log.h"
#include "oci/spec.h"
#include "rootfs.h"
#include "shim.h"

char *task_state_root(const char *bundle)
{
	return bh_format("%s/bulkhead", bundle);
}

static struct proc *new_init(struct task *task, const Task__CreateRequest *request)
{
	Task__Io io = TASK__IO__INIT;

	io.input = request->input;
	io.output = request->output;
	io.errors = request->errors;
	io.terminal = request->terminal;
	return proc_new(task, "", &io);
}

static int load_spec(const Task__CreateRequest *request, Oci__Spec **out, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = open(request->bundle, O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0)
		return bh_fail(err, errno, "open the bundle %s", request->bundle);
	if (oci_spec_load(fd, out, err) < 0)
		return bh_err_result(err);
	(*out)->process->has_terminal = true;
	(*out)->process->terminal = request->terminal;
	return 0;
}

/* systemd's form is "slice:prefix:name". */
static bool names_systemd_unit(const char *cgroups_path)
{
	return cgroups_path && !strchr(cgroups_path, '/') &&
	       strchr(cgroups_path, ':') != strrchr(cgroups_path, ':');
}

/* Spawns the stand-in, and names the container in the sandbox that it joins or in a new one. */
static int name_container(struct task *task, const Task__CreateRequest *request,
			  const struct settings *settings, Oci__Spec **spec, struct proc **out,
			  struct bh_err *err)
{
	bh_auto(proc_freep) struct proc *init = new_init(task, request);
	bh_auto(bh_freep) char *root = task_state_root(task->bundle);
	bh_auto(sandbox_releasep) struct sandbox *sandbox = NULL;
	struct runc_container_config config = { NULL, *spec, &init->standin, &init->base };
	struct runc_container *container;
	struct bh_err ignored;

	if (pod_choose(task, *spec, settings, &sandbox, &config.role, err) < 0 ||
	    /* containerd 2.0 runs no `start` for a pod's members, so their address is saved here.
	     */
	    address_save(task->bundle, task->shim->address, err) < 0)
		return bh_err_result(err);
	task->has_rootfs_mounts = request->n_rootfs > 0;
	if (rootfs_mount(task->bundle, request->rootfs, request->n_rootfs, err) == 0 &&
	    proc_spawn(init, (*spec)->process, err) == 0 &&
	    state_create(root, task->id, &config.state, err) == 0 &&
	    observers_invite(task->shim, config.state, err) == 0 &&
	    runc_container_new(sandbox, &config, &container, err) == 0) {
		*spec = NULL;
		*out = bh_take(&init);
		return 0;
	}
	standin_abandon(&init->standin);
	if (config.state)
		state_destroy(config.state, &ignored);
	state_free(config.state);
	return bh_err_result(err);
}

static int create_container(struct proc *init, const struct options *options,
			    struct settings *settings, char *checkpoint_path, struct bh_err *err)
{
	struct runc_container *container = init->base.container;
	const Oci__Spec *spec = container_spec(container->core);
	Checkpoint__Options restore = CHECKPOINT__OPTIONS__INIT;
	const struct sandbox_config sandbox = {
		.settings = settings,
		.id = init->task->id,
		.dir = container->state->path,
		.spec = spec,
		.systemd_cgroup =
			options->systemd_cgroup || names_systemd_unit(spec->linux_->cgroups_path),
		.notice_fd = -1,
	};
	const struct runc_create_options create = {
		.sandbox = &sandbox,
		.container = { .bundle = init->task->bundle,
			       .no_new_keyring = options->no_new_keyring,
			       .restore = *checkpoint_path ? &restore : NULL },
	};

	restore.image_path = checkpoint_path;
	return runc_container_create(container, &create, err);
}

static void publish_creation(const struct proc *init, const Task__CreateRequest *request)
{
	Task__TaskCreate event = TASK__TASK_CREATE__INIT;

	event.container_id = request->id;
	event.bundle = request->bundle;
	event.n_rootfs = request->n_rootfs;
	event.rootfs = request->rootfs;
	event.io = init->io;
	event.checkpoint = request->checkpoint;
	event.pid = init->standin.pid;
	publisher_send(init->task->shim->publisher, "/tasks/create", &event);
}

static int create(struct task *task, const Task__CreateRequest *request, struct proc **init,
		  struct bh_err *err)
{
	bh_auto(settings_freep) struct settings *settings = NULL;
	bh_auto(options_free) struct options options = { 0 };
	bh_auto(bh_message_freep) Oci__Spec *spec = NULL;
	const Oci__Namespace *pids;

	if (options_parse(request->options, &options, err) < 0 ||
	    load_spec(request, &spec, err) < 0)
		return bh_err_result(err);
	pids = oci_find_namespace(spec, "pid");
	task->has_own_pids = pids && !pids->path;
	if ((!pod_joined_by(task->shim->invocation, spec) &&
	     settings_load(options.config_path, NULL, &settings, err) < 0) ||
	    name_container(task, request, settings, &spec, init, err) < 0)
		return bh_err_result(err);

	bh_guard(&(*init)->operation);
	task_set_init(task, *init);
	if (create_container(*init, &options,
			     (*init)->base.container->role == RUNC_OWNER ? bh_take(&settings)
									 : NULL,
			     request->checkpoint, err) < 0) {
		standin_abandon(&(*init)->standin);
		return bh_err_result(err);
	}
	publish_creation(*init, request);
	proc_announce(*init);
	return 0;
}

static int unmount_rootfs(const struct task *task, struct bh_err *err)
{
	return task->has_rootfs_mounts ? rootfs_unmount(task->bundle, err) : 0;
}

static int create_or_undo(struct task *task, const Task__CreateRequest *request, struct proc **init,
			  struct bh_err *err)
{
	bh_guard(&task->life);
	struct bh_err later;

	if (task_enlist(task, err) < 0)
		return bh_err_result(err);
	if (create(task, request, init, err) == 0)
		return 0;
	if (unmount_rootfs(task, &later) < 0)
		bh_warn("clean up after a failed create: %s", later.text);
	task_delist(task);
	return bh_err_result(err);
}

int task_create(struct shim *shim, const Task__CreateRequest *request, struct proc **out,
		struct bh_err *err)
{
	bh_auto(task_releasep) struct task *task = NULL;
	bh_auto(proc_releasep) struct proc *init = NULL;

	if (oci_check_id(request->id, err) < 0)
		return bh_err_result(err);
	if (request->bundle[0] != '/')
		return bh_refuse(err, EINVAL, "the bundle \"%s\" is not an absolute path",
				 request->bundle);
	if (*request->parent_checkpoint)
		return bh_refuse(
			err, EINVAL,
			"parent_checkpoint is not supported: a checkpoint names its own parent");
	task = task_new(shim, request->id, request->bundle);
	if (create_or_undo(task, request, &init, err) < 0)
		return bh_err_result(err);
	malloc_trim(0);
	*out = bh_take(&init);
	return 0;
}

int task_start(struct proc *init, struct bh_err *err)
{
	Task__TaskStart event = TASK__TASK_START__INIT;
	struct task *task = init->task;
	bh_guard(&init->operation);

	/* Its stand-in may have been killed, which the sandbox can be slower to notice. */
	if (proc_await_exit(init, 0))
		return container_refuse(CONTAINER_STOPPED, err);
	if (runc_container_start(init->base.container, err) < 0)
		return bh_err_result(err);
	event.container_id = task->id;
	event.pid = init->pid;
	publisher_send(task->shim->publisher, "/tasks/start", &event);
	return 0;
}

int task_pause(struct proc *init, struct bh_err *err)
{
	Task__TaskPaused event = TASK__TASK_PAUSED__INIT;
	struct task *task = init->task;
	bh_guard(&init->operation);

	if (runc_container_pause(init->base.container, err) < 0)
		return bh_err_result(err);
	event.container_id = task->id;
	publisher_send(task->shim->publisher, "/tasks/paused", &event);
	return 0;
}

int task_resume(struct proc *init, struct bh_err *err)
{
	Task__TaskResumed event = TASK__TASK_RESUMED__INIT;
	struct task *task = init->task;
	bh_guard(&init->operation);

	if (runc_container_resume(init->base.container, err) < 0)
		return bh_err_result(err);
	event.container_id = task->id;
	publisher_send(task->shim->publisher, "/tasks/resumed", &event);
	return 0;
}

static int remove_task(struct task *task, bool force, struct proc **out, struct bh_err *err)
{
	bh_guard(&task->life);
	bh_auto(proc_releasep) struct proc *init = task_init(task);
	Task__TaskDelete event = TASK__TASK_DELETE__INIT;

	if (!init)
		return task_refuse_unknown(task->id, err);
	if (!force && process_has_started(init->base.process) && !proc_await_exit(init, 0))
		return bh_refuse(err, EBUSY, "cannot delete a running process");
	if (runc_container_delete(init->base.container, err) < 0 || unmount_rootfs(task, err) < 0)
		return bh_err_result(err);
	proc_await_exit(init, BH_FOREVER);
	exec_delete_all(init);

	event.container_id = task->id;
	event.pid = init->pid;
	event.exit_status = init->exit_status;
	event.exited_at = &init->exited_at;
	publisher_send(task->shim->publisher, "/tasks/delete", &event);
	proc_close_streams(init);
	task_delist(task);
	*out = bh_take(&init);
	return 0;
}

/* It cancels a Create that the caller has given up on, which would otherwise leave a guest. */
int task_delete(struct shim *shim, const char *id, bool force, struct proc **out,
		struct bh_err *err)
{
	bh_auto(task_releasep) struct task *task = NULL;

	if (task_find(shim, id, &task, err) < 0)
		return bh_err_result(err);
	task_cancel(task);
	return remove_task(task, force, out, err);
}
