#include "fs/request/caller.h"

#include <linux/capability.h>
#include <sched.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* The thread's current settings. Most requests come from the same caller as the last one. */
static __thread struct {
	uint64_t cwd_serial;
	uint32_t uid, gid;
	mode_t umask;
	bool without_fsetid;
	struct __user_cap_data_struct caps[_LINUX_CAPABILITY_U32S_3];
} thread;

static int set_caps(bool without_fsetid)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct caps[] = { thread.caps[0], thread.caps[1] };

	if (without_fsetid)
		caps[0].effective &= ~CAP_TO_MASK(CAP_FSETID);
	if (syscall(SYS_capset, &header, caps) < 0)
		return -errno;
	thread.without_fsetid = without_fsetid;
	return 0;
}

int fs_thread_enter(struct fs_core *core)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };

	if (thread.cwd_serial == core->serial)
		return 0;
	if (!thread.cwd_serial) {
		if (unshare(CLONE_FS) < 0 || syscall(SYS_capget, &header, thread.caps) < 0)
			return -errno;
		/* A new thread inherits whatever its maker was acting as. */
		for (size_t i = 0; i < bh_countof(thread.caps); i++)
			thread.caps[i].effective = thread.caps[i].permitted;
		thread.uid = thread.gid = UINT32_MAX;
		umask(thread.umask);
	}
	if (fchdir(core->config.proc_fds_fd) < 0)
		return -errno;
	thread.cwd_serial = core->serial;
	return 0;
}

void fs_act_as(uint32_t uid, uint32_t gid)
{
	if (uid != thread.uid || gid != thread.gid) {
		/* These calls report no failure. Ours go first, so that a failure leaves ours. */
		setfsgid(getegid());
		setfsgid(gid);
		setfsuid(geteuid());
		setfsuid(uid);
		thread.uid = uid;
		thread.gid = gid;
	} else if (!thread.without_fsetid) {
		return;
	}
	/* setfsuid has lowered the capabilities that concern files. */
	(void)set_caps(false);
}

int fs_clear_setid_on_write(void)
{
	return set_caps(true);
}

void fs_set_umask(mode_t mask)
{
	mask &= ACCESSPERMS;
	if (mask != thread.umask)
		umask(mask);
	thread.umask = mask;
}
