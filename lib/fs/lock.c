#include "fs/lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <utlist.h>

#include "base/alloc.h"
#include "fs/changes.h"
#include "fs/descriptor.h"
#include "fs/keeper.h"
#include "fs/ops.h"

struct fs_owner {
	uint64_t id;
	uint32_t pid;
	struct fs_fd *fd;
	bool writable; /* its descriptor, as a write lock needs */
	struct fs_ranges ranges;
	struct fs_owner *next;
};

/* The host cannot wait for a lock without a thread, so the keeper tries again and again. */
struct fs_waiter {
	struct fs_parked *parked;
	struct fuse_lk_in in;
	struct fs_node *node;
	struct fs_fd *fd;
	uint32_t pid;
	bool interrupted;
	struct fs_waiter *prev, *next;
};

static struct flock range_of(const struct fuse_file_lock *lock)
{
	return (struct flock){
		.l_type = (short)lock->type,
		.l_start = (off_t)lock->start,
		.l_len = lock->end >= INT64_MAX ? 0 : (off_t)(lock->end - lock->start + 1),
	};
}

static bool is_valid(const struct fuse_file_lock *lock)
{
	return (lock->type == F_RDLCK || lock->type == F_WRLCK || lock->type == F_UNLCK) &&
	       lock->start <= lock->end && lock->end <= INT64_MAX;
}

static int try_lock(int fd, const struct fuse_lk_in *in)
{
	static const int operations[] = {
		[F_RDLCK] = LOCK_SH, [F_WRLCK] = LOCK_EX, [F_UNLCK] = LOCK_UN
	};
	struct flock range = range_of(&in->lk);
	int result;

	if (in->lk_flags & FUSE_LK_FLOCK)
		return fs_result(flock(fd, operations[in->lk.type] | LOCK_NB));
	result = fs_result(fcntl(fd, F_OFD_SETLK, &range));
	return result == -EBADF ? -ENOLCK : result;
}

/* Locked. The handle that has an owner's locks on a file, or NULL. */
static struct fs_handle *find_home(const struct fs_node *node, uint64_t id, struct fs_owner **out)
{
	struct fs_handle *handle;

	*out = NULL;
	DL_FOREACH(node->handles, handle) {
		LL_SEARCH_SCALAR(handle->owners, *out, id, id);
		if (*out)
			break;
	}
	return handle;
}

/* Locked. */
static struct fs_owner *find_owner(const struct fs_node *node, uint64_t id)
{
	struct fs_owner *owner;

	find_home(node, id, &owner);
	return owner;
}

/*
 * Locked. We hear of a read-only handle's close only when its last user is done with it, and that
 * may be another process, much later. So an owner moves on to the handle that it uses now.
 */
static void note_granted(struct fs_server *server, const struct fs_node *node,
			 const struct fuse_lk_in *in)
{
	struct fs_held_lock change = { in->lk.start, in->lk.end, .type = (uint16_t)in->lk.type };
	struct fs_owner *owner;
	struct fs_handle *handle = fs_handle_find(server, node, in->fh),
			 *home = find_home(node, in->owner, &owner);

	if ((in->lk_flags & FUSE_LK_FLOCK) && handle)
		fs_ranges_apply(&handle->flock, change);
	if ((in->lk_flags & FUSE_LK_FLOCK) || !home)
		return;
	if (handle && (handle->writable || !home->writable || owner->ranges.count == 0)) {
		LL_DELETE(home->owners, owner);
		LL_PREPEND(handle->owners, owner);
	}
	fs_ranges_apply(&owner->ranges, change);
}

static struct fs_fd *owner_fd(struct fs_server *server, const struct fs_node *node, uint64_t id)
{
	fs_guard(server);
	struct fs_owner *owner = find_owner(node, id);

	return owner ? fs_fd_get(owner->fd) : NULL;
}

/* An owner that can write may come back through a handle that reads. */
static int reopen_for_locks(int handle_fd)
{
	int mode = fcntl(handle_fd, F_GETFL) & O_ACCMODE;
	int fd = mode == O_WRONLY ? fs_reopen(handle_fd, O_RDWR) : -1;

	return fd < 0 ? fs_reopen(handle_fd, mode) : fd;
}

/* Locked. Takes the reference to fd. */
static struct fs_owner *make_owner(struct fs_server *server, struct fs_handle *handle,
				   const struct fuse_lk_in *in, struct fs_fd *fd)
{
	struct fs_owner *owner = bh_new(struct fs_owner);

	*owner = (struct fs_owner){ in->owner, in->lk.pid, fd, handle->writable };
	LL_PREPEND(handle->owners, owner);
	server->open_count++;
	return owner;
}

