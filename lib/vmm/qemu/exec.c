#include "vmm/qemu/exec.h"

#include <asm/termbits.h>
#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "jail/jail.h"
#include "vmm/qemu/command.h"

#define KVM_REQUESTS 0xae00
#define FIRMWARE_DIR "share/qemu"

static const struct jail_syscall qemu_syscalls[] = {
	/* To load it. QEMU's own filter then takes execve away. */
	JAIL_ALLOW(access),
	JAIL_ALLOW(arch_prctl),
	JAIL_ALLOW(execve),
	JAIL_ALLOW_IF(prctl, 0, PR_CAPBSET_READ),
	JAIL_ALLOW_IF(prctl, 0, PR_GET_NO_NEW_PRIVS),
	JAIL_ALLOW_IF(prctl, 0, PR_MCE_KILL),
	JAIL_ALLOW_IF(prctl, 0, PR_SET_NAME),
	JAIL_ALLOW_IF(prctl, 0, PR_SET_NO_NEW_PRIVS),
	JAIL_ALLOW_IF(prctl, 0, PR_SET_TIMERSLACK),
	JAIL_ALLOW_IF(prctl, 0, PR_SET_SECCOMP),
	JAIL_ALLOW(seccomp),
	JAIL_ALLOW(set_tid_address),
	/* Memory, of which the emulator makes code. */
	JAIL_ALLOW(fallocate),
	JAIL_ALLOW(ftruncate),
	JAIL_ALLOW(membarrier),
	JAIL_ALLOW(memfd_create),
	JAIL_ALLOW(mmap),
	JAIL_ALLOW(mprotect),
	JAIL_FAIL(get_mempolicy, ENOSYS),
	JAIL_FAIL(set_mempolicy, ENOSYS),
	JAIL_FAIL(mbind, ENOSYS),
	/* Files. */
	JAIL_ALLOW(dup),
	JAIL_ALLOW(dup2),
	JAIL_ALLOW(faccessat2),
	JAIL_ALLOW(fcntl),
	JAIL_ALLOW(fstat),
	JAIL_ALLOW(fstatfs),
	JAIL_ALLOW(getcwd),
	JAIL_ALLOW(getdents64),
	JAIL_ALLOW(lseek),
	JAIL_ALLOW(newfstatat),
	JAIL_ALLOW(openat),
	JAIL_ALLOW(pread64),
	JAIL_ALLOW(read),
	JAIL_ALLOW(readlink),
	JAIL_ALLOW(readv),
	JAIL_ALLOW(statfs),
	JAIL_ALLOW(statx),
	JAIL_ALLOW(writev),
	/* Events, and the sockets that it was given. */
	JAIL_ALLOW(epoll_create1),
	JAIL_ALLOW(epoll_ctl),
	JAIL_ALLOW(epoll_wait),
	JAIL_ALLOW(eventfd2),
	JAIL_ALLOW(getpeername),
	JAIL_ALLOW(getsockname),
	JAIL_ALLOW(getsockopt),
	JAIL_ALLOW(pipe2),
	JAIL_ALLOW(poll),
	JAIL_ALLOW(ppoll),
	JAIL_ALLOW(recvmsg),
	JAIL_ALLOW(sendmsg),
	JAIL_ALLOW(shutdown),
	JAIL_FAIL(io_uring_setup, ENOSYS),
	JAIL_FAIL(setsockopt, ENOPROTOOPT),
	JAIL_FAIL(userfaultfd, ENOSYS),
	/* For each NIC, a listener that nobody can reach. It can neither accept nor connect. */
	JAIL_ALLOW_IF(socket, 0, AF_UNIX),
	JAIL_ALLOW(bind),
	JAIL_ALLOW(listen),
	JAIL_FAIL(unlink, ENOENT),
	/* Signals and facts. */
	JAIL_ALLOW(getegid),
	JAIL_ALLOW(geteuid),
	JAIL_ALLOW(getgid),
	JAIL_ALLOW(getresgid),
	JAIL_ALLOW(getresuid),
	JAIL_ALLOW(gettimeofday),
	JAIL_ALLOW(getuid),
	JAIL_ALLOW(prlimit64),
	JAIL_ALLOW(rt_sigpending),
	JAIL_ALLOW(rt_sigtimedwait),
	JAIL_ALLOW(sched_getaffinity),
	JAIL_ALLOW(signalfd4),
	JAIL_ALLOW(sysinfo),
	JAIL_ALLOW(tgkill),
	JAIL_ALLOW(uname),
	JAIL_FAIL(sched_getattr, ENOSYS),
	JAIL_FAIL(sched_setattr, ENOSYS),
	JAIL_ALLOW_BITS(ioctl, 1, 0xff00, KVM_REQUESTS),
	JAIL_ALLOW_IF(ioctl, 1, TCGETS),
	JAIL_ALLOW_IF(ioctl, 1, TCGETS2), /* isatty, from glibc 2.42 on */
	JAIL_END,
};

