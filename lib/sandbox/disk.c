#include "sandbox/disk.h"

#include <fcntl.h>

#include "base/log.h"
#include "disk/stack.h"
#include "sandbox/internal.h"
#include "sandbox/record.h"

int sandbox_check_disk(struct sandbox *sandbox, struct bh_err *err)
{
	if (!sandbox->disk.first_layers)
		return bh_refuse(err, EINVAL, "the sandbox was started without a disk");
	return sandbox_check_running(sandbox, err);
}

/* Needs the disk's lock. */
static int lend(struct sandbox *sandbox, const Sandbox__V1__Disk *layers, struct bh_err *err)
{
	if (vm_set_disk(sandbox->vm, layers->folder, layers->layers, layers->n_layers, err) < 0)
		return guest_explain(sandbox, err);
	sandbox->disk.plugged = true;
	return 0;
}

int sandbox_set_disk(struct sandbox *sandbox, const Sandbox__V1__Disk *layers, struct bh_err *err)
{
	bh_guard(&sandbox->disk.lock);

	return sandbox_check_disk(sandbox, err) ?: lend(sandbox, layers, err);
}

/* A fork skips this, since it takes longer the more the disk holds. */
static int check_layers(const Sandbox__V1__Disk *layers, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = open(layers->folder, O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0)
		return bh_fail(err, errno, "open %s", layers->folder);
	return disk_stack_check(&(struct disk_stack){ fd, layers->layers, layers->n_layers }, err);
}

int sandbox_mount_disk(struct sandbox *sandbox, struct bh_err *err)
{
	bh_guard(&sandbox->disk.lock);
	const Sandbox__V1__Disk *layers = sandbox->disk.first_layers;

	if (!sandbox->disk.plugged &&
	    (check_layers(layers, err) < 0 || lend(sandbox, layers, err) < 0))
		return bh_err_result(err);
	return agent_mount_disk(sandbox->agent, err);
}

int sandbox_measure_disk(struct sandbox *sandbox, Disk__Usage **out, struct bh_err *err)
{
	if (sandbox_check_disk(sandbox, err) < 0 || sandbox_await_ready(sandbox, err) < 0)
		return bh_err_result(err);
	return agent_measure_disk(sandbox->agent, out, err);
}

static void stop_disk(struct sandbox *sandbox)
{
	bh_guard(&sandbox->disk.lock);
	struct bh_err err;

	if (sandbox->disk.stopped || sandbox_check_running(sandbox, &err) < 0)
		return;
	sandbox->disk.stopped = true;
	if (agent_stop_disk(sandbox->agent, &err) < 0)
		bh_warn("the disk may lack what was not synced: %s", err.text);
	else
		unlinkat(sandbox->dir_fd, SANDBOX_DISK_UNSYNCED, 0);
}

void sandbox_abandon_disk(struct sandbox *sandbox)
{
	sandbox->disk.plugged = false;
}

void sandbox_stop_disk(struct sandbox *sandbox)
{
	if (sandbox->disk.plugged)
		stop_disk(sandbox);
}
