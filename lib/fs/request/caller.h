/*
 * Acting for the guest's caller on this thread. The guest's kernel checks permissions, since only
 * it knows the caller's groups. So the thread keeps its capabilities, and takes the caller's ids
 * only so that new files get their owner, and quotas and network file systems see who asks.
 */
#pragma once

#include "fs/core/core.h"

/* Gives the thread its own umask, and proc_fds_fd as its working directory. Returns 0 or -errno. */
int fs_thread_enter(struct fs_core *core);

/* Sets the thread's file system ids. An id that our user namespace lacks leaves ours in place. */
void fs_act_as(uint32_t uid, uint32_t gid);

/* Drops CAP_FSETID until fs_act_as, so that writes clear set-id bits. Returns 0 or -errno. */
int fs_clear_setid_on_write(void);

/* Sets the thread's umask. The host must apply it, because a default ACL overrides it. */
void fs_set_umask(mode_t mask);
