#include "sandbox/kernel_limits.h"

#include "base/alloc.h"
#include "base/file.h"
#include "base/message.h"

/* fs/inotify/max_queued_events is missing because the agent fills such queues to overflow them. */
static const struct {
	const char *path;
	uint64_t in_guest; /* the kernel's default, or what agent/boot sets */
} limits[] = {
	{ "fs/aio-max-nr", 65536 },
	{ "fs/epoll/max_user_watches", 1048576 },
	{ "fs/inotify/max_user_instances", 128 },
	{ "fs/inotify/max_user_watches", 1048576 },
	{ "fs/mount-max", 100000 },
	{ "fs/pipe-max-size", 1048576 },
	{ "kernel/keys/maxbytes", 20000 },
	{ "kernel/keys/maxkeys", 200 },
	{ "kernel/pid_max", 32768 },
	{ "kernel/pty/max", 4096 },
	{ "net/core/rmem_max", 212992 },
	{ "net/core/somaxconn", 4096 },
	{ "net/core/wmem_max", 212992 },
	{ "vm/max_map_count", 65530 },
};

/* Returns 0 for a limit that the host's kernel lacks. */
static uint64_t read_limit(int dir_fd, const char *path)
{
	bh_auto(bh_closep) int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC);
	char text[32] = "";

	return fd >= 0 && read(fd, text, sizeof(text) - 1) > 0 ? strtoull(text, NULL, 10) : 0;
}

void kernel_limits_add(Agent__SetupRequest *request)
{
	bh_auto(bh_closep) int dir_fd = open("/proc/sys", O_PATH | O_CLOEXEC);

	request->limits = bh_alloc(bh_countof(limits), sizeof(void *));
	for (size_t i = 0; i < bh_countof(limits); i++) {
		uint64_t value = read_limit(dir_fd, limits[i].path);
		Agent__Limit *limit;

		if (value <= limits[i].in_guest)
			continue;
		limit = request->limits[request->n_limits++] =
			bh_message_new(&agent__limit__descriptor);
		limit->path = bh_strdup(limits[i].path);
		limit->value = value;
	}
}
