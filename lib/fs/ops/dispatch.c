#include "fs/ops/dispatch.h"

#include "base/alloc.h"
#include "fs/locks/lock.h"
#include "fs/ops/attr.h"
#include "fs/ops/bridge.h"
#include "fs/ops/io.h"
#include "fs/ops/ioctl.h"
#include "fs/ops/leased_io.h"
#include "fs/ops/listing.h"
#include "fs/ops/lookup.h"
#include "fs/ops/namespace.h"
#include "fs/ops/open.h"
#include "fs/ops/replay.h"
#include "fs/ops/synthetic.h"
#include "fs/ops/xattr.h"
#include "fs/request/caller.h"
#include "fs/request/statx.h"
#include "fs/watch/poll.h"

/* Linux 5.16 has the oldest protocol with all that the server relies on. */
#define MINOR_VERSION_MIN 35
/* The largest arguments are an extended attribute's name and value. */
#define ARGS_MAX (68 * BH_KIB)
/* The guest has better things to do than to wait while more than this is copied. */
#define QUICK_BYTES_MAX (132 * BH_KIB)
/* This is FUSE_DIRECT_IO_ALLOW_MMAP of Linux 6.6, as a bit of flags2. */
#define DIRECT_IO_ALLOW_MMAP (1 << 4)

/*
 * The FUSE features that the server accepts. WRITEBACK_CACHE is left out, so that a write has
 * reached the host when it returns. AUTO_INVAL_DATA is left out, since it makes the guest drop a
 * file's pages after each of its own writes. The feed says when pages are out of date.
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
	AS_ANYONE = 1 << 2, /* the caller's ids make no difference */
	SLOW = 1 << 3,	    /* it waits for the disk, or for the supervisor */
};

struct op {
	fs_handler *handle;
	size_t args_size;
	size_t reply_size; /* the least room, so that no reply fails after a change was made */
	unsigned flags;
};

static int op_init(struct fs_server *server, struct fs_request *request)
{
	const struct fuse_init_in *in = request->args;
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
	if (!atomic_exchange(&server->session.starting, true)) {
		server->session.maps_direct_files = out.flags2 & DIRECT_IO_ALLOW_MMAP;
		fs_mounts_compare(&server->feed, &server->located);
		fs_watches_start(&server->watches);
		result = fs_background_start(&server->background);
		server->session.mounted = result == 0;
	}
	return result ?: fs_reply(request, &out, sizeof(out));
}

/* Accepts an unmount. The guest sends no FORGET for it, so the nodes stay until the reset. */
static int op_destroy(struct fs_server *server, struct fs_request *request)
{
	return 0;
}

static int op_getlk(struct fs_server *server, struct fs_request *request)
{
	return fs_locks_test(&server->locks, request);
}

static int op_setlk(struct fs_server *server, struct fs_request *request)
{
	return fs_locks_set(&server->locks, request);
}

#define SIZE(name) sizeof(struct fuse_##name)
#define CREATE_SIZE (SIZE(entry_out) + SIZE(open_out))

/* An opcode that is missing here gets ENOSYS. For OPENDIR, that stops the guest sending it. */
static const struct op ops[] = {
	[FUSE_INIT] = { op_init, offsetof(struct fuse_init_in, flags2), SIZE(init_out), NO_NODE },
	[FUSE_DESTROY] = { op_destroy, 0, 0, NO_NODE },
	[FUSE_LOOKUP] = { fs_op_lookup, 0, SIZE(entry_out) },
	[FUSE_FORGET] = { fs_op_forget, SIZE(forget_in), 0, NO_NODE | NO_REPLY | AS_ANYONE },
	[FUSE_BATCH_FORGET] = { fs_op_batch_forget, SIZE(batch_forget_in), 0,
				NO_NODE | NO_REPLY | AS_ANYONE },
	[FUSE_GETATTR] = { fs_op_getattr, 0, SIZE(attr_out) },
	[FS_OPCODE_STATX] = { fs_op_getattr, 0, sizeof(struct fs_statx_out) },
	[FUSE_SETATTR] = { fs_op_setattr, SIZE(setattr_in), SIZE(attr_out) },
	[FUSE_READLINK] = { fs_op_readlink },
	[FUSE_STATFS] = { fs_op_statfs, 0, SIZE(statfs_out) },
	[FUSE_MKNOD] = { fs_op_mknod, SIZE(mknod_in), SIZE(entry_out), SLOW },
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
	[FUSE_FALLOCATE] = { fs_op_fallocate, SIZE(fallocate_in), 0, SLOW },
	[FUSE_LSEEK] = { fs_op_lseek, SIZE(lseek_in), SIZE(lseek_out), AS_ANYONE },
	[FUSE_COPY_FILE_RANGE] = { fs_op_copy_file_range, SIZE(copy_file_range_in), SIZE(write_out),
				   SLOW },
	[FUSE_FSYNC] = { fs_op_fsync, SIZE(fsync_in), 0, AS_ANYONE | SLOW },
	[FUSE_FSYNCDIR] = { fs_op_fsyncdir, SIZE(fsync_in), 0, SLOW },
	[FUSE_SYNCFS] = { fs_op_syncfs, 0, 0, SLOW },
	[FUSE_READDIR] = { fs_op_readdir, SIZE(read_in) },
	[FUSE_READDIRPLUS] = { fs_op_readdir, SIZE(read_in) },
	[FUSE_GETXATTR] = { fs_op_getxattr, SIZE(getxattr_in) },
	[FUSE_LISTXATTR] = { fs_op_listxattr, SIZE(getxattr_in) },
	[FUSE_SETXATTR] = { fs_op_setxattr, SIZE(setxattr_in) },
	[FUSE_REMOVEXATTR] = { fs_op_removexattr },
	[FUSE_GETLK] = { op_getlk, SIZE(lk_in), SIZE(lk_out) },
	[FUSE_SETLK] = { op_setlk, SIZE(lk_in) },
	[FUSE_SETLKW] = { op_setlk, SIZE(lk_in) },
	[FUSE_IOCTL] = { fs_op_ioctl, SIZE(ioctl_in), SIZE(ioctl_out), AS_ANYONE },
};

