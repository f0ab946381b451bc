#include "agent/checkpoint/restore.h"

#include <inttypes.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>

#include "agent/agent.h"
#include "agent/boot/boot.h"
#include "agent/checkpoint/criu.h"
#include "agent/checkpoint/external.h"
#include "agent/checkpoint/x86/cpu.h"
#include "agent/container/sysctl.h"
#include "agent/container/terminal.h"
#include "agent/mounts/mount.h"
#include "agent/mounts/submounts.h"
#include "agent/share/change_feed.h"
#include "base/alloc.h"
#include "base/file.h"
#include "base/message.h"
#include "base/process.h"
#include "oci/spec.h"

/*
 * The pids that a restore needs: ours, criu's, its user namespace helper's, tar's, gzip's and
 * spares.
 */
#define HELPER_PIDS 8
#define PIDS_LIMIT_MAX (UINT64_C(1) << 22)

struct restoration {
	const struct agent_container *container;
	int *master_fd;
};

static int apply_sysctls_inside(const struct agent_container *container, pid_t pid,
				struct bh_err *err)
{
	bh_auto(bh_closep) int pidfd = bh_process_open(pid);

	if (setns(pidfd, CLONE_NEWUTS | (container->has_user_namespace ? CLONE_NEWUSER : 0)) < 0)
		return bh_fail(err, errno, "enter the container's namespaces");
	return sysctl_apply(container->request->spec, SYSCTL_GUEST, err);
}

/*
 * Applies the spec's sysctls to a restored container. The image lacks the network's, since that is
 * the guest's. Some name the container's ids, so a helper enters its user namespace.
 */
