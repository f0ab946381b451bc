/* bulkhead-confine: runs the host's git or diff in a jail, on files that a sandbox wrote. */
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "jail/jail.h"
#include "protocol/confine.h"

#define FIRST_FILE_FD 3
#define MEMORY_MAX (2 * BH_GIB)

/* The caller's PATH may lead into a workspace. */
#define SYSTEM_PATH "/usr/local/bin:/usr/bin:/bin"

static const char *const system_files[] = { "/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache" };

/* Enough to load a program, and to read. It can start no other process, such as a hook. */
/* clang-format off */
static const struct jail_syscall reader_syscalls[] = {
	JAIL_ALLOW(access), JAIL_ALLOW(arch_prctl), JAIL_ALLOW(chdir), JAIL_ALLOW(dup),
	JAIL_ALLOW(dup2), JAIL_ALLOW(execve), JAIL_ALLOW(faccessat), JAIL_ALLOW(faccessat2),
	JAIL_ALLOW(fadvise64), JAIL_ALLOW(fcntl), JAIL_ALLOW(fstat), JAIL_ALLOW(fstatfs),
	JAIL_ALLOW(getcwd), JAIL_ALLOW(getdents64), JAIL_ALLOW(getegid), JAIL_ALLOW(geteuid),
	JAIL_ALLOW(getgid), JAIL_ALLOW(getppid), JAIL_ALLOW(getrlimit), JAIL_ALLOW(gettimeofday),
	JAIL_ALLOW(getuid), JAIL_ALLOW(lseek), JAIL_ALLOW(lstat), JAIL_ALLOW(mincore),
	JAIL_ALLOW(mmap), JAIL_ALLOW(mprotect), JAIL_ALLOW(newfstatat), JAIL_ALLOW(open),
	JAIL_ALLOW(openat), JAIL_ALLOW(poll), JAIL_ALLOW(pread64), JAIL_ALLOW_IF(prlimit64, 0, 0),
	JAIL_ALLOW(read), JAIL_ALLOW(readlink), JAIL_ALLOW(readlinkat), JAIL_ALLOW(readv),
	JAIL_ALLOW(rseq), JAIL_ALLOW(rt_sigaction), JAIL_ALLOW(sched_getaffinity),
	JAIL_ALLOW(set_robust_list), JAIL_ALLOW(set_tid_address), JAIL_ALLOW(sigaltstack),
	JAIL_ALLOW(stat), JAIL_ALLOW(statfs), JAIL_ALLOW(statx), JAIL_ALLOW(sysinfo),
	JAIL_ALLOW(time), JAIL_ALLOW(umask), JAIL_ALLOW(uname), JAIL_ALLOW(writev),
	JAIL_FAIL(clone, EPERM), JAIL_FAIL(clone3, ENOSYS), JAIL_FAIL(fork, EPERM),
	JAIL_FAIL(ioctl, ENOTTY), JAIL_FAIL(pipe, EPERM), JAIL_FAIL(pipe2, EPERM),
	JAIL_FAIL(prctl, EPERM), JAIL_FAIL(socket, EPERM), JAIL_FAIL(vfork, EPERM),
	/* git tries these when it reads a split or a sparse index. */
	JAIL_FAIL(mkdir, EROFS), JAIL_FAIL(utime, EROFS), JAIL_FAIL(utimensat, EROFS),
	JAIL_END,
};
/* clang-format on */

static int enter_namespaces(struct bh_err *err)
{
	bh_auto(bh_freep) char *uid_map = bh_format("%u %u 1", geteuid(), geteuid());
	bh_auto(bh_freep) char *gid_map = bh_format("%u %u 1", getegid(), getegid());
	bool privileged = geteuid() == 0;

	if (unshare(CLONE_NEWNS | (privileged ? 0 : CLONE_NEWUSER)) < 0)
		return bh_fail(err, errno, "make the namespaces of a jail");
	if (!privileged && (bh_write_setting(AT_FDCWD, "/proc/self/setgroups", "deny", err) < 0 ||
			    bh_write_setting(AT_FDCWD, "/proc/self/gid_map", gid_map, err) < 0 ||
			    bh_write_setting(AT_FDCWD, "/proc/self/uid_map", uid_map, err) < 0))
		return bh_err_result(err);
	return 0;
}

