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

void task_release(struct task *task)
{
	if (atomic_fetch_sub(&task->references, 1) > 1)
		return;
	container_release(task->container);
	pod_release(task->pod);
	free(task->bundle);
	free(task->id);
	free(task);
}

static struct proc *new_task(struct shim *shim, const Task__CreateRequest *request)
{
	struct task *task = bh_new(struct task);
	Task__Io io = TASK__IO__INIT;

	task->shim = shim;
	task->id = bh_strdup(request->id);
	task->bundle = bh_strdup(request->bundle);
	pthread_mutex_init(&task->life, NULL);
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

static int create_container(struct proc *first, Oci__Spec **spec, const struct options *options,
			    char *checkpoint_path, struct standin *standin, struct bh_err *err)
{
	Checkpoint__Options restore = CHECKPOINT__OPTIONS__INIT;
	struct task *task = first->task;
	const Oci__Namespace *pids = oci_find_namespace(*spec, "pid");
	bh_auto(bh_freep) char *root = task_state_root(task->bundle);
	struct container_config config = {
		.bundle = task->bundle,
		.standin = standin,
		.systemd_cgroup = options->systemd_cgroup ||
				  names_systemd_unit((*spec)->linux_->cgroups_path),
		.no_new_keyring = options->no_new_keyring,
		.restore = *checkpoint_path ? &restore : NULL,
	};

	restore.image_path = checkpoint_path;
	task->has_own_pids = pids && !pids->path;
	if (proc_spawn(first, (*spec)->process, standin, err) < 0 ||
	    state_create(root, task->id, &config.state, err) < 0)
		return bh_err_result(err);
	config.spec = bh_take(spec);
	return container_create(task->pod->sandbox, &config, &task->container, err);
}

static void publish_creation(const struct proc *first, const Task__CreateRequest *request)
{
	Task__TaskCreate event = TASK__TASK_CREATE__INIT;

	event.container_id = request->id;
	event.bundle = request->bundle;
	event.n_rootfs = request->n_rootfs;
	event.rootfs = request->rootfs;
	event.io = first->io;
	event.checkpoint = request->checkpoint;
	event.pid = first->pid;
	publisher_send(first->task->shim->publisher, "/tasks/create", &event);
}

static int create(struct proc *first, const Task__CreateRequest *request, struct bh_err *err)
{
	bh_auto(standin_abandon) struct standin standin = STANDIN_NONE;
	bh_auto(options_free) struct options options = { 0 };
	bh_auto(bh_message_freep) Oci__Spec *spec = NULL;
	struct task *task = first->task;
	bh_guard(&first->operation);

	/* containerd 2.0 runs no `start` for a pod's members, so their address is saved here. */
	if (options_parse(request->options, &options, err) < 0 ||
	    load_spec(request, &spec, err) < 0 || pod_assign(task, spec, &options, err) < 0 ||
	    address_save(task->bundle, task->shim->address, err) < 0)
		return bh_err_result(err);
	task->has_rootfs_mounts = request->n_rootfs > 0;
	if (rootfs_mount(task->bundle, request->rootfs, request->n_rootfs, err) < 0 ||
	    create_container(first, &spec, &options, request->checkpoint, &standin, err) < 0 ||
	    proc_follow(first, &standin, container_number(task->container), err) < 0)
		return bh_err_result(err);
	publish_creation(first, request);
	proc_set_phase(first, PROC_CREATED);
	return 0;
}

static int dismantle(struct task *task, struct bh_err *err)
{
	if (task->container && container_delete(task->container, err) < 0)
		return bh_err_result(err);
	return task->has_rootfs_mounts ? rootfs_unmount(task->bundle, err) : 0;
}

static int create_or_undo(struct proc *first, const Task__CreateRequest *request,
			  struct bh_err *err)
{
	bh_guard(&first->task->life);
	struct bh_err later;

	if (proc_enlist(first, err) < 0)
		return bh_err_result(err);
	if (create(first, request, err) == 0)
		return 0;
	if (dismantle(first->task, &later) < 0)
		bh_warn("clean up after a failed create: %s", later.text);
	proc_delist(first);
	return bh_err_result(err);
}

int task_create(struct shim *shim, const Task__CreateRequest *request, struct proc **out,
		struct bh_err *err)
{
	bh_auto(proc_releasep) struct proc *first = NULL;

	if (oci_check_id(request->id, err) < 0)
		return bh_err_result(err);
	if (request->bundle[0] != '/')
		return bh_refuse(err, EINVAL, "the bundle \"%s\" is not an absolute path",
				 request->bundle);
	if (*request->parent_checkpoint)
		return bh_refuse(
			err, EINVAL,
			"parent_checkpoint is not supported: a checkpoint names its own parent");
	first = new_task(shim, request);
	if (create_or_undo(first, request, err) < 0)
		return bh_err_result(err);
	malloc_trim(0);
	*out = bh_take(&first);
	return 0;
}

int task_start(struct proc *first, struct bh_err *err)
{
	Task__TaskStart event = TASK__TASK_START__INIT;
	struct task *task = first->task;
	bh_guard(&first->operation);

	/* Its stand-in may have been killed, which the sandbox can be slower to notice. */
	if (proc_phase(first) == PROC_EXITED)
		return container_refuse_start(CONTAINER_STOPPED, err);
	if (container_start(task->container, err) < 0)
		return bh_err_result(err);
	proc_set_phase(first, PROC_RUNNING);
	event.container_id = task->id;
	event.pid = first->pid;
	publisher_send(task->shim->publisher, "/tasks/start", &event);
	return 0;
}

int task_pause(struct proc *first, struct bh_err *err)
{
	Task__TaskPaused event = TASK__TASK_PAUSED__INIT;
	struct task *task = first->task;
	bh_guard(&first->operation);

	if (container_pause(task->container, err) < 0)
		return bh_err_result(err);
	event.container_id = task->id;
	publisher_send(task->shim->publisher, "/tasks/paused", &event);
	return 0;
}

int task_resume(struct proc *first, struct bh_err *err)
{
	Task__TaskResumed event = TASK__TASK_RESUMED__INIT;
	struct task *task = first->task;
	bh_guard(&first->operation);

	if (container_resume(task->container, err) < 0)
		return bh_err_result(err);
	event.container_id = task->id;
	publisher_send(task->shim->publisher, "/tasks/resumed", &event);
	return 0;
}

/* It waits for a Create that the caller has given up on, which would otherwise leave a guest. */
int task_delete(struct proc *first, bool force, struct bh_err *err)
{
	Task__TaskDelete event = TASK__TASK_DELETE__INIT;
	struct task *task = first->task;
	bh_guard(&task->life);

	if (proc_check_listed(first, err) < 0)
		return bh_err_result(err);
	if (!force && proc_phase(first) == PROC_RUNNING)
		return bh_refuse(err, EBUSY, "cannot delete a running process");
	if (dismantle(task, err) < 0)
		return bh_err_result(err);
	proc_await_exit(first);
	exec_delete_all(task);

	event.container_id = task->id;
	event.pid = first->pid;
	event.exit_status = first->exit_status;
	event.exited_at = &first->exited_at;
	publisher_send(task->shim->publisher, "/tasks/delete", &event);
	proc_delist(first);
	return 0;
}
