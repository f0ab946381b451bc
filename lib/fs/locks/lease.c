#include "fs/locks/lease.h"

#include <utlist.h>

#include "base/alloc.h"
#include "fs/locks/owner.h"
#include "fs/locks/waiter.h"

#define SPARE_BYTE ((uint64_t)INT64_MAX - 1)

struct protocol {
	const char *suffix; /* ends the mapped file's name */
	uint64_t guard_byte;
	const char *data_suffixes[2]; /* replace it in the names of the other files */
	bool lmdb;
};

static const struct protocol protocols[] = {
	{ "-shm", 128, { "", "-wal" } },
	{ "lock.mdb", 0, { "data.mdb" }, .lmdb = true },
	{ "-lock", 0, { "" }, .lmdb = true },
};

struct fs_lease {
	const struct protocol *protocol;
	int fd; /* holds the guard byte */
	/* A user has taken a shared lock. Until then, the lease ends with the exclusive one. */
	bool shared;
	bool write_failed;
};

static bool has_suffix(const char *name, const char *suffix)
{
	size_t length = strlen(name), suffix_length = strlen(suffix);

	return length >= suffix_length && bh_streq(name + length - suffix_length, suffix);
}

/* Returns the protocol whose guard byte a request is about, or NULL. */
static const struct protocol *find_protocol(struct fs_locks *locks,
					    const struct fs_request *request)
{
	const struct fuse_lk_in *in = request->args;
	const struct fs_node *node = request->node;
	const struct protocol *found;
	fs_guard(locks->core);

	found = node->lease ? node->lease->protocol : NULL;
	for (size_t i = 0; !found && node->names && i < bh_countof(protocols); i++) {
		if (has_suffix(node->names->text, protocols[i].suffix))
			found = &protocols[i];
	}
	if (!found || fs_is_flock(in))
		return NULL;
	return in->lk.start == found->guard_byte && in->lk.end == found->guard_byte ? found : NULL;
}

static uint32_t read_magic(int fd)
{
	uint32_t magic = 0;

	return preadv(fd, &(struct iovec){ &magic, sizeof(magic) }, 1, 0) < 0 ? 0 : magic;
}

static int replace_magic(int fd, uint32_t from, uint32_t to)
{
	if (read_magic(fd) != from)
		return 0;
	return bh_min(0, fs_result(pwritev2(fd, &(struct iovec){ &to, sizeof(to) }, 1, 0, 0)));
}

/* Locked. Has the guest drop its pages of a file, if it knows one by that name. */
static void drop_pages(struct fs_locks *locks, const struct fs_name *mapped,
		       const struct protocol *protocol, const char *suffix)
{
	int stem = (int)(strlen(mapped->text) - strlen(protocol->suffix));
	bh_auto(bh_freep) char *text = bh_format("%.*s%s", stem, mapped->text, suffix);
	struct fs_name *name = fs_name_find(locks->nodes, mapped->dir, text);

	/* The host reports SQLite's writes. LMDB may write through a mapping, which it does not. */
	if (name && (protocol->lmdb || !name->node->coherent))
		fs_feed_add_file(locks->feed, name->node, FS_FEED_DATA);
}

/* Locked. Has the guest drop its pages of a database, before the lease's first lock is granted. */
static void drop_database_pages(struct fs_locks *locks, struct fs_node *node)
{
	const struct protocol *protocol = node->lease->protocol;
	const struct fs_name *name;

	fs_feed_add_file(locks->feed, node, FS_FEED_DATA);
	DL_FOREACH(node->names, name) {
		for (size_t i = 0; i < bh_countof(protocol->data_suffixes); i++) {
			if (protocol->data_suffixes[i] && has_suffix(name->text, protocol->suffix))
				drop_pages(locks, name, protocol, protocol->data_suffixes[i]);
		}
	}
}

static int begin_lease(struct fs_locks *locks, struct fs_request *request,
		       const struct protocol *protocol, int handle_fd)
{
	struct fuse_lk_in guard = { .lk = { protocol->guard_byte, protocol->guard_byte, F_WRLCK } };
	bh_auto(bh_closep) int fd = fs_reopen_for_locks(handle_fd);
	int result = fd < 0 ? -ENOLCK : fs_host_lock(fd, &guard, false);
	struct fs_lease *lease;

	/* A lock file that a killed VM left behind is made invalid for good. */
	if (result == 0 && protocol->lmdb)
		result = replace_magic(fd, LMDB_MAGIC_LEASED, 0)
				 ?: replace_magic(fd, LMDB_MAGIC, LMDB_MAGIC_LEASED);
	if (result < 0)
		return result;
	fs_watch_opens(locks->watches, fd, true);
	lease = bh_new(struct fs_lease);
	lease->protocol = protocol;
	lease->fd = bh_take_fd(&fd);
	fs_guard(locks->core);
	locks->handles->open_count++;
	request->node->lease = lease;
	drop_database_pages(locks, request->node);
	return 0;
}

/*
 * Tells whether a request announces a user of the database. LMDB's names and byte are common ones,
 * so its order of calls counts too: it tries for an exclusive lock, and then takes a shared one. A
 * restored process skips the first step.
 */
static bool announces_user(struct fs_locks *locks, struct fs_request *request,
			   const struct protocol *protocol, int fd)
{
	const struct fuse_lk_in *in = request->args;
	uint32_t magic = protocol->lmdb && in->lk.type == F_RDLCK ? read_magic(fd) : 0;
	fs_guard(locks->core);
	struct fs_handle *handle = fs_handle_find(locks->handles, request->node, in->fh);

	if (!handle || in->lk.type == F_UNLCK)
		return false;
	if (in->lk.type == F_WRLCK)
		handle->tried_guard = request->header.opcode == FUSE_SETLK;
	return !protocol->lmdb || handle->tried_guard || magic == LMDB_MAGIC ||
	       magic == LMDB_MAGIC_LEASED;
}

