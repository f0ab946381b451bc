/* Which containers share a guest. */

#include "base/file.h"
#include "base/log.h"
#include "oci/spec.h"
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

int pod_new(struct task *task, struct sandbox **out, struct bh_err *err)
{
	struct shim *shim = task->shim;

	if (!bh_streq(task->id, shim->invocation->id))
		return bh_refuse(err, EINVAL,
				 "this shim serves the sandbox %s, and %s is not in it",
				 shim->invocation->id, task->id);
	*out = sandbox_new(&(struct sandbox_listener){ .oom = report_oom }, shim);
	return 0;
}

int pod_join(struct shim *shim, const char *id, struct sandbox **out, struct bh_err *err)
{
	bh_auto(proc_releasep) struct proc *pause = NULL;

	if (!bh_streq(id, shim->invocation->id) || task_find_init(shim, id, &pause, err) < 0 ||
	    proc_await_exit(pause, 0))
		return bh_refuse(err, EBUSY, "its pod's sandbox, %s, is not running", id);
	*out = sandbox_hold(pause->base.container->sandbox);
	return 0;
}