/* Without a descriptor's other users, its close is enough, and is all that a reset may do. */
static void retire(struct fs_fd *fd)
{
	if (fd->refs > 1)
		(void)fcntl(fd->fd, F_OFD_SETLK, &(struct flock){ .l_type = F_UNLCK });
	fs_fd_put(fd);
}

/* The owner of a request for a write lock, if its descriptor cannot take one. Locked. */
static struct fs_owner *find_reader(const struct fs_request *request)
{
	const struct fuse_lk_in *in = request->args;
	struct fs_owner *owner = find_owner(request->node, in->owner);

	return owner && !owner->writable && in->lk.type == F_WRLCK &&
			       !(in->lk_flags & FUSE_LK_FLOCK)
		       ? owner
		       : NULL;
}

static bool list_ranges(struct fs_held_list *list, const struct fs_ranges *ranges,
			enum fs_held_kind kind, uint32_t pid)
{
	if (ranges->overflowed || list->count + ranges->count > FS_HELD_MAX)
		return false;
	for (uint32_t i = 0; i < ranges->count; i++) {
		const struct fs_held_lock *range = &ranges->items[i];

		list->locks[list->count++] =
			(struct fs_held_lock){ range->start, range->end, kind, range->type, pid };
	}
	return true;
}

/* Takes the reader's locks, which are all shared, on fd as well. */
static bool copy_locks(struct fs_request *request, int fd)
{
	struct fs_held_list list = { 0 };
	struct fs_owner *owner;
	bool whole;

	fs_lock(request->server);
	owner = find_reader(request);
	whole = owner && list_ranges(&list, &owner->ranges, FS_HELD_POSIX, 0);
	fs_unlock(request->server);
	for (size_t i = 0; whole && i < list.count; i++) {
		struct fuse_lk_in in = { .lk = { list.locks[i].start, list.locks[i].end,
						 F_RDLCK } };

		whole = try_lock(fd, &in) == 0;
	}
	return whole;
}

/*
 * Gives an owner that has only read a descriptor that can write. It does not get one at first,
 * since the host would see a write, and overlayfs would copy the file up.
 */
static void promote_owner(struct fs_request *request)
{
	const struct fuse_lk_in *in = request->args;
	bh_auto(fs_fd_putp) struct fs_fd *handle_fd = NULL;
	struct fs_server *server = request->server;
	bh_auto(bh_closep) int fd = -1;
	struct fs_fd *old = NULL;
	struct fs_owner *owner;

	fs_lock(server);
	owner = find_reader(request);
	fs_unlock(server);
	if (!owner || fs_handle_fd(request, request->node, in->fh, &handle_fd) < 0)
		return;
	fd = reopen_for_locks(handle_fd->fd);
	pthread_rwlock_wrlock(&server->owners_lock);
	if (fd >= 0 && copy_locks(request, fd)) {
		fs_guard(server);
		owner = find_reader(request);
		if (owner) {
			old = owner->fd;
			owner->fd = fs_fd_new(bh_take_fd(&fd));
			owner->writable = true;
		}
	}
	if (old)
		retire(old);
	pthread_rwlock_unlock(&server->owners_lock);
}

static int add_owner(struct fs_request *request, int handle_fd, struct fs_fd **out)
{
	const struct fuse_lk_in *in = request->args;
	bh_auto(bh_closep) int fd = reopen_for_locks(handle_fd);
	struct fs_server *server = request->server;
	fs_guard(server);
	struct fs_handle *handle = fs_handle_find(server, request->node, in->fh);
	struct fs_owner *owner = find_owner(request->node, in->owner);

	if (!owner && (fd < 0 || !handle || server->open_count >= server->open_max))
		return -ENOLCK;
	if (!owner)
		owner = make_owner(server, handle, in, fs_fd_new(bh_take_fd(&fd)));
	*out = fs_fd_get(owner->fd);
	return 0;
}

/* The descriptor that holds, or would hold, the request's lock. */
static int open_holder(struct fs_request *request, bool make, struct fs_fd **out)
{
	const struct fuse_lk_in *in = request->args;
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	int result =
		is_valid(&in->lk) ? fs_handle_fd(request, request->node, in->fh, &fd) : -EINVAL;

	if (result < 0)
		return result;
	if (!(in->lk_flags & FUSE_LK_FLOCK)) {
		*out = owner_fd(request->server, request->node, in->owner);
		if (*out || make)
			return *out ? 0 : add_owner(request, fd->fd, out);
	}
	*out = bh_take(&fd);
	return 0;
}

