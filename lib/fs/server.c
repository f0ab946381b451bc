#include "fs/server.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "base/alloc.h"
#include "fs/background/background.h"
#include "fs/feed/feed.h"
#include "fs/locks/lease.h"
#include "fs/locks/waiter.h"
#include "fs/mappings/mapped.h"
#include "fs/nodes/mount.h"
#include "fs/nodes/resolve.h"
#include "fs/nodes/superblock.h"
#include "fs/ops/ops.h"
#include "fs/protect/protect.h"
#include "fs/request/caller.h"
#include "fs/watch/inotify.h"
#include "fs/watch/watch.h"

/* The oldest protocol with all that we rely on: Linux 5.16's. */
#define MINOR_VERSION_MIN 35
/* An extended attribute's name and value, and to spare. */
#define ARGS_MAX (68 * BH_KIB)
#define CACHED_MAX 4096
/* FUSE_DIRECT_IO_ALLOW_MMAP of Linux 6.6, as a bit of flags2. */
#define DIRECT_IO_ALLOW_MMAP (1 << 4)

/*
 * No writeback cache, so what the guest was told is written is on the host. No AUTO_INVAL_DATA,
 * with which the guest drops a file's pages after each of its own writes: we say when they are
 * wrong.
 */
#define FEATURES                                                                        \
	(FUSE_ASYNC_READ | FUSE_POSIX_LOCKS | FUSE_ATOMIC_O_TRUNC | FUSE_BIG_WRITES |   \
	 FUSE_DONT_MASK | FUSE_FLOCK_LOCKS | FUSE_HAS_IOCTL_DIR | FUSE_DO_READDIRPLUS | \
	 FUSE_ASYNC_DIO | FUSE_PARALLEL_DIROPS | FUSE_POSIX_ACL | FUSE_MAX_PAGES |      \
	 FUSE_CACHE_SYMLINKS | FUSE_NO_OPENDIR_SUPPORT | FUSE_HANDLE_KILLPRIV_V2 |      \
	 FUSE_SETXATTR_EXT | FUSE_INIT_EXT)

enum {
	NO_NODE = 1 << 0, /* the header's node need not exist */
	NO_REPLY = 1 << 1,
	AS_ANYONE = 1 << 2, /* who asks makes no difference */
};

struct op {
	fs_handler *handle;
	size_t args_size;
	size_t reply_size; /* the least room, so that no reply fails after the deed */
	unsigned flags;
};

static void start_watching(struct fs_server *server)
{
	fs_mounts_compare(server);
	if (server->root->mount.local && server->fanotify_fd >= 0)
		fs_watch_attach(server, server->root, server->root_fd->fd);
}

static int op_init(struct fs_request *request)
{
	const struct fuse_init_in *in = request->args;
	struct fs_server *server = request->server;
	struct fuse_init_out out = {
		.major = FUSE_KERNEL_VERSION,
		.minor = FUSE_KERNEL_MINOR_VERSION,
		.max_readahead = in->max_readahead,
		.flags = in->flags & FEATURES,
		.flags2 = bh_read_le32(&request->rest) & DIRECT_IO_ALLOW_MMAP,
		.max_background = 64,
		.congestion_threshold = 48,
		.max_write = FS_IO_MAX,
		.time_gran = 1,
		.max_pages = FS_IO_MAX / FS_PAGE_SIZE,
	};
	int result = 0;

	if (in->major != FUSE_KERNEL_VERSION || in->minor < MINOR_VERSION_MIN)
		return -EPROTO;
	if (!atomic_exchange(&server->starting, true)) {
		server->maps_direct_files = out.flags2 & DIRECT_IO_ALLOW_MMAP;
		fs_watch_open(server);
		start_watching(server);
		result = fs_background_start(server);
		server->mounted = result == 0;
	}
	return result ?: fs_reply(request, &out, sizeof(out));
}

/* The guest forgets nothing at an unmount. What it knew stays, to no harm, until the reset. */
static int op_destroy(struct fs_request *request)
{
	return 0;
}

#define SIZE(name) sizeof(struct fuse_##name)
#define CREATE_SIZE (SIZE(entry_out) + SIZE(open_out))

