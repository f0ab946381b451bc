#include "fs/locks/waiter.h"

#include <utlist.h>

#include "base/alloc.h"
#include "fs/locks/lock_thread.h"
#include "fs/locks/owner.h"

/* Beyond this many lock threads, a waiter's lock is only retried on a timer. */
#define THREADS_MAX 64

struct fs_waiter {
	struct fs_parked *parked;
	struct fuse_lk_in in;
	struct fs_node *node;
	struct fs_fd *fd;
	uint32_t pid;
	int failure; /* unless it is 0, ends the wait if the lock is still taken */
	struct fs_lock_thread *thread;

	bool posix;	   /* the agent has seen that it waits in F_SETLKW, not F_OFD_SETLKW */
	bool closes_cycle; /* it may be deadlocked, if those in F_OFD_SETLKW are counted */
	bool visited;	   /* the search for a cycle has been here */
	struct fs_waiter *prev, *next;
};

/*
 * Locked. Tells whether a waiter's lock is held by the given owner, or by one that itself waits for
 * that owner. As in Linux, only processes count: another thread may yet unlock an open file's lock.
 */
static bool waits_for(struct fs_locks *locks, struct fs_waiter *waiter, uint64_t id, bool proven)
{
	const struct fuse_file_lock *lock = &waiter->in.lk;
	struct fs_held_lock wanted = { lock->start, lock->end, .type = (uint16_t)lock->type };
	struct fs_waiter *next;

	if (waiter->visited || waiter->failure || fs_is_flock(&waiter->in) ||
	    (proven && !waiter->posix))
		return false;
	waiter->visited = true;
	for (struct fs_handle *handle = waiter->node->handles; handle; handle = handle->next) {
		for (struct fs_owner *owner = handle->owners; owner; owner = owner->next) {
			if (owner->id == waiter->in.owner ||
			    !fs_ranges_conflict(&owner->ranges, wanted))
				continue;
			if (owner->id == id)
				return true;
			DL_FOREACH(locks->waiters, next) {
				if (next->in.owner == owner->id &&
				    waits_for(locks, next, id, proven))
					return true;
			}
		}
	}
	return false;
}

/* Locked. Tells whether a waiter is in a cycle. With proven, only those in F_SETLKW count. */
static bool is_in_cycle(struct fs_locks *locks, struct fs_waiter *waiter, bool proven)
{
	struct fs_waiter *other;

	DL_FOREACH(locks->waiters, other)
		other->visited = false;
	return waits_for(locks, waiter, waiter->in.owner, proven);
}

void fs_waiter_confirm_posix(struct fs_locks *locks, uint32_t pid)
{
	struct fs_waiter *waiter;

	DL_SEARCH_SCALAR(locks->waiters, waiter, pid, pid);
	if (!waiter || waiter->posix)
		return;
	waiter->posix = true;
	DL_FOREACH(locks->waiters, waiter) {
		if (waiter->closes_cycle && is_in_cycle(locks, waiter, true)) {
			waiter->failure = -EDEADLK;
			fs_wake_background(locks->core);
		}
	}
}

void fs_waiter_interrupt(struct fs_locks *locks, uint32_t pid)
{
	struct fs_waiter *waiter;

	DL_SEARCH_SCALAR(locks->waiters, waiter, pid, pid);
	if (waiter && !waiter->failure)
		waiter->failure = -EINTR;
	fs_wake_background(locks->core);
}

int fs_waiter_add(struct fs_locks *locks, struct fs_request *request, struct fs_fd *fd)
{
	fs_guard(locks->core);
	struct fs_parked *parked = fs_park(request, FS_PARK_WAITERS);
	struct fs_waiter *waiter;

	if (!parked) {
		fs_notice(
			locks->notices, request->node,
			"a wait for a lock failed, because too many threads wait for locks at once");
		return -ENOLCK;
	}
	waiter = bh_new(struct fs_waiter);
	*waiter = (struct fs_waiter){
		.parked = parked,
		.in = *(const struct fuse_lk_in *)request->args,
		.node = request->node,
		.fd = fs_fd_get(fd),
		.pid = request->header.pid,
	};
	DL_APPEND(locks->waiters, waiter);
	waiter->closes_cycle = is_in_cycle(locks, waiter, false);
	fs_node_get(waiter->node);
	if (waiter->closes_cycle) {
		fs_feed_add(locks->feed, FS_FEED_WAITERS, NULL, NULL);
		fs_feed_deliver(locks->feed);
	}
	fs_wake_background(locks->core);
	return FS_LATER;
}

void fs_waiters_wake(struct fs_locks *locks)
{
	fs_guard(locks->core);
	if (locks->waiters)
		fs_wake_background(locks->core);
}

static void stop_thread(struct fs_locks *locks, struct fs_waiter *waiter)
{
	if (!waiter->thread)
		return;
	fs_lock_thread_stop(bh_take(&waiter->thread));
	locks->thread_count--;
}

static bool want_same(const struct fs_waiter *a, const struct fs_waiter *b)
{
	return a->node == b->node && fs_is_flock(&a->in) == fs_is_flock(&b->in) &&
	       a->in.lk.start == b->in.lk.start && a->in.lk.end == b->in.lk.end &&
	       a->in.lk.type == b->in.lk.type;
}

