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
	bh_auto(proc_releasep) struct proc *first = NULL;
	Task__TaskOOM event = TASK__TASK_OOM__INIT;
	bh_auto(bh_freep) char *path = NULL;
	struct shim *shim = context;
	struct bh_err err;

	if (proc_find(shim, container_id(container), "", true, &first, &err) < 0)
		return;
	event.container_id = first->task->id;
	publisher_send_once(shim->publisher, "/tasks/oom", &event);
	if (atomic_exchange(&first->task->had_oom, true))
		return;
	path = bh_format("%s/oom", first->task->bundle);
	if (bh_replace_file(AT_FDCWD, path, "", 0, 0644, &err) < 0)
		bh_warn("record an OOM kill: %s", err.text);
}

static int start_pod(struct task *task, const struct options *options, struct bh_err *err)
{
	struct sandbox_config config = { .oom = report_oom, .context = task->shim };
	struct settings *settings = NULL;

	if (!bh_streq(task->id, task->shim->invocation->id))
		return bh_refuse(err, EINVAL,
				 "this shim serves the sandbox %s, and %s is not in it",
				 task->shim->invocation->id, task->id);
	if (settings_load(options->config_path, NULL, &settings, err) < 0)
		return bh_err_result(err);
	config.settings = settings;
	task->pod = bh_new(struct pod);
	task->pod->references = 1;
	task->pod->settings = settings;
	task->pod->sandbox = sandbox_new(&config);
	return 0;
}

static int join_pod(struct task *task, const char *sandbox_id, struct bh_err *err)
{
	bh_auto(proc_releasep) struct proc *pause = NULL;

	if (!bh_streq(sandbox_id, task->shim->invocation->id) ||
	    proc_find(task->shim, sandbox_id, "", false, &pause, err) < 0 ||
	    proc_phase(pause) == PROC_EXITED)
		return bh_refuse(err, EBUSY, "its pod's sandbox, %s, is not running", sandbox_id);
	task->pod = pause->task->pod;
	atomic_fetch_add(&task->pod->references, 1);
	return 0;
}

int pod_assign(struct task *task, const Oci__Spec *spec, const struct options *options,
	       struct bh_err *err)
{
	const char *joined = pod_joined_by(task->shim->invocation, spec);

	return joined ? join_pod(task, joined, err) : start_pod(task, options, err);
}

void pod_release(struct pod *pod)
{
	if (!pod || atomic_fetch_sub(&pod->references, 1) > 1)
		return;
	sandbox_free(pod->sandbox);
	settings_free(pod->settings);
	free(pod);
}