/* The guest does without what is missing here, OPENDIR above all. */
static const struct op ops[] = {
	[FUSE_INIT] = { op_init, offsetof(struct fuse_init_in, flags2), SIZE(init_out), NO_NODE },
	[FUSE_DESTROY] = { op_destroy, 0, 0, NO_NODE },
	[FUSE_LOOKUP] = { fs_op_lookup, 0, SIZE(entry_out) },
	[FUSE_FORGET] = { fs_op_forget, SIZE(forget_in), 0, NO_NODE | NO_REPLY | AS_ANYONE },
	[FUSE_BATCH_FORGET] = { fs_op_batch_forget, SIZE(batch_forget_in), 0,
				NO_NODE | NO_REPLY | AS_ANYONE },
	[FUSE_GETATTR] = { fs_op_getattr, 0, SIZE(attr_out) },
	[FUSE_SETATTR] = { fs_op_setattr, SIZE(setattr_in), SIZE(attr_out) },
	[FUSE_READLINK] = { fs_op_readlink },
	[FUSE_STATFS] = { fs_op_statfs, 0, SIZE(statfs_out) },
	[FUSE_MKNOD] = { fs_op_mknod, SIZE(mknod_in), SIZE(entry_out) },
	[FUSE_MKDIR] = { fs_op_mkdir, SIZE(mkdir_in), SIZE(entry_out) },
	[FUSE_SYMLINK] = { fs_op_symlink, 0, SIZE(entry_out) },
	[FUSE_LINK] = { fs_op_link, SIZE(link_in), SIZE(entry_out) },
	[FUSE_CREATE] = { fs_op_create, SIZE(create_in), CREATE_SIZE },
	[FUSE_TMPFILE] = { fs_op_tmpfile, SIZE(create_in), CREATE_SIZE },
	[FUSE_UNLINK] = { fs_op_unlink },
	[FUSE_RMDIR] = { fs_op_rmdir },
	[FUSE_RENAME] = { fs_op_rename, SIZE(rename_in) },
	[FUSE_RENAME2] = { fs_op_rename2, SIZE(rename2_in) },
	[FUSE_OPEN] = { fs_op_open, SIZE(open_in), SIZE(open_out) },
	[FUSE_FLUSH] = { fs_op_flush, SIZE(flush_in), 0, AS_ANYONE },
	[FUSE_RELEASE] = { fs_op_release, SIZE(release_in), 0, AS_ANYONE },
	[FUSE_READ] = { fs_op_read_leased, SIZE(read_in), 0, AS_ANYONE },
	[FUSE_WRITE] = { fs_op_write_leased, SIZE(write_in), SIZE(write_out) },
	[FUSE_FALLOCATE] = { fs_op_fallocate, SIZE(fallocate_in) },
	[FUSE_LSEEK] = { fs_op_lseek, SIZE(lseek_in), SIZE(lseek_out), AS_ANYONE },
	[FUSE_COPY_FILE_RANGE] = { fs_op_copy_file_range, SIZE(copy_file_range_in),
				   SIZE(write_out) },
	[FUSE_FSYNC] = { fs_op_fsync, SIZE(fsync_in), 0, AS_ANYONE },
	[FUSE_FSYNCDIR] = { fs_op_fsyncdir, SIZE(fsync_in) },
	[FUSE_SYNCFS] = { fs_op_syncfs },
	[FUSE_READDIR] = { fs_op_readdir, SIZE(read_in) },
	[FUSE_READDIRPLUS] = { fs_op_readdir, SIZE(read_in) },
	[FUSE_GETXATTR] = { fs_op_getxattr, SIZE(getxattr_in) },
	[FUSE_LISTXATTR] = { fs_op_listxattr, SIZE(getxattr_in) },
	[FUSE_SETXATTR] = { fs_op_setxattr, SIZE(setxattr_in) },
	[FUSE_REMOVEXATTR] = { fs_op_removexattr },
	[FUSE_GETLK] = { fs_op_getlk, SIZE(lk_in), SIZE(lk_out) },
	[FUSE_SETLK] = { fs_op_setlk, SIZE(lk_in) },
	[FUSE_SETLKW] = { fs_op_setlk, SIZE(lk_in) },
	[FUSE_IOCTL] = { fs_op_ioctl, SIZE(ioctl_in), SIZE(ioctl_out), AS_ANYONE },
};

static int run_op(struct fs_request *request, const struct op *op)
{
	const struct fuse_in_header *header = &request->header;
	struct fs_server *server = request->server;
	fs_handler *override;
	unsigned phase;
	int result;

	fs_lock(server);
	request->node = fs_node_find(server, header->nodeid);
	phase = fs_inotify_request_begins(server);
	fs_unlock(server);
	if (!(op->flags & AS_ANYONE))
		fs_act_as(header->uid, header->gid);
	override = fs_synthetic_handler(request) ?: fs_replay_handler(request);
	if (override)
		result = override(request);
	else
		result = request->node || op->flags & NO_NODE ? op->handle(request) : -ESTALE;
	fs_protect_end(request);
	fs_guard(server);
	fs_inotify_request_ends(server, phase);
	fs_note_retry(request, result);
	fs_node_put(server, request->node);
	fs_node_put(server, request->other);
	return result;
}