/* Returns a folder of the tree in which QEMU is installed. The caller frees it. */
static char *installed_dir(const char *qemu_path, const char *name)
{
	bh_auto(bh_freep) char *copy = bh_strdup(qemu_path);

	return bh_format("%s/%s", dirname(dirname(copy)), name);
}

/*
 * Enters QEMU's root. QEMU opens memory and kernels only by name, which /fd gives to its
 * descriptors.
 */
static int enter_root(char *qemu_path, bool with_kvm, struct bh_err *err)
{
	bh_auto(bh_freep) char *libraries = installed_dir(qemu_path, "lib");
	bh_auto(bh_freep) char *firmware = installed_dir(qemu_path, FIRMWARE_DIR);
	const struct jail_bind binds[] = {
		{ "/lib", .optional = true },
		{ "/lib64", .optional = true },
		{ "/usr/lib", .optional = true },
		{ "/usr/lib64", .optional = true },
		{ "/etc/ld.so.cache", .optional = true },
		{ libraries, .optional = true },
		{ firmware },
		{ qemu_path },
		{ "/proc/self/fd", "/fd" },
		{ "/sys/kernel/mm/transparent_hugepage/hpage_pmd_size", .optional = true },
		{ "/dev/urandom" },
		{ "/dev/kvm", .for_anyone = true },
	};

	return jail_enter_root(binds, bh_countof(binds) - !with_kvm, NULL, err);
}

/*
 * Asks to be killed when the supervisor dies. A change of user clears the signal, and the
 * supervisor may have died in between.
 */
static int die_with_supervisor(int monitor_fd, struct bh_err *err)
{
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
		return bh_fail(err, errno, "set the parent-death signal");
	if (bh_wait_fd(monitor_fd, POLLRDHUP, 0) > 0)
		return bh_refuse(err, EPIPE, "bulkhead-vm has gone");
	return 0;
}

/*
 * Lends QEMU a file of the guest image. Unless QEMU could reopen this file to read it, and never to
 * write it, a copy takes its place.
 */
static int lend_image_file(int fd, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format("/fd/%d", fd);
	bh_auto(bh_closep) int copy_fd = -1;
	struct stat file;
	off_t copied = 0;

	if (fstat(fd, &file) < 0)
		return bh_fail(err, errno, "stat the guest image");
	if (file.st_uid != geteuid() && access(path, R_OK) == 0 && access(path, W_OK) < 0)
		return 0;
	copy_fd = memfd_create("image", MFD_CLOEXEC);
	while (copy_fd >= 0 && sendfile(copy_fd, fd, &copied, BH_GIB) > 0)
		continue;
	if (copy_fd < 0 || copied != file.st_size || dup2(copy_fd, fd) < 0)
		return bh_fail(err, errno, "copy the guest image");
	return 0;
}

static int enter_jail(char *program, const struct launch *launch, struct bh_err *err)
{
	close(CONTROL_FD);
	for (size_t i = 0; i < LAUNCH_FD_COUNT; i++)
		if (launch->fds[i] >= 0)
			fcntl(launch->fds[i], F_SETFD, 0);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
	if (enter_root(program, launch->engine == VM_ENGINE_QEMU_KVM, err) < 0 ||
	    jail_become_nobody(err) < 0 ||
	    die_with_supervisor(launch->fds[LAUNCH_MONITOR], err) < 0 ||
	    lend_image_file(launch->fds[LAUNCH_KERNEL], err) < 0 ||
	    lend_image_file(launch->fds[LAUNCH_INITRAMFS], err) < 0)
		return bh_err_result(err);
	return jail_allow_only(JAIL_LISTS(qemu_syscalls, jail_basic_syscalls, jail_thread_syscalls),
			       err);
}

int qemu_exec(const char *qemu_path, const struct launch *launch, struct bh_err *err)
{
	bh_auto(bh_freep) char *program = realpath(qemu_path, NULL);
	bh_auto(bh_freep) char *firmware = NULL;
	char **argv;

	if (!program)
		return bh_fail(err, errno, "find %s", qemu_path);
	firmware = installed_dir(program, FIRMWARE_DIR);
	argv = qemu_command(program, firmware, launch);
	if (enter_jail(program, launch, err) < 0)
		return bh_wrap(err, "jail QEMU");
	execve(program, argv, (char *[]){ NULL });
	return bh_fail(err, errno, "run %s", program);
}