static void wake_waiters(struct fs_server *server)
{
	fs_guard(server);
	if (server->waiters)
		fs_keeper_wake(server);
}

static int wait_for_lock(struct fs_request *request, struct fs_fd *fd)
{
	struct fs_server *server = request->server;
	fs_guard(server);
	struct fs_parked *parked = fs_park(request, FS_PARK_WAITERS);
	struct fs_waiter *waiter;

	if (!parked)
		return -ENOLCK;
	waiter = bh_new(struct fs_waiter);
	*waiter = (struct fs_waiter){
		.parked = parked,
		.in = *(const struct fuse_lk_in *)request->args,
		.node = fs_node_get(request->node),
		.fd = fs_fd_get(fd),
		.pid = request->header.pid,
	};
	DL_APPEND(server->waiters, waiter);
	fs_keeper_wake(server);
	return FS_LATER;
}

static int set_lock(struct fs_request *request)
{
	const struct fuse_lk_in *in = request->args;
	struct fs_server *server = request->server;
	bh_guard_shared(&server->owners_lock);
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	int result = open_holder(request, in->lk.type != F_UNLCK, &fd);
	struct fs_parked *parked;

	if (result != 0)
		return result;
	result = try_lock(fd->fd, in);
	if (result == -EAGAIN && request->header.opcode == FUSE_SETLKW)
		return wait_for_lock(request, fd);
	if (result < 0)
		return result;
	wake_waiters(server);
	fs_guard(server);
	note_granted(server, request->node, in);
	if (in->lk.type == F_UNLCK || !fs_changes_pending_for(server, request->node))
		return 0;
	parked = fs_park(request, FS_PARK_BARRIERS);
	if (parked)
		fs_changes_finish_after(server, parked);
	return parked ? FS_LATER : 0;
}

int fs_op_setlk(struct fs_request *request)
{
	promote_owner(request);
	return set_lock(request);
}

/* The index-th of the guest's owners on a file, or NULL. */
static struct fs_fd *nth_owner(struct fs_server *server, const struct fs_node *node, unsigned index,
			       uint32_t *pid)
{
	fs_guard(server);
	for (struct fs_handle *handle = node->handles; handle; handle = handle->next) {
		for (struct fs_owner *owner = handle->owners; owner; owner = owner->next) {
			*pid = owner->pid;
			if (index-- == 0)
				return fs_fd_get(owner->fd);
		}
	}
	return NULL;
}

/* The holder of a lock is the one owner that it does not stand in the way of. 0 for the host. */
static uint32_t find_holder(struct fs_request *request, const struct flock *lock,
			    const struct fs_fd *asker)
{
	for (unsigned i = 0;; i++) {
		struct flock probe = { .l_type = F_WRLCK,
				       .l_start = lock->l_start,
				       .l_len = lock->l_len };
		uint32_t pid = 0;
		bh_auto(fs_fd_putp) struct fs_fd *fd =
			nth_owner(request->server, request->node, i, &pid);

		if (!fd)
			return 0;
		if (fd != asker && fcntl(fd->fd, F_OFD_GETLK, &probe) == 0 &&
		    probe.l_type == F_UNLCK)
			return pid;
	}
}

static void note_tester(struct fs_request *request)
{
	const struct fuse_lk_in *in = request->args;
	fs_guard(request->server);
	struct fs_handle *handle = fs_handle_find(request->server, request->node, in->fh);

	if (handle)
		handle->last_tester = in->owner;
}

int fs_locks_list(struct fs_request *request, uint64_t handle_id)
{
	struct fs_held_list list = { 0 };
	fs_guard(request->server);
	struct fs_handle *handle = fs_handle_find(request->server, request->node, handle_id);
	bool whole = handle && list_ranges(&list, &handle->flock, FS_HELD_FLOCK, 0);

	if (!handle)
		return -EBADF;
	for (struct fs_owner *owner = handle->owners; owner && whole; owner = owner->next)
		whole = list_ranges(&list, &owner->ranges,
				    owner->id == handle->last_tester ? FS_HELD_OFD : FS_HELD_POSIX,
				    owner->pid);
	return whole ? fs_reply(request, &list, sizeof(list)) : -EOVERFLOW;
}

