#include "fs/locks/owner.h"

#include <sys/file.h>
#include <utlist.h>

#include "base/alloc.h"

struct flock fs_host_range(const struct fuse_file_lock *lock)
{
	return (struct flock){
		.l_type = (short)lock->type,
		.l_start = (off_t)lock->start,
		.l_len = lock->end >= INT64_MAX ? 0 : (off_t)(lock->end - lock->start + 1),
	};
}

int fs_host_lock(int fd, const struct fuse_lk_in *in, bool wait)
{
	static const int operations[] = {
		[F_RDLCK] = LOCK_SH, [F_WRLCK] = LOCK_EX, [F_UNLCK] = LOCK_UN
	};
	struct flock range = fs_host_range(&in->lk);
	int result;

	if (fs_is_flock(in))
		return fs_result(flock(fd, operations[in->lk.type] | (wait ? 0 : LOCK_NB)));
	result = fs_result(fcntl(fd, wait ? F_OFD_SETLKW : F_OFD_SETLK, &range));
	return result == -EBADF ? -ENOLCK : result;
}

/* Locked. Returns the handle that has an owner's locks on a file, or NULL. */
static struct fs_handle *find_holder(const struct fs_node *node, uint64_t id, struct fs_owner **out)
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

struct fs_owner *fs_owner_find(const struct fs_node *node, uint64_t id)
{
	struct fs_owner *owner;

	find_holder(node, id, &owner);
	return owner;
}

/* The owner also moves to the handle that it used, through which a restore can take its locks. */
void fs_owner_note_granted(struct fs_locks *locks, const struct fs_node *node,
			   const struct fuse_lk_in *in)
{
	struct fs_held_lock change = { in->lk.start, in->lk.end, .type = (uint16_t)in->lk.type };
	struct fs_owner *owner;
	struct fs_handle *handle = fs_handle_find(locks->handles, node, in->fh),
			 *holder = find_holder(node, in->owner, &owner);

	if (fs_is_flock(in) && handle)
		fs_ranges_apply(&handle->flock, change);
	if (fs_is_flock(in) || !holder)
		return;
	if (handle && (handle->writable || !holder->writable || owner->ranges.count == 0)) {
		LL_DELETE(holder->owners, owner);
		LL_PREPEND(handle->owners, owner);
	}
	fs_ranges_apply(&owner->ranges, change);
}

static struct fs_fd *owner_fd(struct fs_locks *locks, const struct fs_node *node, uint64_t id)
{
	fs_guard(locks->core);
	struct fs_owner *owner = fs_owner_find(node, id);

	return owner ? fs_fd_get(owner->fd) : NULL;
}

/* A write-only file is reopened for reading too, since its owner may later want a read lock. */
int fs_reopen_for_locks(int handle_fd)
{
	int mode = fcntl(handle_fd, F_GETFL) & O_ACCMODE;
	int fd = mode == O_WRONLY ? fs_reopen(handle_fd, O_RDWR) : -1;

	return fd < 0 ? fs_reopen(handle_fd, mode) : fd;
}

struct fs_owner *fs_owner_add(struct fs_locks *locks, struct fs_handle *handle,
			      const struct fuse_lk_in *in, struct fs_fd *fd)
{
	struct fs_owner *owner = bh_new(struct fs_owner);

	*owner = (struct fs_owner){ in->owner, in->lk.pid, fd, handle->writable };
	LL_PREPEND(handle->owners, owner);
	locks->handles->open_count++;
	return owner;
}

/* Releases a descriptor and its locks. The last user only closes it, as a reset requires. */
static void close_locks(struct fs_fd *fd)
{
	if (fd->refs > 1)
		(void)fcntl(fd->fd, F_OFD_SETLK, &(struct flock){ .l_type = F_UNLCK });
	fs_fd_put(fd);
}

/* Locked. Returns the owner of a request for a write lock, if its descriptor cannot take one. */
static struct fs_owner *find_reader(const struct fs_request *request)
{
	const struct fuse_lk_in *in = request->args;
	struct fs_owner *owner = fs_owner_find(request->node, in->owner);

	return owner && !owner->writable && in->lk.type == F_WRLCK && !fs_is_flock(in) ? owner
										       : NULL;
}

/* Takes the reader's locks, which are all shared, on fd as well. */
static bool copy_locks(struct fs_locks *locks, struct fs_request *request, int fd)
{
	struct fs_held_list list = { 0 };
	struct fs_owner *owner;
	bool whole;

	fs_lock(locks->core);
	owner = find_reader(request);
	whole = owner && fs_ranges_list(&owner->ranges, FS_HELD_POSIX, 0, &list);
	fs_unlock(locks->core);
	for (size_t i = 0; whole && i < list.count; i++) {
		struct fuse_lk_in in = { .lk = { list.locks[i].start, list.locks[i].end,
						 F_RDLCK } };

		whole = fs_host_lock(fd, &in, false) == 0;
	}
	return whole;
}

