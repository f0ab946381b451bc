/* Runs further processes in a container: the handler of Exec. */
#include <sched.h>

#include "agent/container/container.h"
#include "agent/events.h"
#include "base/path.h"

#define JOINED_NAMESPACES                                                             \
	(CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP | \
	 CLONE_NEWTIME | CLONE_NEWNET)

static void exec_launched(struct process *process, const struct bh_err *err)
{
	process->announced = !err;
	container_answer(&process->call, err);
}

static void exec_stopped(struct process *process)
{
	Agent__OutputOffsets output;

	if (!process->monitored)
		return;
	output = process_output_offsets(process);
	events_post_stop(process->number, &output);
}

static const struct process_ops exec_ops = {
	.launched = exec_launched,
	.stopped = exec_stopped,
	.exited = container_process_exited,
};

/* Fills in what an exec leaves unset from the container's init, as runc does. */
static void inherit(Oci__Process *process, const Oci__Process *init)
{
	process->capabilities = process->capabilities ?: init->capabilities;
	process->scheduler = process->scheduler ?: init->scheduler;
	process->io_priority = process->io_priority ?: init->io_priority;
	process->exec_cpu_affinity = process->exec_cpu_affinity ?: init->exec_cpu_affinity;
	if (!process->has_oom_score_adj)
		process->oom_score_adj = init->oom_score_adj;
	if (process->n_rlimits == 0) {
		process->rlimits = init->rlimits;
		process->n_rlimits = init->n_rlimits;
	}
	if (!process->user->has_umask) {
		process->user->has_umask = init->user->has_umask;
		process->user->umask = init->user->umask;
	}
}

/*
 * Opens the cgroup for an exec: the named one, or else that of the init. A container that
 * runs systemd or dockerd has left its top cgroup, which then accepts no process.
 */
static int open_cgroup(const struct agent_container *container, const char *path,
		       struct bh_err *err)
{
	int fd;

	if (!path || !*path)
		return group_open_home_of(&container->group, container->init->child.pid, err);
	fd = bh_open_in_root(container->group.fd, path, O_RDONLY | O_DIRECTORY);
	return fd < 0 ? bh_fail(err, -fd, "open cgroup %s", path) : fd;
}

int container_handle_exec(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Agent__ExecRequest *request = message;
	bh_auto(process_freep) struct process *process =
		process_new(request->process, request->stdio);
	struct agent_container *container = container_find_running(request->container, err);
	Oci__Process spec = *request->spec;
	Oci__User user = *spec.user;
	struct launch launch = { .process = &spec, .options = request->options, .joined_count = 1 };
	bh_auto(bh_closep) int cgroup_fd = -1;

	if (!container)
		return bh_err_result(err);
	if (!container->built)
		return bh_refuse(err, EBUSY, "the container is yet to be restored: start it first");
	spec.user = &user;
	inherit(&spec, container->request->spec->process);
	launch.cgroup_fd = cgroup_fd = open_cgroup(container, request->cgroup, err);
	launch.joined[0].pidfd = container->init->pidfd;
	launch.joined[0].type =
		JOINED_NAMESPACES | (container->has_user_namespace ? CLONE_NEWUSER : 0);
	process->ops = &exec_ops;
	process->discards_late_output = request->options && request->options->discard_late_output;
	process->confirms_input = request->options && request->options->confirm_input;
	process->monitored = request->options && request->options->suspendable;
	if (cgroup_fd < 0 || container_launch(container, process, &launch, err) < 0)
		return bh_err_result(err);
	bh_take(&process)->call = call;
	return TTRPC_LATER;
}
