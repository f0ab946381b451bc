#include "fs/locks/lock.h"

#include "base/alloc.h"
#include "fs/locks/lease.h"
#include "fs/locks/owner.h"
#include "fs/locks/waiter.h"

void fs_locks_init(struct fs_locks *locks, struct fs_handles *handles, struct fs_watches *watches)
{
	locks->core = watches->core;
	locks->nodes = watches->nodes;
	locks->handles = handles;
	locks->feed = watches->feed;
	locks->watches = watches;
	locks->notices = watches->notices;
	pthread_mutex_init(&locks->leases_lock, NULL);
	pthread_rwlock_init(&locks->owners_lock, NULL);
}

static bool is_valid(const struct fuse_file_lock *lock)
{
	return (lock->type == F_RDLCK || lock->type == F_WRLCK || lock->type == F_UNLCK) &&
	       lock->start <= lock->end && lock->end <= INT64_MAX;
}

/* Answers a request that got its lock, once the guest can see what the last holder wrote. */
static int grant(struct fs_locks *locks, struct fs_request *request)
{
	const struct fuse_lk_in *in = request->args;
	fs_guard(locks->core);
	struct fs_parked *parked;

	fs_owner_note_granted(locks, request->node, in);
	if (in->lk.type == F_UNLCK || !fs_watch_must_catch_up(locks->watches, request->node))
		return 0;
	parked = fs_park(request, FS_PARK_BARRIERS);
	if (parked)
		fs_feed_add_barrier(locks->feed, parked);
	return parked ? FS_LATER : 0;
}

static int set_lock(struct fs_locks *locks, struct fs_request *request)
{
	const struct fuse_lk_in *in = request->args;
	bh_guard_shared(&locks->owners_lock);
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	int result = fs_owner_open(locks, request, in->lk.type != F_UNLCK, &fd);

	if (result != 0)
		return result;
	result = fs_host_lock(fd->fd, in, false);
	if (result == -EAGAIN && request->header.opcode == FUSE_SETLKW)
		return fs_waiter_add(locks, request, fd);
	if (result < 0)
		return result;
	fs_waiters_wake(locks);
	return grant(locks, request);
}

int fs_locks_set(struct fs_locks *locks, struct fs_request *request)
{
	const struct fuse_lk_in *in = request->args;
	int result;

	if (!is_valid(&in->lk))
		return -EINVAL;
	fs_owner_promote(locks, request);
	result = fs_lease_set_lock(locks, request, set_lock);
	fs_lease_end_if_unused(locks, request->node);
	return result;
}

static void note_tester(struct fs_locks *locks, struct fs_request *request)
{
	const struct fuse_lk_in *in = request->args;
	fs_guard(locks->core);
	struct fs_handle *handle = fs_handle_find(locks->handles, request->node, in->fh);

	if (handle)
		handle->last_tester = in->owner;
}

static int test_lock(struct fs_locks *locks, struct fs_request *request, struct fuse_file_lock *out)
{
	const struct fuse_lk_in *in = request->args;
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	struct flock lock = fs_host_range(&in->lk);
	int result = fs_owner_open(locks, request, false, &fd)
			     ?: fs_result(fcntl(fd->fd, F_OFD_GETLK, &lock));

	if (result < 0)
		return result;
	note_tester(locks, request);
	if (lock.l_type != F_UNLCK) {
		*out = (struct fuse_file_lock){
			.start = (uint64_t)lock.l_start,
			.end = lock.l_len ? (uint64_t)(lock.l_start + (lock.l_len - 1)) : INT64_MAX,
			.type = (uint32_t)lock.l_type,
			.pid = fs_owner_holding(locks, request, &lock, fd),
		};
	}
	return 0;
}

int fs_locks_test(struct fs_locks *locks, struct fs_request *request)
{
	const struct fuse_lk_in *in = request->args;
	struct fuse_lk_out out = { .lk.type = F_UNLCK };
	int result = is_valid(&in->lk) ? fs_lease_test_lock(locks, request, test_lock, &out.lk)
				       : -EINVAL;

	return result ?: fs_reply(request, &out, sizeof(out));
}

int fs_locks_list(struct fs_locks *locks, struct fs_request *request, uint64_t handle_id)
{
	struct fs_held_list list = { 0 };
	fs_guard(locks->core);
	struct fs_handle *handle = fs_handle_find(locks->handles, request->node, handle_id);
	bool whole = handle && fs_ranges_list(&handle->flock, FS_HELD_FLOCK, 0, &list);

	if (!handle)
		return -EBADF;
	for (struct fs_owner *owner = handle->owners; owner && whole; owner = owner->next)
		whole = fs_ranges_list(&owner->ranges,
				       owner->id == handle->last_tester ? FS_HELD_OFD
									: FS_HELD_POSIX,
				       owner->pid, &list);
	fs_lease_translate(request->node, &list);
	return whole ? fs_reply(request, &list, sizeof(list)) : -EOVERFLOW;
}

void fs_locks_drop_owner(struct fs_locks *locks, struct fs_node *node, uint64_t owner)
{
	if (!fs_owner_drop(locks, node, owner))
		return;
	fs_lease_end_if_unused(locks, node);
	fs_waiters_wake(locks);
}

void fs_locks_release(struct fs_locks *locks, struct fs_handle *handle)
{
	fs_owners_drop(locks, handle);
	free(bh_take(&handle->flock.items));
	fs_lease_end_if_unused(locks, handle->node);
	fs_waiters_wake(locks);
}