static void report_refusal(struct fs_locks *locks, struct fs_request *request)
{
	fs_guard(locks->core);
	fs_notice(locks->notices, request->node,
		  "refused a lock: the host or another sandbox has this database open, and cannot "
		  "share its memory with this one; close it there first");
}

void fs_lease_note_external_open(struct fs_locks *locks, const struct fs_node *node)
{
	if (node->lease && node->lease->shared)
		fs_notice(
			locks->notices, node,
			"locked out a program on the host or in another sandbox, which cannot share "
			"this database's memory; close it in this sandbox first");
}

static void join_lease(struct fs_locks *locks, struct fs_request *request)
{
	const struct fuse_lk_in *in = request->args;
	fs_guard(locks->core);
	struct fs_handle *handle = fs_handle_find(locks->handles, request->node, in->fh);

	if (handle)
		handle->in_lease = true;
	request->node->lease->shared |= in->lk.type == F_RDLCK;
}

/* Returns a copy of the request's arguments that names the spare byte. */
static struct fuse_lk_in on_spare_byte(const struct fs_request *request)
{
	struct fuse_lk_in in = *(const struct fuse_lk_in *)request->args;

	in.lk.start = in.lk.end = SPARE_BYTE;
	return in;
}

static int set_guard_lock(struct fs_locks *locks, struct fs_request *request,
			  const struct protocol *protocol, fs_lock_set_fn *set)
{
	const struct fuse_lk_in *in = request->args, spare = on_spare_byte(request);
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	bh_guard(&locks->leases_lock);
	int result = fs_handle_fd(locks->handles, request->node, in->fh, &fd);

	if (result == 0 && announces_user(locks, request, protocol, fd->fd) &&
	    !request->node->lease)
		result = begin_lease(locks, request, protocol, fd->fd);
	if (result == -EAGAIN && (!protocol->lmdb || in->lk.type == F_RDLCK))
		report_refusal(locks, request);
	if (result < 0 || !request->node->lease)
		return result ?: set(locks, request);
	join_lease(locks, request);
	request->args = &spare;
	result = set(locks, request);
	request->args = in;
	return result;
}

int fs_lease_set_lock(struct fs_locks *locks, struct fs_request *request, fs_lock_set_fn *set)
{
	const struct protocol *protocol = find_protocol(locks, request);

	return protocol ? set_guard_lock(locks, request, protocol, set) : set(locks, request);
}

/* Reports a SQLite user outside as exclusive, since SQLite would join a shared lock's holders. */
int fs_lease_test_lock(struct fs_locks *locks, struct fs_request *request, fs_lock_test_fn *test,
		       struct fuse_file_lock *out)
{
	const struct fuse_lk_in *in = request->args, spare = on_spare_byte(request);
	const struct protocol *protocol = find_protocol(locks, request);
	int result;

	if (!protocol)
		return test(locks, request, out);
	bh_guard(&locks->leases_lock);
	request->args = request->node->lease ? &spare : in;
	result = test(locks, request, out);
	request->args = in;
	if (out->start == SPARE_BYTE) {
		out->start = out->end = protocol->guard_byte;
	} else if (out->type != F_UNLCK && !protocol->lmdb) {
		out->type = F_WRLCK;
		report_refusal(locks, request);
	}
	return result;
}

void fs_lease_translate(const struct fs_node *node, struct fs_held_list *list)
{
	for (size_t i = 0; node->lease && i < list->count; i++) {
		if (list->locks[i].start == SPARE_BYTE && list->locks[i].end == SPARE_BYTE)
			list->locks[i].start = list->locks[i].end =
				node->lease->protocol->guard_byte;
	}
}

/* Locked. */
static bool is_in_use(struct fs_locks *locks, const struct fs_node *node)
{
	const struct fs_held_lock spare = { SPARE_BYTE, SPARE_BYTE, .type = F_WRLCK };

	for (struct fs_handle *handle = node->handles; handle; handle = handle->next) {
		if (handle->in_lease && node->lease->shared)
			return true;
		for (struct fs_owner *owner = handle->owners; owner; owner = owner->next) {
			if (fs_ranges_conflict(&owner->ranges, spare))
				return true;
		}
	}
	return node->handles && fs_waiters_want(locks, node, SPARE_BYTE);
}

static struct fs_lease *take_if_over(struct fs_locks *locks, struct fs_node *node)
{
	fs_guard(locks->core);

	if (!node->lease || is_in_use(locks, node))
		return NULL;
	for (struct fs_handle *handle = node->handles; handle; handle = handle->next)
		handle->in_lease = false;
	locks->handles->open_count--;
	return atomic_exchange(&node->lease, NULL);
}

/* At a reset this only closes the file. The guest's last stores are lost, so it stays invalid. */
void fs_lease_end_if_unused(struct fs_locks *locks, struct fs_node *node)
{
	if (!node->lease)
		return;
	bh_guard(&locks->leases_lock);
	bh_auto(bh_freep) struct fs_lease *lease = take_if_over(locks, node);

	if (!lease)
		return;
	if (!locks->core->stopping)
		fs_watch_opens(locks->watches, lease->fd, false);
	if (!locks->core->stopping && lease->protocol->lmdb && !lease->write_failed)
		(void)replace_magic(lease->fd, LMDB_MAGIC_LEASED, LMDB_MAGIC);
	close(lease->fd);
}

bool fs_lease_hides_magic(const struct fs_node *node)
{
	return node->lease && node->lease->protocol->lmdb;
}

void fs_lease_note_failed_write(struct fs_node *node)
{
	node->lease->write_failed = true;
}