/*
 * An owner that has only read starts with a read-only descriptor. With a writable one the host
 * would see a write, and overlayfs would copy the file up.
 */
void fs_owner_promote(struct fs_locks *locks, struct fs_request *request)
{
	const struct fuse_lk_in *in = request->args;
	bh_auto(fs_fd_putp) struct fs_fd *handle_fd = NULL;
	bh_auto(bh_closep) int fd = -1;
	struct fs_fd *old = NULL;
	struct fs_owner *owner;

	fs_lock(locks->core);
	owner = find_reader(request);
	fs_unlock(locks->core);
	if (!owner || fs_handle_fd(locks->handles, request->node, in->fh, &handle_fd) < 0)
		return;
	fd = fs_reopen_for_locks(handle_fd->fd);
	pthread_rwlock_wrlock(&locks->owners_lock);
	if (fd >= 0 && copy_locks(locks, request, fd)) {
		fs_guard(locks->core);
		owner = find_reader(request);
		if (owner) {
			old = owner->fd;
			owner->fd = fs_fd_new(bh_take_fd(&fd));
			owner->writable = true;
		}
	}
	if (old)
		close_locks(old);
	pthread_rwlock_unlock(&locks->owners_lock);
}

static int make_owner(struct fs_locks *locks, struct fs_request *request, int handle_fd,
		      struct fs_fd **out)
{
	const struct fuse_lk_in *in = request->args;
	bh_auto(bh_closep) int fd = fs_reopen_for_locks(handle_fd);
	fs_guard(locks->core);
	struct fs_handle *handle = fs_handle_find(locks->handles, request->node, in->fh);
	struct fs_owner *owner = fs_owner_find(request->node, in->owner);

	if (!owner && (fd < 0 || !handle || locks->handles->open_count >= locks->handles->open_max))
		return -ENOLCK;
	if (!owner)
		owner = fs_owner_add(locks, handle, in, fs_fd_new(bh_take_fd(&fd)));
	*out = fs_fd_get(owner->fd);
	return 0;
}

int fs_owner_open(struct fs_locks *locks, struct fs_request *request, bool make, struct fs_fd **out)
{
	const struct fuse_lk_in *in = request->args;
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	int result = fs_handle_fd(locks->handles, request->node, in->fh, &fd);

	if (result < 0)
		return result;
	if (!fs_is_flock(in)) {
		*out = owner_fd(locks, request->node, in->owner);
		if (*out || make)
			return *out ? 0 : make_owner(locks, request, fd->fd, out);
	}
	*out = bh_take(&fd);
	return 0;
}

/* Returns the descriptor of the index-th of the guest's owners on a file, or NULL. */
static struct fs_fd *nth_owner(struct fs_locks *locks, const struct fs_node *node, unsigned index,
			       uint32_t *pid)
{
	fs_guard(locks->core);
	for (struct fs_handle *handle = node->handles; handle; handle = handle->next) {
		for (struct fs_owner *owner = handle->owners; owner; owner = owner->next) {
			*pid = owner->pid;
			if (index-- == 0)
				return fs_fd_get(owner->fd);
		}
	}
	return NULL;
}

/* Tests the lock through each owner's descriptor. Only the holder's finds no conflict. */
uint32_t fs_owner_holding(struct fs_locks *locks, struct fs_request *request,
			  const struct flock *lock, const struct fs_fd *asker)
{
	for (unsigned i = 0;; i++) {
		struct flock probe = { .l_type = F_WRLCK,
				       .l_start = lock->l_start,
				       .l_len = lock->l_len };
		uint32_t pid = 0;
		bh_auto(fs_fd_putp) struct fs_fd *fd = nth_owner(locks, request->node, i, &pid);

		if (!fd)
			return 0;
		if (fd != asker && fcntl(fd->fd, F_OFD_GETLK, &probe) == 0 &&
		    probe.l_type == F_UNLCK)
			return pid;
	}
}

static void free_owner(struct fs_locks *locks, struct fs_owner *owner)
{
	close_locks(owner->fd);
	free(owner->ranges.items);
	free(owner);
	fs_guard(locks->core);
	locks->handles->open_count--;
}

static struct fs_owner *take_owner(struct fs_locks *locks, struct fs_node *node, uint64_t id)
{
	fs_guard(locks->core);
	struct fs_owner *owner;
	struct fs_handle *holder = find_holder(node, id, &owner);

	if (holder)
		LL_DELETE(holder->owners, owner);
	return owner;
}

bool fs_owner_drop(struct fs_locks *locks, struct fs_node *node, uint64_t id)
{
	struct fs_owner *owner = take_owner(locks, node, id);

	if (!owner)
		return false;
	free_owner(locks, owner);
	return true;
}

void fs_owners_drop(struct fs_locks *locks, struct fs_handle *handle)
{
	struct fs_owner *owner, *next;

	LL_FOREACH_SAFE(handle->owners, owner, next)
		free_owner(locks, owner);
}