static int copy_file(int source_fd, int root_fd, struct bh_err *err)
{
	bh_auto(bh_freep) char *name = bh_format("%d", source_fd);
	bh_auto(bh_closep) int fd = openat(root_fd, name, O_WRONLY | O_CREAT | O_CLOEXEC, 0444);
	off_t offset = 0;
	ssize_t sent = -1;

	while (fd >= 0 && (sent = sendfile(fd, source_fd, &offset, INT_MAX)) > 0)
		continue;
	if (sent < 0)
		return bh_fail(err, errno, "copy a file into the jail");
	close(source_fd);
	return 0;
}

static int enter_root(char **folders, size_t folder_count, struct bh_err *err)
{
	struct jail_bind binds[1 + bh_countof(system_files) + CONFINE_FOLDERS_MAX] = {
		{ "/dev/null" },
	};
	bh_auto(bh_closep) int root_fd = -1;
	size_t count = 1;
	int files = 0;

	while (files < CONFINE_FILES_MAX && fcntl(FIRST_FILE_FD + files, F_GETFD) >= 0)
		files++;
	for (size_t i = 0; i < bh_countof(system_files); i++)
		binds[count++] = (struct jail_bind){ system_files[i], .optional = true };
	for (size_t i = 0; i < folder_count; i++)
		binds[count++] = (struct jail_bind){ folders[i] };
	umask(0);
	if (jail_enter_root(binds, count, files ? &root_fd : NULL, err) < 0)
		return bh_err_result(err);
	for (int i = 0; i < files; i++)
		if (copy_file(FIRST_FILE_FD + i, root_fd, err) < 0)
			return bh_err_result(err);
	return 0;
}

/* Root becomes the folder's owner, who can read it, or with no folder becomes nobody. */
static int drop_privileges(const char *folder, struct bh_err *err)
{
	struct stat owner;

	if (geteuid() != 0)
		return jail_keep_capabilities(0, err);
	if (!folder)
		return jail_become_nobody(err);
	if (stat(folder, &owner) < 0)
		return bh_fail(err, errno, "stat the folder");
	if (jail_keep_capabilities(JAIL_CAP(CAP_SETUID) | JAIL_CAP(CAP_SETGID), err) < 0)
		return bh_err_result(err);
	/* EINVAL: our user namespace does not map the owner. */
	if ((setgid(owner.st_gid) < 0 && errno != EINVAL) ||
	    (setuid(owner.st_uid) < 0 && errno != EINVAL))
		return bh_fail(err, errno, "become the folder's owner");
	return jail_keep_capabilities(0, err);
}

static int enter_jail(char **folders, size_t count, struct bh_err *err)
{
	if (enter_namespaces(err) < 0 || enter_root(folders, count, err) < 0 ||
	    drop_privileges(count ? folders[0] : NULL, err) < 0)
		return bh_err_result(err);
#ifndef __SANITIZE_ADDRESS__
	setrlimit(RLIMIT_DATA, &(struct rlimit){ MEMORY_MAX, MEMORY_MAX });
#endif
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	return jail_allow_only(JAIL_LISTS(jail_basic_syscalls, reader_syscalls), err);
}

int main(int argc, char **argv)
{
	struct bh_err err;
	int dashes = 1;

	while (dashes < argc && !bh_streq(argv[dashes], "--"))
		dashes++;
	if (dashes + 1 >= argc || dashes - 1 > CONFINE_FOLDERS_MAX) {
		fputs(CONFINE_PROGRAM " is started by bulkhead, not by hand\n", stderr);
		return 1;
	}
	setenv("PATH", SYSTEM_PATH, 1);
	if (enter_jail(argv + 1, dashes - 1, &err) < 0) {
		fputs(err.text, stderr);
		_exit(CONFINE_STATUS_NO_JAIL);
	}
	execvp(argv[dashes + 1], argv + dashes + 1);
	_exit(CONFINE_STATUS_NO_PROGRAM);
}