int fs_op_getlk(struct fs_request *request)
{
	const struct fuse_lk_in *in = request->args;
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	struct flock lock = range_of(&in->lk);
	struct fuse_lk_out out = { .lk.type = F_UNLCK };
	int result =
		open_holder(request, false, &fd) ?: fs_result(fcntl(fd->fd, F_OFD_GETLK, &lock));

	if (result < 0)
		return result;
	note_tester(request);
	if (lock.l_type != F_UNLCK) {
		out.lk = (struct fuse_file_lock){
			.start = (uint64_t)lock.l_start,
			.end = lock.l_len ? (uint64_t)(lock.l_start + (lock.l_len - 1)) : INT64_MAX,
			.type = (uint32_t)lock.l_type,
			.pid = find_holder(request, &lock, fd),
		};
	}
	return fs_reply(request, &out, sizeof(out));
}

static void free_owner(struct fs_server *server, struct fs_owner *owner)
{
	retire(owner->fd);
	free(owner->ranges.items);
	free(owner);
	fs_guard(server);
	server->open_count--;
}

void fs_locks_drop_owner(struct fs_server *server, struct fs_node *node, uint64_t id)
{
	struct fs_handle *home;
	struct fs_owner *owner;

	fs_lock(server);
	home = find_home(node, id, &owner);
	if (home)
		LL_DELETE(home->owners, owner);
	fs_unlock(server);
	if (owner) {
		free_owner(server, owner);
		wake_waiters(server);
	}
}

void fs_locks_release(struct fs_server *server, struct fs_handle *handle)
{
	struct fs_owner *owner, *next;

	LL_FOREACH_SAFE(handle->owners, owner, next)
		free_owner(server, owner);
	free(bh_take(&handle->flock.items));
	wake_waiters(server);
}

static void free_waiter(struct fs_server *server, struct fs_waiter *waiter)
{
	fs_lock(server);
	DL_DELETE(server->waiters, waiter);
	fs_parked_abandon(waiter->parked);
	fs_node_put(server, waiter->node);
	fs_unlock(server);
	fs_fd_put(waiter->fd);
	free(waiter);
}

/* A close by another of its threads ends an owner, but not the owner's wait. */
static void rejoin_owner(struct fs_server *server, struct fs_waiter *waiter)
{
	bh_auto(fs_fd_putp) struct fs_fd *old = NULL;
	fs_guard(server);
	const struct fuse_lk_in *in = &waiter->in;
	struct fs_handle *handle = fs_handle_find(server, waiter->node, in->fh);
	struct fs_owner *owner = find_owner(waiter->node, in->owner);

	if (owner) {
		old = waiter->fd;
		waiter->fd = fs_fd_get(owner->fd);
	} else if (handle) {
		make_owner(server, handle, in, fs_fd_get(waiter->fd));
	}
}

/* Returns the next waiter. Other threads only ever add to the list. */
static struct fs_waiter *retry(struct fs_server *server, struct fs_waiter *waiter)
{
	bh_guard_shared(&server->owners_lock);
	struct fs_waiter *next;
	int result;

	if (!(waiter->in.lk_flags & FUSE_LK_FLOCK))
		rejoin_owner(server, waiter);
	result = try_lock(waiter->fd->fd, &waiter->in);
	fs_lock(server);
	next = waiter->next;
	if (result == 0)
		note_granted(server, waiter->node, &waiter->in);
	if (result == -EAGAIN && waiter->interrupted)
		result = -EINTR;
	if (result == 0 && fs_changes_pending_for(server, waiter->node))
		fs_changes_finish_after(server, bh_take(&waiter->parked));
	else if (result != -EAGAIN)
		fs_parked_finish(bh_take(&waiter->parked), result, NULL, 0);
	fs_unlock(server);
	if (result != -EAGAIN)
		free_waiter(server, waiter);
	return next;
}

static struct fs_waiter *first_waiter(struct fs_server *server)
{
	fs_guard(server);
	return server->waiters;
}

bool fs_locks_retry(struct fs_server *server)
{
	for (struct fs_waiter *waiter = first_waiter(server); waiter;)
		waiter = retry(server, waiter);
	return first_waiter(server);
}

size_t fs_locks_list_waiters(struct fs_server *server, uint32_t *pids, size_t capacity)
{
	size_t count = 0;

	for (struct fs_waiter *waiter = server->waiters; waiter && count < capacity;
	     waiter = waiter->next)
		pids[count++] = waiter->pid;
	return count;
}

void fs_locks_interrupt(struct fs_server *server, uint32_t pid)
{
	struct fs_waiter *waiter;

	DL_FOREACH(server->waiters, waiter)
		waiter->interrupted |= waiter->pid == pid;
	fs_keeper_wake(server);
}

void fs_locks_clear(struct fs_server *server)
{
	while (server->waiters)
		free_waiter(server, server->waiters);
}