/* Tells whether to start a lock thread. One is enough for all who want the same lock. */
static bool needs_thread(struct fs_locks *locks, const struct fs_waiter *waiter)
{
	fs_guard(locks->core);
	const struct fs_waiter *other = locks->waiters;

	if (waiter->thread || locks->thread_count == THREADS_MAX)
		return false;
	while (other && !(other->thread && want_same(other, waiter)))
		other = other->next;
	return !other;
}

static void free_waiter(struct fs_locks *locks, struct fs_waiter *waiter)
{
	fs_lock(locks->core);
	DL_DELETE(locks->waiters, waiter);
	fs_parked_abandon(waiter->parked);
	fs_node_put(locks->nodes, waiter->node);
	fs_unlock(locks->core);
	fs_fd_put(waiter->fd);
	free(waiter);
}

/*
 * Returns the descriptor of the waiter's owner, if that is no longer the waiter's. A close by
 * another of its threads ends an owner, but not the owner's wait.
 */
static struct fs_fd *rejoin_owner(struct fs_locks *locks, struct fs_waiter *waiter)
{
	fs_guard(locks->core);
	const struct fuse_lk_in *in = &waiter->in;
	struct fs_handle *handle = fs_handle_find(locks->handles, waiter->node, in->fh);
	struct fs_owner *owner = NULL;

	if (handle)
		LL_SEARCH_SCALAR(handle->owners, owner, id, in->owner);
	owner = owner ?: fs_owner_find(waiter->node, in->owner);
	if (!owner && handle)
		fs_owner_add(locks, handle, in, fs_fd_get(waiter->fd));
	return owner && owner->fd != waiter->fd ? fs_fd_get(owner->fd) : NULL;
}

static int failure_of(struct fs_locks *locks, const struct fs_waiter *waiter)
{
	fs_guard(locks->core);
	return waiter->failure;
}

/* Tries a waiter's lock, which its thread may have taken. Returns the wait's result, or -EAGAIN. */
static int try_again(struct fs_locks *locks, struct fs_waiter *waiter)
{
	struct fs_fd *moved = fs_is_flock(&waiter->in) ? NULL : rejoin_owner(locks, waiter);
	int failure = failure_of(locks, waiter);
	int result;

	if (moved || failure || (waiter->thread && fs_lock_thread_is_done(waiter->thread)))
		stop_thread(locks, waiter);
	if (moved) {
		fs_fd_put(waiter->fd);
		waiter->fd = moved;
	}
	result = fs_host_lock(waiter->fd->fd, &waiter->in, false);
	if (result != -EAGAIN)
		stop_thread(locks, waiter);
	return result == -EAGAIN ? failure ?: result : result;
}

static void finish(struct fs_locks *locks, struct fs_waiter *waiter, int result)
{
	fs_guard(locks->core);

	if (result == 0)
		fs_owner_note_granted(locks, waiter->node, &waiter->in);
	if (result == 0 && fs_watch_must_catch_up(locks->watches, waiter->node))
		fs_feed_add_barrier(locks->feed, bh_take(&waiter->parked));
	else
		fs_parked_finish(bh_take(&waiter->parked), result, NULL, 0);
}

static void retry(struct fs_locks *locks, struct fs_waiter *waiter)
{
	bh_guard_shared(&locks->owners_lock);
	int result = try_again(locks, waiter);

	if (result != -EAGAIN) {
		finish(locks, waiter, result);
		free_waiter(locks, waiter);
	} else if (needs_thread(locks, waiter)) {
		waiter->thread = fs_lock_thread_start(locks->core, waiter->fd->fd, &waiter->in);
		locks->thread_count += waiter->thread != NULL;
	}
}

/* Returns the waiter after a given one, or the first after NULL. */
static struct fs_waiter *next_waiter(struct fs_locks *locks, const struct fs_waiter *waiter)
{
	fs_guard(locks->core);
	return waiter ? waiter->next : locks->waiters;
}

unsigned fs_waiters_retry(struct fs_locks *locks)
{
	struct fs_waiter *left;
	unsigned count;

	for (struct fs_waiter *waiter = next_waiter(locks, NULL), *next; waiter; waiter = next) {
		next = next_waiter(locks, waiter);
		retry(locks, waiter);
	}
	fs_guard(locks->core);
	DL_COUNT(locks->waiters, left, count);
	return count;
}

void fs_waiters_stop_threads(struct fs_locks *locks)
{
	for (struct fs_waiter *waiter = NULL; (waiter = next_waiter(locks, waiter));)
		stop_thread(locks, waiter);
}

void fs_waiters_clear(struct fs_locks *locks)
{
	while (locks->waiters)
		free_waiter(locks, locks->waiters);
}

char *fs_waiters_encode(struct fs_locks *locks, struct fs_feed_change *out)
{
	const struct fs_waiter *waiter;
	size_t count = 0;

	out->flags = 0;
	DL_FOREACH(locks->waiters, waiter) {
		if (count < FS_FEED_WAITERS_MAX)
			out->pids[count++] = waiter->pid;
		if (waiter->closes_cycle)
			out->flags = FS_FEED_CYCLE;
	}
	out->pids[count] = 0;
	return (char *)&out->pids[count + 1];
}

bool fs_waiters_want(struct fs_locks *locks, const struct fs_node *node, uint64_t start)
{
	const struct fs_waiter *waiter;

	DL_FOREACH(locks->waiters, waiter) {
		if (waiter->node == node && !fs_is_flock(&waiter->in) &&
		    waiter->in.lk.start == start)
			return true;
	}
	return false;
}
