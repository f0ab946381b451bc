#include "fs/core/core.h"

#include <sys/eventfd.h>

#include "base/alloc.h"

int fs_core_init(struct fs_core *core, const struct fs_config *config)
{
	static atomic_ullong last_serial;

	core->config = *config;
	core->serial = ++last_serial;
	core->root_fd = fs_fd_new(config->root_fd);
	pthread_mutex_init(&core->lock, NULL);
	core->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	return core->wake_fd < 0 ? -errno : 0;
}

void fs_core_destroy(struct fs_core *core)
{
	fs_fd_put(core->root_fd);
	bh_closep(&core->config.proc_fds_fd);
	bh_closep(&core->config.mountinfo_fd);
	if (core->config.watch_group_fd > 0)
		close(core->config.watch_group_fd);
	bh_closep(&core->wake_fd);
}

void fs_unlock(struct fs_core *core)
{
	struct fs_fd *closing = bh_take(&core->closing);

	pthread_mutex_unlock(&core->lock);
	while (closing) {
		struct fs_fd *fd = closing;

		closing = fd->next;
		fs_fd_put(fd);
	}
}

void fs_wake_background(struct fs_core *core)
{
	(void)eventfd_write(core->wake_fd, 1);
}