static int apply_sysctls(const struct agent_container *container, pid_t pid, struct bh_err *err)
{
	struct bh_err *shared =
		mmap(NULL, sizeof(*err), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	bh_auto(bh_closep) int pidfd = -1;
	pid_t child = shared == MAP_FAILED ? -errno : bh_clone(0, &pidfd);

	if (child < 0)
		return bh_fail(err, -child, "start a helper for sysctls");
	if (child == 0)
		_exit(apply_sysctls_inside(container, pid, shared) < 0);
	if (bh_process_reap(pidfd) == 0)
		return 0;
	*err = *shared;
	return err->code ? bh_err_result(err)
			 : bh_refuse(err, EIO, "the helper for sysctls was killed");
}

static int on_criu_stage(const struct criu_run *run, const Criu__Notice *notice, int *fd,
			 struct bh_err *err)
{
	const struct restoration *restoration = run->context;
	const Oci__Spec *spec = restoration->container->request->spec;

	if (bh_streq(notice->stage, "setup-namespaces") && spec->linux_->n_sysctl)
		return apply_sysctls(restoration->container, notice->pid, err);
	if (bh_streq(notice->stage, "orphan-pts-master") && *restoration->master_fd < 0)
		*restoration->master_fd = bh_take_fd(fd);
	if (bh_streq(notice->stage, "post-restore"))
		submounts_attach_added(notice->pid);
	if (bh_streq(notice->stage, "post-restore") && !oci_find_namespace(spec, "pid"))
		criu_skip_early_pids();
	return 0;
}

/* Sets the host name of a container without a UTS namespace, for which criu saves none. */
static int set_guest_hostname(const Oci__Spec *spec, struct bh_err *err)
{
	if (!oci_find_namespace(spec, "uts") && spec->hostname &&
	    sethostname(spec->hostname, strlen(spec->hostname)) < 0)
		return bh_fail(err, errno, "sethostname");
	return 0;
}

static int check_cpu(int images_fd, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf saved = { 0 }, flags = { 0 };

	if (bh_read_file(images_fd, CRIU_CPU_FILE, BH_MIB, &saved, err) < 0)
		return bh_err_result(err);
	cpu_read_flags(&flags);
	return cpu_check_compatible(bh_buf_text(&saved), bh_buf_text(&flags), err);
}

/*
 * Mounts the root with its flags. criu needs it as a mount of its own, and does not set the flags.
 */
static int stage_root(const Agent__CreateRequest *request, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = mount_clone_shared(request->root_share_path, err);

	if (fd < 0)
		return fd;
	if (unshare(CLONE_NEWNS) < 0 ||
	    move_mount(fd, "", AT_FDCWD, GUEST_STAGE, MOVE_MOUNT_F_EMPTY_PATH) < 0)
		return bh_fail(err, errno, "mount the root");
	for (size_t i = 0; i < request->n_mounts; i++) {
		bh_auto(mount_close) struct mount remount = MOUNT_OF(request->mounts[i]);

		if (bh_streq(remount.request->spec->destination, "/") &&
		    mount_attach(&remount, fd, err) < 0)
			return bh_err_result(err);
	}
	return 0;
}

/*
 * Gives the restored processes our stdio. The background jobs of earlier execs, whose own output is
 * gone, get the container's stdout if that is a pipe.
 */
static int inherit_stdio(struct criu_run *run, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf names = { 0 };
	char *rest, *name;
	int count = 0;

	if (bh_read_file(run->options->images_dir_fd, CRIU_STDIO_FILE, BH_MIB, &names, err) < 0)
		return bh_err_result(err);
	rest = (char *)names.data;
	while ((name = strsep(&rest, "\n")) && *name && count <= STDERR_FILENO)
		criu_inherit_fd(run, name, dup(count++));
	while ((name = strsep(&rest, "\n")) && *name)
		criu_inherit_fd(run, name,
				count ? dup(STDOUT_FILENO) : open("/dev/null", O_WRONLY));
	return 0;
}

static void set_cgroup(Criu__Options *options, uint32_t container)
{
	options->cg_root = bh_new(Criu__CgroupRoot *);
	options->cg_root[options->n_cg_root++] = bh_message_new(&criu__cgroup_root__descriptor);
	options->cg_root[0]->path = bh_format(GROUP_PARENT_NAME "/%u", container);
}

static bool ran_out_of_memory(int group_fd)
{
	bh_auto(bh_buf_free) struct bh_buf events = { 0 };
	struct bh_err ignored;

	return bh_read_file(group_fd, "memory.events", BH_KIB, &events, &ignored) == 0 &&
	       bh_keyed_number(bh_buf_text(&events), "oom_kill") > 0;
}

static int set_pids_limit(int group_fd, uint64_t limit, struct bh_err *err)
{
	bh_auto(bh_freep) char *text = bh_format("%" PRIu64, bh_min(limit, PIDS_LIMIT_MAX));

	return bh_write_setting(group_fd, "pids.max", text, err);
}

/* Runs criu in the container's cgroup, with the limit on pids raised meanwhile. */
static pid_t perform_in_group(const struct criu_run *run, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format(GROUP_PARENT "/%u", run->container);
	bh_auto(bh_closep) int group_fd = open(path, O_PATH | O_CLOEXEC);
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	uint64_t limit;
	pid_t pid;

	if (bh_read_file(group_fd, "pids.max", BH_KIB, &text, err) < 0)
		return bh_err_result(err);
	limit = strtoull(bh_buf_text(&text), NULL, 10); /* 0 for "max" */
	if (limit && set_pids_limit(group_fd, limit + HELPER_PIDS, err) < 0)
		return bh_err_result(err);
	pid = criu_perform(run, CRIU__TYPE__RESTORE, err);
	if (pid < 0 && ran_out_of_memory(group_fd))
		return bh_refuse(
			err, ENOMEM,
			"the checkpoint does not fit in the container's memory limit: raise the limit");
	if (pid > 0 && limit && set_pids_limit(group_fd, limit, err) < 0)
		return bh_err_result(err);
	return pid;
}

pid_t restore_container(const Agent__CreateRequest *request, int *master_fd, struct bh_err *err)
{
	struct restoration restoration = { container_find(request->container, err), master_fd };
	struct criu_run run = { request->container, .cancel_fd = -1, .notified = on_criu_stage,
				.context = &restoration };
	const Oci__ConsoleSize *size = request->spec->process->console_size;
	pid_t pid;

	if (stage_root(request, err) < 0 || criu_prepare(&run, request->restore, err) < 0 ||
	    check_cpu(run.options->images_dir_fd, err) < 0 || inherit_stdio(&run, err) < 0 ||
	    external_supply_all(&run, restoration.container, err) < 0 ||
	    set_guest_hostname(request->spec, err) < 0)
		return bh_err_result(err);
	files_widen_read_ahead(); /* for criu, and for the pages that it reads */
	criu_load_probes(run.options->images_dir_fd);
	run.options->root = GUEST_STAGE;
	CRIU_SET(run.options, rst_sibling, true);
	CRIU_SET(run.options, file_locks, true); /* or those in the image would be dropped */
	set_cgroup(run.options, request->container);
	pid = perform_in_group(&run, err);
	if (pid > 0 && *master_fd >= 0 && size &&
	    terminal_resize(*master_fd, size->height, size->width, err) < 0)
		return bh_err_result(err);
	return pid;
}
