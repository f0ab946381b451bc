#include <fcntl.h>

#include "fs/locks/lock_thread.h"
#include "fs/server.h"

const struct jail_syscall fs_server_syscalls[] = {
	/* Finding and describing files. */
	JAIL_ALLOW(openat),
	JAIL_ALLOW(statx),
	JAIL_ALLOW(fstatfs),
	JAIL_ALLOW(readlinkat),
	JAIL_ALLOW(getdents64),
	JAIL_ALLOW(getxattr),
	JAIL_ALLOW(fgetxattr),
	JAIL_ALLOW(lgetxattr),
	JAIL_ALLOW(listxattr),

	/* Changing files. */
	JAIL_ALLOW(mkdirat),
	JAIL_ALLOW_IF(mknodat, 3, 0),
	JAIL_ALLOW(symlinkat),
	JAIL_ALLOW(linkat),
	JAIL_ALLOW(unlinkat),
	JAIL_ALLOW(renameat),
	JAIL_ALLOW(renameat2),
	JAIL_ALLOW(fchownat),
	JAIL_ALLOW(fchmod),
	JAIL_ALLOW(fchmodat),
	JAIL_ALLOW(utimensat),
	JAIL_ALLOW(truncate),
	JAIL_ALLOW(ftruncate),
	JAIL_ALLOW(setxattr),
	JAIL_ALLOW(removexattr),

	/* Reading and writing data. */
	JAIL_ALLOW(read),
	JAIL_ALLOW(pread64),
	JAIL_ALLOW(preadv),
	JAIL_ALLOW(pwrite64),
	JAIL_ALLOW(pwritev2),
	JAIL_ALLOW(lseek),
	JAIL_ALLOW(fallocate),
	JAIL_ALLOW(copy_file_range),
	JAIL_ALLOW(fsync),
	JAIL_ALLOW(fdatasync),
	JAIL_ALLOW(syncfs),
	JAIL_ALLOW_IF(fcntl, 1, F_DUPFD_CLOEXEC),

	/* Locks. */
	JAIL_ALLOW(flock),
	JAIL_ALLOW_IF(fcntl, 1, F_GETFL),
	JAIL_ALLOW_IF(fcntl, 1, F_OFD_GETLK),
	JAIL_ALLOW_IF(fcntl, 1, F_OFD_SETLK),
	JAIL_ALLOW_IF(fcntl, 1, F_OFD_SETLKW),
	JAIL_ALLOW_IF(tgkill, 2, FS_LOCK_THREAD_SIGNAL),

	/* Sockets and FIFOs in volumes. The supervisor makes each socket. */
	JAIL_ALLOW(bind),
	JAIL_ALLOW(recvmsg),
	JAIL_ALLOW(sendmsg),

	/* Acting for a caller. */
	JAIL_ALLOW_IF(unshare, 0, CLONE_FS),
	JAIL_ALLOW(fchdir),
	JAIL_ALLOW(umask),
	JAIL_ALLOW(capget),
	JAIL_ALLOW(capset),
	JAIL_ALLOW(geteuid),
	JAIL_ALLOW(getegid),
	JAIL_ALLOW(setfsuid),
	JAIL_ALLOW(setfsgid),

	/* Watching the host. */
	JAIL_ALLOW(fanotify_init),
	JAIL_ALLOW(fanotify_mark),
	JAIL_ALLOW(inotify_init1),
	JAIL_ALLOW(inotify_add_watch),
	JAIL_ALLOW(inotify_rm_watch),
	JAIL_ALLOW(name_to_handle_at),
	JAIL_ALLOW(getpid),
	JAIL_ALLOW(poll),

	/* qsort asks how much memory the machine has. */
	JAIL_ALLOW(sysinfo),
	JAIL_END,
};