static int dispatch(struct fs_request *request, const struct op *op)
{
	size_t size = request->header.len - sizeof(request->header);
	bh_auto(bh_freep) void *args = NULL;

	if (!op->handle)
		return -ENOSYS;
	if (!request->server->mounted && request->header.opcode != FUSE_INIT)
		return -EIO;
	if (request->header.opcode == FUSE_WRITE)
		size = bh_min(size, op->args_size);
	if (size < op->args_size || size > ARGS_MAX || request->room < op->reply_size)
		return -EINVAL;
	request->args = args = fs_request_copy(request, size);
	request->rest.next = (uint8_t *)args + op->args_size;
	request->rest.left = size - op->args_size;
	return fs_thread_enter(request->server) ?: run_op(request, op);
}

size_t fs_server_handle(struct fs_server *server, const struct fs_buffers *buffers)
{
	struct fs_request request = { .server = server, .buffers = buffers };
	const struct op *op;
	int result;

	if (!fs_request_init(&request))
		return 0;
	op = &ops[request.header.opcode < bh_countof(ops) ? request.header.opcode : 0];
	result = dispatch(&request, op);
	if (server->idle && atomic_exchange(&server->idle, false))
		fs_wake_background(server);
	if (result == FS_LATER)
		return FS_PARKED;
	return op->flags & NO_REPLY ? 0 : fs_request_end(&request, result);
}

/* The rest is left to requests in flight, and to the process's other devices. */
static void share_descriptors(struct fs_server *server)
{
	struct rlimit limit = { 0 };
	unsigned count;

	(void)getrlimit(RLIMIT_NOFILE, &limit);
	count = (unsigned)bh_min(limit.rlim_cur, BH_MIB);
	server->cached_max = bh_max(1, bh_min(count / 8, CACHED_MAX));
	server->open_max = count - count / 4 - server->cached_max;
}

static int enter_root(struct fs_server *server)
{
	int fd = server->config.root_fd;
	struct fs_found found;
	int result = fs_stat(fd, "", &found.stat) ?: fs_mount_examine(server, fd, &found);

	if (result < 0 || !S_ISDIR(found.stat.stx_mode))
		return result ?: -ENOTDIR;
	return fs_node_enter(server, NULL, NULL, &found, &server->root);
}

int fs_server_new(const struct fs_config *config, struct fs_server **out, struct bh_err *err)
{
	static atomic_ullong last_serial;
	bh_auto(fs_server_freep) struct fs_server *server = bh_new(struct fs_server);
	int result;

	server->config = *config;
	server->serial = ++last_serial;
	server->root_fd = fs_fd_new(config->root_fd);
	server->fanotify_fd = -1;
	pthread_mutex_init(&server->lock, NULL);
	pthread_mutex_init(&server->mounts_lock, NULL);
	pthread_mutex_init(&server->leases_lock, NULL);
	pthread_rwlock_init(&server->owners_lock, NULL);
	pthread_rwlock_init(&server->rules_lock, NULL);
	pthread_cond_init(&server->claim_ended, NULL);
	pthread_cond_init(&server->renamed, NULL);
	share_descriptors(server);
	server->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	result = server->wake_fd < 0 ? -errno : enter_root(server);
	if (result < 0)
		return bh_fail(err, -result, "serve the share");
	*out = bh_take(&server);
	return 0;
}

void fs_server_reset(struct fs_server *server)
{
	fs_background_stop(server);
	fs_waiters_clear(server);
	fs_handles_clear(server);
	fs_listings_clear(server);
	fs_guard(server);
	fs_changes_clear(server);
	fs_nodes_clear(server);
	if (server->root) {
		fs_watch_detach(server, server->root);
		server->root->coherent = false;
	}
	fs_watch_close(server);
	server->mounted = server->starting = false;
}

void fs_server_free(struct fs_server *server)
{
	if (!server)
		return;
	fs_server_reset(server);
	fs_node_put(server, server->root);
	fs_protect_clear(server);
	fs_inode_numbers_clear(server);
	fs_ids_free(&server->nodes);
	fs_ids_free(&server->handles);
	fs_table_free(&server->identities);
	fs_table_free(&server->names);
	fs_table_free(&server->watches);
	fs_fd_put(server->root_fd);
	bh_closep(&server->config.proc_fds_fd);
	bh_closep(&server->config.mountinfo_fd);
	if (server->config.watch_group_fd > 0)
		close(server->config.watch_group_fd);
	bh_closep(&server->wake_fd);
	free(server->mounts);
	free(server->containers);
	free(server);
}
