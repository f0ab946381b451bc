/* Which containers share a guest. */

#include "address.h"
#include "base/file.h"
#include "base/log.h"
#include "oci/spec.h"
#include "runc/mates.h"
#include "sandbox/mate.h"
#include "shim.h"

/*
 * Each caller overwrites its own annotations, but may pass a tenant's copy of the other's through.
 * Only containerd has an address.
 */
const char *pod_joined_by(const struct invocation *invocation, const Oci__Spec *spec)
{
	bool containerd = *invocation->caller_address;
	const char *type = oci_annotation(spec, containerd ? "io.kubernetes.cri.container-type"
							   : "io.kubernetes.cri-o.ContainerType");

	if (!bh_streq(type, "container"))
		return NULL;
	return oci_annotation(spec, containerd ? "io.kubernetes.cri.sandbox-id"
					       : "io.kubernetes.cri-o.SandboxID");
}

/* containerd learns of it from the event, and CRI-O from the file. */
static void report_oom(void *context, struct container *container)
{
	bh_auto(task_releasep) struct task *task = NULL;
	Task__TaskOOM event = TASK__TASK_OOM__INIT;
	bh_auto(bh_freep) char *path = NULL;
	struct shim *shim = context;
	struct bh_err err;

	if (task_find(shim, container_id(container), &task, &err) < 0)
		return;
	event.container_id = task->id;
	publisher_send_once(shim->publisher, "/tasks/oom", &event);
	if (atomic_exchange(&task->had_oom, true))
		return;
	path = bh_format("%s/oom", task->bundle);
	if (bh_replace_file(AT_FDCWD, path, "", 0, 0644, &err) < 0)
		bh_warn("record an OOM kill: %s", err.text);
}

static int join_pod(struct shim *shim, const char *id, struct sandbox **out, struct bh_err *err)
{
	bh_auto(proc_releasep) struct proc *pause = NULL;

	if (!bh_streq(id, shim->invocation->id) || task_find_init(shim, id, &pause, err) < 0 ||
	    proc_await_exit(pause, 0))
		return bh_refuse(err, EBUSY, "its pod's sandbox, %s, is not running", id);
	*out = sandbox_hold(pause->base.container->sandbox);
	return 0;
}

/* Gives a reference to the sandbox of the live task with that stand-in, or NULL. */
static struct sandbox *find_sandbox(struct shim *shim, pid_t pid)
{
	bh_guard(&shim->lock);

	for (const struct task *task = shim->tasks; pid && task; task = task->next)
		if (task->init && task->init->pid == pid && !task->init->exited)
			return sandbox_hold(task->init->base.container->sandbox);
	return NULL;
}

int pod_choose(struct task *task, const Oci__Spec *spec, const struct settings *settings,
	       struct sandbox **out, enum runc_role *role, struct bh_err *err)
{
	bh_auto(sandbox_releasep) struct sandbox *wanted = NULL;
	struct shim *shim = task->shim;
	const char *pod = pod_joined_by(shim->invocation, spec);

	*role = RUNC_POD_MEMBER;
	if (pod)
		return join_pod(shim, pod, out, err);
	wanted = find_sandbox(shim, mates_wanted_pid(spec));
	if (!wanted && !bh_streq(task->id, shim->invocation->id))
		return bh_refuse(err, EINVAL,
				 "this shim serves the sandbox %s, and %s is not in it",
				 shim->invocation->id, task->id);
	*role = wanted && mate_check(wanted, settings->policy, spec, err) == 0 ? RUNC_MATE
									       : RUNC_OWNER;
	if (wanted && *role != RUNC_MATE && err->code != EXDEV)
		return bh_err_result(err);
	*out = *role == RUNC_MATE
		       ? bh_take(&wanted)
		       : sandbox_new(&(struct sandbox_listener){ .oom = report_oom }, shim);
	return 0;
}

/* containerd keeps the bundles of a namespace side by side, each under its container's id. */
char *pod_find_mate_address(const struct invocation *invocation, const Oci__Spec *spec)
{
	bh_auto(bh_freep) char *parent = bh_format("%s/..", invocation->bundle);
	pid_t pid = mates_wanted_pid(spec);
	bh_auto(bh_close_dirp) DIR *bundles = pid ? opendir(parent) : NULL;
	struct bh_err ignored; /* it is another runtime's, or is going */
	char *address = NULL;

	for (const struct dirent *entry; bundles && !address && (entry = bh_next_entry(bundles));) {
		bh_auto(bh_freep) char *bundle = bh_format("%s/%s", parent, entry->d_name);
		bh_auto(bh_freep) char *root = task_state_root(bundle);
		bh_auto(state_freep) struct state *state = NULL;

		if (state_find(root, mates_is_wanted, &pid, &state))
			address_load(bundle, &address, &ignored);
	}
	return address;
}
