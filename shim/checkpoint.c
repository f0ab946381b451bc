/* A task's checkpoint. Its restore is a Create that names one, and a Start. */
#include "sandbox/checkpoint.h"

#include "protocol.h"
#include "shim.h"

#define OPTIONS_TYPE "containerd.runc.v1.CheckpointOptions"

/* containerd sends runc's options, or for some clients none. */
static int parse_options(const Task__Any *any, Task__CheckpointOptions **out, struct bh_err *err)
{
	bh_auto(bh_message_freep) Task__CheckpointOptions *given = NULL;

	if (!any || any->value.len == 0) {
		*out = bh_message_new(&task__checkpoint_options__descriptor);
		return 0;
	}
	if (bh_streq(basename(any->type_url), OPTIONS_TYPE))
		given = wire_unpack(&task__checkpoint_options__descriptor, any->value.data,
				    any->value.len);
	if (!given)
		return bh_refuse(err, EINVAL,
				 "the checkpoint's options are not a valid " OPTIONS_TYPE);
	if (*given->cgroups_mode && !bh_streq(given->cgroups_mode, "soft"))
		return bh_refuse(err, EINVAL, "the cgroups mode %s is not supported",
				 given->cgroups_mode);
	for (size_t i = 0; i < given->n_empty_namespaces; i++)
		if (!bh_streq(given->empty_namespaces[i], "network"))
			return bh_refuse(err, EINVAL,
					 "a checkpoint cannot leave out the %s namespace",
					 given->empty_namespaces[i]);
	*out = bh_take(&given);
	return 0;
}

/* Without the operation lock: a dump has no time limit, and must not hold up the task's exit. */
int task_checkpoint(struct proc *init, const Task__CheckpointRequest *request, struct bh_err *err)
{
	bh_auto(bh_message_freep) Task__CheckpointOptions *given = NULL;
	Task__TaskCheckpointed event = TASK__TASK_CHECKPOINTED__INIT;
	Checkpoint__Options options = CHECKPOINT__OPTIONS__INIT;
	Agent__CriuFeatures features = AGENT__CRIU_FEATURES__INIT;

	if (parse_options(request->options, &given, err) < 0)
		return bh_err_result(err);
	if (request->path[0] != '/')
		return bh_refuse(err, EINVAL, "\"%s\" is not an absolute path", request->path);
	features.has_tcp_established = features.tcp_established = given->open_tcp;
	features.has_ext_unix_sk = features.ext_unix_sk = given->external_unix_sockets;
	features.has_shell_job = features.shell_job = given->terminal;
	features.has_file_locks = features.file_locks = given->file_locks;
	options.features = &features;
	options.image_path = request->path;
	options.work_path = *given->work_path ? given->work_path : NULL;
	options.has_leave_running = options.leave_running = !given->exit;
	if (container_checkpoint(proc_container(init), &options, -1, err) < 0)
		return bh_err_result(err);
	event.container_id = init->task->id;
	publisher_send(init->task->shim->publisher, "/tasks/checkpointed", &event);
	return 0;
}