static const struct op *op_of(const struct fs_request *request)
{
	return &ops[request->header.opcode < bh_countof(ops) ? request->header.opcode : 0];
}

bool fs_is_quick(struct fs_server *server, const struct fs_buffers *buffers)
{
	struct fs_request request = { .buffers = buffers };
	const struct fs_node *node;

	if (!fs_request_init(&request) || op_of(&request)->flags & SLOW ||
	    request.header.len + request.room > QUICK_BYTES_MAX)
		return false;

	fs_guard(&server->core);
	node = fs_ids_find(&server->nodes.ids, request.header.nodeid);
	return !node || (node->mount.local && !fs_bridge_covers(server, node));
}

static int run_op(struct fs_server *server, struct fs_request *request, const struct op *op)
{
	const struct fuse_in_header *header = &request->header;
	fs_handler *override;
	unsigned phase;
	int result;

	fs_lock(&server->core);
	request->node = fs_node_find(&server->nodes, header->nodeid);
	phase = fs_inotify_request_begins(&server->watches.inotify);
	fs_unlock(&server->core);
	fs_owners_translate(&server->owners, &request->header);
	if (!(op->flags & AS_ANYONE))
		fs_owners_act_for(&server->owners, header);
	override = fs_synthetic_handler(request) ?: fs_replay_handler(server, request);
	if (override)
		result = override(server, request);
	else
		result = request->node || op->flags & NO_NODE ? op->handle(server, request)
							      : -ESTALE;
	fs_protect_end(&server->protection, request);
	fs_guard(&server->core);
	fs_inotify_request_ends(&server->watches.inotify, phase);
	fs_note_retry(server, request, result);
	fs_node_put(&server->nodes, request->node);
	fs_node_put(&server->nodes, request->other);
	return result;
}

static int dispatch(struct fs_server *server, struct fs_request *request, const struct op *op)
{
	size_t size = request->header.len - sizeof(request->header);
	bh_auto(bh_freep) void *args = NULL;

	if (!op->handle)
		return -ENOSYS;
	if (!server->session.mounted && request->header.opcode != FUSE_INIT)
		return -EIO;
	if (request->header.opcode == FUSE_WRITE)
		size = bh_min(size, op->args_size);
	if (size < op->args_size || size > ARGS_MAX || request->room < op->reply_size)
		return -EINVAL;
	request->args = args = fs_request_copy(request, size);
	request->rest.next = (uint8_t *)args + op->args_size;
	request->rest.left = size - op->args_size;
	return fs_thread_enter(&server->core) ?: run_op(server, request, op);
}

size_t fs_dispatch(struct fs_server *server, const struct fs_buffers *buffers)
{
	struct fs_request request = { .core = &server->core, .buffers = buffers };
	const struct op *op;
	int result;

	if (!fs_request_init(&request))
		return 0;
	op = op_of(&request);
	result = dispatch(server, &request, op);
	fs_background_note_request(&server->background);
	if (result == FS_LATER)
		return FS_PARKED;
	return op->flags & NO_REPLY ? 0 : fs_request_end(&request, result);
}
