/*
 * Acting for the guest's caller on this thread. The guest kernel checks permissions, since only it
 * knows the caller's groups. So we keep our capabilities, and take the caller's ids only so that
 * new files get their owner, and quotas and network file systems see who asks.
 */
#pragma once

#include "fs/ops/state.h"

/* Gives the thread its own umask, and proc_fds_fd as its working directory. 0 or -errno. */
int fs_thread_enter(struct fs_server *server);

/* An id that our user namespace does not map leaves our own in place. */
void fs_act_as(uint32_t uid, uint32_t gid);

/* Makes writes clear set-id bits, as they do without CAP_FSETID, until fs_act_as. 0 or -errno. */
int fs_clear_setid_on_write(void);

/* The host applies it, because a default ACL overrides it. */
void fs_set_umask(mode_t mask);
