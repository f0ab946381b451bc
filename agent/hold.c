#include "agent/hold.h"

#include <linux/magic.h>
#include <sched.h>
#include <sys/vfs.h>

#include "agent/boot/boot.h"
#include "agent/child.h"
#include "agent/clock.h"
#include "agent/container/container.h"
#include "agent/container/init.h"
#include "agent/events.h"
#include "agent/net/net.h"
#include "agent/share/mount.h"
#include "agent/stream.h"
#include "base/alloc.h"
#include "base/file.h"
#include "base/log.h"
#include "base/message.h"
#include "base/path.h"
#include "base/process.h"
#include "protocol/vm.h"

static struct ttrpc_call *pending; /* the Hold that waits for its job */
static bool preparing;		   /* that job runs, even if its call has been given up */
static int share_lock_fd = -1;
static bool held;

/* Frozen processes run no instruction in a restored guest before it has its own entropy. */
static int set_held(bool wanted, struct bh_err *err)
{
	if (bh_write_setting(AT_FDCWD, GROUP_PARENT "/cgroup.freeze", wanted ? "1" : "0", err) < 0)
		return bh_err_result(err);
	held = wanted;
	streams_hold(held);
	events_hold(held);
	return 0;
}

/* The sync lets the disk stand alone. It comes first, as it may need a container's own daemon. */
static int prepare(const void *unused, void **reply, struct bh_err *err)
{
	if (share_unmount(share_lock_fd, err) < 0)
		return bh_err_result(err);
	sync();
	return 0;
}

static void prepared(void *unused, const void *reply, const struct bh_err *failure)
{
	struct bh_err err;

	preparing = false;
	if (pending && !failure && set_held(true, &err) < 0)
		failure = &err;
	if (!held)
		bh_closep(&share_lock_fd);
	container_answer(&pending, failure);
}

int hold_begin(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	struct agent_job job = { .run = prepare };

	if (held || preparing)
		return bh_refuse(err, EBUSY, "the guest is already being saved");
	job.keep_fd = share_lock_fd = share_open_lock(err);
	if (share_lock_fd < 0 || job_start(&job, prepared, NULL, err) < 0) {
		bh_closep(&share_lock_fd);
		return bh_err_result(err);
	}
	preparing = true;
	pending = call;
	return TTRPC_LATER;
}

static int release(struct bh_err *err)
{
	struct bh_err overtaken;

	bh_err_set(&overtaken, ECANCELED, false, "the guest was released before it was held");
	container_answer(&pending, &overtaken);
	if (!held)
		return 0;
	share_close_lock(&share_lock_fd);
	return set_held(false, err);
}

int hold_release(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	return release(err);
}

static int sync_all(const void *unused, void **reply, struct bh_err *err)
{
	sync();
	return 0;
}

int hold_sync(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	return agent_job_answer(call, &(struct agent_job){ .run = sync_all }, err);
}

/* Any file system but a tmpfs could keep us waiting for a process that is frozen. */
static int open_tmpfs_folder(const struct agent_container *container, const char *folder)
{
	bh_auto(bh_freep) char *root = bh_format("/proc/%d/root", container->init->child.pid);
	bh_auto(bh_closep) int root_fd = open(root, O_PATH | O_CLOEXEC);
	bh_auto(bh_closep) int fd = bh_open_in_root(root_fd, folder, O_PATH | O_DIRECTORY);
	struct statfs found;

	if (fd >= 0 && (fstatfs(fd, &found) < 0 || found.f_type != TMPFS_MAGIC))
		return -ENOTSUP;
	return bh_take_fd(&fd);
}

static int put_file(const Agent__File *file, struct bh_err *err)
{
	struct agent_container *container = container_find_running(file->container, err);
	const char *name = basename(file->path);
	bh_auto(bh_freep) char *folder = bh_format("%.*s", (int)(name - file->path), file->path);
	bh_auto(bh_closep) int dir_fd = -1;

	if (!container)
		return bh_err_result(err);
	dir_fd = open_tmpfs_folder(container, folder);
	if (dir_fd < 0)
		return bh_fail(err, -dir_fd, "open the tmpfs %s", folder);
	if (bh_replace_file(dir_fd, name, file->content.data, file->content.len, 0444, err) < 0)
		return bh_err_result(err);
	if (fchmodat(dir_fd, name, 0444, 0) < 0) /* whatever our umask */
		return bh_fail(err, errno, "chmod %s", file->path);
	return 0;
}

int hold_put_file(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	return put_file(request, err);
}

/* A container that has ended needs no name. */
static int rename_container(const Agent__Hostname *wanted, struct bh_err *err)
{
	bh_auto(bh_closep) int own_fd = open("/proc/self/ns/uts", O_RDONLY | O_CLOEXEC);
	struct agent_container *container = container_find_running(wanted->container, err);
	int result = 0;

	if (!container ||
	    (own_fd >= 0 && setns(container->init->pidfd, CLONE_NEWUTS) < 0 && errno == ESRCH))
		return 0;
	if (own_fd < 0 || sethostname(wanted->name, strlen(wanted->name)) < 0)
		result = bh_fail(err, errno, "set the hostname");
	setns(own_fd, CLONE_NEWUTS);
	if (wanted->tell_init)
		bh_process_signal(container->init->pidfd, INIT_SIGNAL_RENAMED);
	return result;
}

static int take_identity(const Agent__AttachRequest *request, struct bh_err *err)
{
	if (guest_reseed(&request->entropy, err) < 0 || clock_start(request->realtime_ns, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < request->n_files; i++)
		if (put_file(request->files[i], err) < 0) /* the container has changed its mounts */
			bh_warn("%s", err->text);
	for (size_t i = 0; i < request->n_hostnames; i++)
		if (rename_container(request->hostnames[i], err) < 0)
			return bh_err_result(err);
	return 0;
}

int hold_attach(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(bh_message_freep) Agent__Attachment *reply =
		bh_message_new(&agent__attachment__descriptor);
	const Agent__AttachRequest *request = message;

	if (!held)
		return bh_refuse(err, EBUSY, "the guest was not held when it was saved");
	bh_log_config.level = request->debug ? BH_LOG_DEBUG : BH_LOG_WARNING;
	if (take_identity(request, err) < 0)
		return bh_err_result(err);
	net_forget_host();
	streams_detach(reply);
	events_rewind(request->last_event);
	return release(err) < 0 ? bh_err_result(err) : ttrpc_reply(call, reply);
}
