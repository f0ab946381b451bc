#include "fs/ops/ioctl.h"

#include "base/clock.h"
#include "fs/locks/lock.h"
#include "fs/locks/waiter.h"
#include "fs/watch/poll.h"
#include "protocol/fs_locks.h"

static int feed_catch_up(struct fs_server *server, struct fs_request *request)
{
	/* The guest's timeouts are rounded up to its ticks, and start when it gets a reply. */
	int64_t since_ms = bh_now_ms() - 2 * (int64_t)FS_BRIEF_TIMEOUT_MS;
	struct fs_parked *parked;

	fs_mounts_compare(&server->feed, &server->located);
	fs_guard(&server->core);
	parked = fs_park(request, FS_PARK_BARRIERS);
	if (!parked)
		return -EAGAIN;
	fs_watch_flush(&server->watches);
	fs_watch_collect(&server->watches);
	if (server->nodes.brief_ms >= since_ms)
		fs_feed_add_sweep(&server->feed, since_ms);
	fs_feed_add_barrier(&server->feed, parked);
	return FS_LATER;
}

static int tell_of_waiter(struct fs_server *server, struct fs_request *request,
			  void (*note)(struct fs_locks *locks, uint32_t pid))
{
	uint32_t pid = bh_read_le32(&request->rest);
	fs_guard(&server->core);

	if (request->rest.overrun)
		return -EINVAL;
	note(&server->locks, pid);
	return 0;
}

static int feed_watching(struct fs_server *server)
{
	fs_guard(&server->core);
	fs_watch_note_watchers(&server->watches);
	return 0;
}

/* Only the agent can reach the share's root. Containers may send only the ioctls that ask. */
int fs_op_ioctl(struct fs_server *server, struct fs_request *request)
{
	const struct fuse_ioctl_in *in = request->args;

	if (request->node != server->nodes.root && in->cmd != FS_FEED_CATCH_UP &&
	    in->cmd != FS_HELD_LIST)
		return -ENOTTY;
	fs_reply(request, &(struct fuse_ioctl_out){ 0 }, sizeof(struct fuse_ioctl_out));
	switch (in->cmd) {
	case FS_FEED_NEXT:
		return fs_feed_next(&server->feed, request);
	case FS_FEED_CATCH_UP:
		return feed_catch_up(server, request);
	case FS_HELD_LIST:
		return fs_locks_list(&server->locks, request, in->fh);
	case FS_FEED_INTERRUPT:
		return tell_of_waiter(server, request, fs_waiter_interrupt);
	case FS_FEED_WATCHING:
		return feed_watching(server);
	case FS_FEED_POSIX_WAIT:
		return tell_of_waiter(server, request, fs_waiter_confirm_posix);
	default:
		return -ENOTTY;
	}
}
