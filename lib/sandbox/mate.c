#include "sandbox/mate.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/message.h"
#include "oci/spec.h"
#include "policy/file.h"
#include "sandbox/internal.h"
#include "sandbox/record.h"

static bool adds_to(const char *name, const char *present)
{
	return name && *name && !bh_streq(name, present);
}

/*
 * A container with no policy comes under the sandbox's. One with another would need a second gate.
 */
int mate_check(const struct sandbox *sandbox, const char *policy, const Oci__Spec *spec,
	       struct bh_err *err)
{
	const char *annotation = oci_annotation(spec, POLICY_ANNOTATION);
	const Oci__Namespace *pids = oci_find_namespace(spec, "pid");

	if (!adds_to(policy, sandbox->settings->policy) &&
	    !adds_to(annotation, oci_annotation(sandbox->spec, POLICY_ANNOTATION)))
		return 0;
	return bh_refuse_as(
		err, BH_ERR_DENIED, sandbox->enforcer || (pids && pids->path) ? EPERM : EXDEV,
		"it would share the virtual machine of %s, whose policy differs: give both the same, or this one none",
		sandbox->id);
}

/* The record names no supervisor, so destroying it leaves the sandbox alone. */
static int save_cgroup_record(int dir_fd, const struct cgroup *cgroup, struct bh_err *err)
{
	State__Sandbox record = STATE__SANDBOX__INIT;

	record.cgroup = (Cgroup__Record *)cgroup_record(cgroup);
	return sandbox_record_save(dir_fd, &record, err);
}

int mate_join(struct container *container, int dir_fd, bool systemd_cgroup, struct bh_err *err)
{
	const struct cgroup_config cgroup = { container->spec->linux_->cgroups_path, container->id,
					      systemd_cgroup };
	bh_guard(&container->operation);

	if (sandbox_await_ready(container->sandbox, err) < 0 ||
	    cgroup_plan(&cgroup, &container->cgroup, err) < 0 ||
	    save_cgroup_record(dir_fd, container->cgroup, err) < 0)
		return bh_err_result(err);
	return annex_enter(container, err);
}

void mate_drain_network(struct container *container)
{
	bh_auto(process_releasep) struct process *init =
		process_find(container->sandbox, container->number);
	bool killed;

	pthread_mutex_lock(&container->sandbox->lock);
	killed = !init || init->killed;
	pthread_mutex_unlock(&container->sandbox->lock);
	if (!killed)
		annex_drain(container);
}

/* Whenever we may die, each of the two cgroups is in one record, and we are in at least one. */
int mate_inherit(struct container *heir, int dir_fd, struct bh_err *err)
{
	bh_auto(bh_message_freep) State__Sandbox *record = NULL;
	struct sandbox *sandbox = heir->sandbox;
	bh_guard(&heir->operation);

	if (sandbox_check_running(sandbox, err) < 0 ||
	    sandbox_record_load(sandbox->dir_fd, &record, err) < 0)
		return bh_err_result(err);
	if (!record)
		return bh_refuse(err, ENOENT, "the sandbox's record has gone");
	bh_message_free(record->cgroup);
	record->cgroup = bh_message_copy(cgroup_record(heir->cgroup));
	if (sandbox_record_save(dir_fd, record, err) < 0)
		return bh_err_result(err);
	heir->owns_cgroup = true;
	if (resources_pass_to(sandbox->resources, sandbox->vm, heir->number, heir->cgroup, err) <
		    0 ||
	    save_cgroup_record(sandbox->dir_fd, heir->cgroup, err) < 0)
		return bh_err_result(err);
	return dup3(dir_fd, sandbox->dir_fd, O_CLOEXEC) < 0 ? bh_fail(err, errno, "keep the folder")
							    : 0;
}

/* Returns the cgroup of a container's own host processes, or NULL if they are in the sandbox's. */
static struct cgroup *own_cgroup(const struct container *container)
{
	return container->owns_cgroup ? NULL : container->cgroup;
}

int container_adopt(struct container *container, pid_t pid, struct bh_err *err)
{
	struct cgroup *own = own_cgroup(container);

	return own ? cgroup_add(own, pid, err) : sandbox_adopt(container->sandbox, pid, err);
}

int container_adopt_now(struct container *container, pid_t pid, struct bh_err *err)
{
	return resources_finish_adopting(container->sandbox->resources, err)
		       ?: container_adopt(container, pid, err);
}

void container_show_oom(struct container *container)
{
	struct cgroup *own = own_cgroup(container);
	struct bh_err err;

	if (!own)
		resources_report_oom(container->sandbox->resources);
	else if (container->oom_kills == 0 && cgroup_stage_oom(own, &err) < 0)
		bh_warn("show an OOM kill in the host's cgroup: %s", err.text);
}
