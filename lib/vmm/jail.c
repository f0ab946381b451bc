#include "vmm/jail.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/process.h"
#include "virtio/blk.h"
#include "virtio/net.h"

#define FILE_CAPABILITIES                                                          \
	(JAIL_CAP(CAP_CHOWN) | JAIL_CAP(CAP_DAC_OVERRIDE) | JAIL_CAP(CAP_FOWNER) | \
	 JAIL_CAP(CAP_FSETID) | JAIL_CAP(CAP_SETUID) | JAIL_CAP(CAP_SETGID) |      \
	 JAIL_CAP(CAP_SETFCAP))

static const struct jail_syscall loop_syscalls[] = {
	JAIL_ALLOW(epoll_ctl),
	JAIL_ALLOW(epoll_wait),
	JAIL_ALLOW_IF(fcntl, 1, F_GETFL),
	JAIL_ALLOW_IF(fcntl, 1, F_SETFL),
	JAIL_ALLOW(read),
	JAIL_ALLOW(recvfrom),
	JAIL_ALLOW(recvmsg),
	JAIL_ALLOW(sendmsg),
	JAIL_ALLOW(shutdown),
	JAIL_ALLOW_BITS(socketpair, 1, 0xf, SOCK_STREAM), /* a datagram socket could name a path */
	JAIL_ALLOW(sysinfo), /* qsort asks how much memory the machine has */
	JAIL_END,
};

static void set_limits(void)
{
	/* A core file would hold the guest's memory. */
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
	bh_raise_descriptor_limit();
	umask(0);
}

static int make_share(int self_fd, struct bh_fds *handles, struct bh_err *err)
{
	*handles = (struct bh_fds){ 2, { openat(self_fd, "ns/mnt", O_RDONLY | O_CLOEXEC), -1 } };
	if (handles->fd[0] < 0)
		return bh_fail(err, errno, "open the mount namespace");
	return jail_enter_root(NULL, 0, &handles->fd[1], err);
}

static int join_share(int namespace_fd, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = namespace_fd;

	return setns(fd, CLONE_NEWNS) < 0 ? bh_fail(err, errno, "enter the share") : 0;
}

int vmm_jail_process(struct fs_config *files, int namespace_fd, struct bh_fds *handles,
		     int *pagemap_fd, struct bh_err *err)
{
	bh_auto(bh_closep) int self_fd = open("/proc/self", O_PATH | O_CLOEXEC);

	if (self_fd < 0)
		return bh_fail(err, errno, "open /proc/self");
	set_limits();
	files->proc_fds_fd = jail_open_own_fds(err);
	if (files->proc_fds_fd < 0 || (namespace_fd < 0 ? make_share(self_fd, handles, err)
							: join_share(namespace_fd, err)) < 0)
		return bh_err_result(err);
	files->root_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
	files->mountinfo_fd = openat(self_fd, "mountinfo", O_RDONLY | O_CLOEXEC);
	if (files->root_fd < 0 || files->mountinfo_fd < 0)
		return bh_fail(err, errno, "open the share");
	if (jail_keep_capabilities(FILE_CAPABILITIES, err) < 0)
		return bh_err_result(err);
	/* With CAP_SYS_ADMIN gone, it tells no physical address. */
	if (pagemap_fd && (*pagemap_fd = openat(self_fd, "pagemap", O_RDONLY | O_CLOEXEC)) < 0)
		return bh_fail(err, errno, "open /proc/self/pagemap");
	return 0;
}

static const struct jail_syscall *only_if(bool needed, const struct jail_syscall *list)
{
	static const struct jail_syscall none[] = { JAIL_END };

	return needed && list ? list : none;
}

int vmm_jail_loop(const struct engine_ops *ops, const struct engine_machine *machine,
		  struct bh_err *err)
{
	return jail_allow_only(
		JAIL_LISTS(loop_syscalls, virtio_net_syscalls,
			   only_if(machine->has_disk, virtio_blk_syscalls),
			   only_if(machine->has_disk, disk_syscalls), ops->syscalls,
			   jail_basic_syscalls, jail_thread_syscalls,
			   only_if(machine->savable, ops->snapshot_syscalls),
			   only_if(machine->for_template, ops->template_syscalls),
			   only_if(machine->vcpus < machine->vcpus_max, ops->vcpu_syscalls)),
		err);
}
