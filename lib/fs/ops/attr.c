#include "fs/ops/attr.h"

#include <fcntl.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#include "base/clock.h"
#include "fs/hold/change.h"
#include "fs/nodes/device.h"
#include "fs/nodes/resolve.h"
#include "fs/ops/bridge.h"
#include "fs/request/acl.h"
#include "fs/request/caller.h"
#include "fs/request/statx.h"
#include "fs/watch/propagate.h"

static void set_validity(struct fs_server *server, struct fs_node *node, const struct statx *stat,
			 struct fuse_attr_out *out)
{
	/* Set-id files are not cached: the guest would not see a write clear the bits. */
	if (S_ISREG(stat->stx_mode) && stat->stx_mode & (S_ISUID | S_ISGID))
		return;
	if (fs_bridge_covers(server, node))
		return;
	if (fs_is_dir(node) && (node->acl_restricts || fs_watch_is_shared(node)))
		return;
	if (node->coherent && (node->watch || node->by_name || stat->stx_nlink <= 1)) {
		out->attr_valid = FS_LONG_TIMEOUT_S;
		return;
	}
	server->nodes.brief_ms = bh_now_ms();
	node->brief_ms = (uint32_t)server->nodes.brief_ms;
	out->attr_valid_nsec = FS_BRIEF_TIMEOUT_MS * BH_NS_PER_MS;
}

void fs_attr_fill(struct fs_server *server, struct fs_node *node, const struct statx *stat,
		  struct fuse_attr_out *out)
{
	uint32_t major = stat->stx_rdev_major, minor = stat->stx_rdev_minor;

	*out = (struct fuse_attr_out){ 0 };
	out->attr = (struct fuse_attr){
		.ino = fs_inode_number(&server->inode_numbers, &node->mount, fs_device_of(stat),
				       stat->stx_ino),
		.size = stat->stx_size,
		.blocks = stat->stx_blocks,
		.atime = (uint64_t)stat->stx_atime.tv_sec,
		.mtime = (uint64_t)stat->stx_mtime.tv_sec,
		.ctime = (uint64_t)stat->stx_ctime.tv_sec,
		.atimensec = stat->stx_atime.tv_nsec,
		.mtimensec = stat->stx_mtime.tv_nsec,
		.ctimensec = stat->stx_ctime.tv_nsec,
		.mode = stat->stx_mode,
		.nlink = stat->stx_nlink,
		.rdev = (minor & 0xff) | major << 8 | (minor & ~0xffu) << 12,
		.blksize = stat->stx_blksize,
	};
	fs_owners_show(&server->owners, node, stat, &out->attr);
	/* tar and others take a file with no blocks for one hole, and do not read it. */
	if (!stat->stx_blocks && stat->stx_size && fs_mapped_may_be_dirty(node))
		out->attr.blocks = FS_PAGE_SIZE / S_BLKSIZE;
	set_validity(server, node, stat, out);
}

int fs_attr_reply(struct fs_request *request, const struct fuse_attr_out *out,
		  const struct statx_timestamp *birth)
{
	const struct fuse_attr *attr = &out->attr;
	struct fs_statx_out extended = { out->attr_valid, out->attr_valid_nsec };

	if (request->header.opcode != FS_OPCODE_STATX)
		return fs_reply(request, out, sizeof(*out));
	extended.stat = (struct statx){
		.stx_mask = STATX_BASIC_STATS | (birth ? STATX_BTIME : 0),
		.stx_blksize = attr->blksize,
		.stx_nlink = attr->nlink,
		.stx_uid = attr->uid,
		.stx_gid = attr->gid,
		.stx_mode = (uint16_t)attr->mode,
		.stx_ino = attr->ino,
		.stx_size = attr->size,
		.stx_blocks = attr->blocks,
		.stx_atime = { (int64_t)attr->atime, attr->atimensec },
		.stx_btime = birth ? *birth : (struct statx_timestamp){ 0 },
		.stx_ctime = { (int64_t)attr->ctime, attr->ctimensec },
		.stx_mtime = { (int64_t)attr->mtime, attr->mtimensec },
		.stx_rdev_major = major(attr->rdev),
		.stx_rdev_minor = minor(attr->rdev),
	};
	return fs_reply(request, &extended, sizeof(extended));
}

static int reply_attr(struct fs_server *server, struct fs_request *request,
		      const struct statx *stat)
{
	fs_guard(&server->core);
	struct fuse_attr_out out;

	fs_attr_fill(server, request->node, stat, &out);
	return fs_attr_reply(request, &out, stat->stx_mask & STATX_BTIME ? &stat->stx_btime : NULL);
}

int fs_op_getattr(struct fs_server *server, struct fs_request *request)
{
	struct statx stat;
	int result = fs_node_stat(&server->nodes, request->node, &stat);

	if (result < 0)
		return result;
	fs_acl_examine(&server->nodes, request->node);
	if (request->header.opcode == FUSE_GETATTR)
		fs_bridge_use(server, request);
	return fs_acl_check_search(&server->nodes, request) ?: reply_attr(server, request, &stat);
}

static int set_owner(struct fs_server *server, const struct fs_request *request, int fd)
{
	const struct fuse_setattr_in *in = request->args;

	if (!(in->valid & (FATTR_UID | FATTR_GID)))
		return 0;
	return fs_owners_change(&server->owners, request, fd,
				in->valid & FATTR_UID ? in->uid : (uid_t)-1,
				in->valid & FATTR_GID ? in->gid : (gid_t)-1);
}

static int set_mode(const struct fs_node *node, const struct fs_fd *fd,
		    const struct fuse_setattr_in *in)
{
	if (!(in->valid & FATTR_MODE))
		return 0;
	if (S_ISLNK(node->identity.type))
		return -EOPNOTSUPP;
	if (fd->of_handle)
		return fs_result(fchmod(fd->fd, in->mode & ALLPERMS));
	return fs_result(fchmodat(AT_FDCWD, fs_fd_path(fd->fd).text, in->mode & ALLPERMS, 0));
}

static int set_size(const struct fs_node *node, int fd, const struct fuse_setattr_in *in)
{
	if (!(in->valid & FATTR_SIZE))
		return 0;
	if (!S_ISREG(node->identity.type))
		return -EINVAL;
	if (in->valid & FATTR_KILL_SUIDGID && fs_clear_setid_on_write() < 0)
		return -EPERM;
	if (in->valid & FATTR_FH)
		return fs_result(ftruncate(fd, (off_t)in->size));
	return fs_result(truncate(fs_fd_path(fd).text, (off_t)in->size));
}

static struct timespec time_to_set(bool set, bool now, uint64_t seconds, uint32_t nanoseconds)
{
	if (!set || now)
		return (struct timespec){ .tv_nsec = set ? UTIME_NOW : UTIME_OMIT };
	return (struct timespec){ (time_t)seconds, nanoseconds };
}

static int set_times(int fd, const struct fuse_setattr_in *in)
{
	const struct timespec times[] = {
		time_to_set(in->valid & FATTR_ATIME, in->valid & FATTR_ATIME_NOW, in->atime,
			    in->atimensec),
		time_to_set(in->valid & FATTR_MTIME, in->valid & FATTR_MTIME_NOW, in->mtime,
			    in->mtimensec),
	};

	if (!(in->valid & (FATTR_ATIME | FATTR_MTIME)))
		return 0;
	return fs_result(utimensat(fd, "", times, AT_EMPTY_PATH));
}

/*
 * Clears the set-id bits, which is what a request with nothing to set means. The guest sends one
 * before a write, which clears them itself, and for chown(-1, -1), without checking who asks.
 */
static int clear_setid(int fd, uint32_t caller)
{
	struct statx stat;
	int result = fs_stat(fd, "", &stat);

	if (result != 0 || (caller != 0 && caller != stat.stx_uid))
		return result;
	return fs_result(fchownat(fd, "", (uid_t)-1, (gid_t)-1, AT_EMPTY_PATH));
}

static int set_all(struct fs_server *server, struct fs_request *request, const struct fs_fd *fd)
{
	const struct fuse_setattr_in *in = request->args;
	int result;

	journal_scope((in->valid & FATTR_SIZE ? journal_write
					      : journal_alter)(server->recorder.journal, fd->fd));
	if (!(in->valid &
	      (FATTR_UID | FATTR_GID | FATTR_MODE | FATTR_SIZE | FATTR_ATIME | FATTR_MTIME)))
		return clear_setid(fd->fd, request->header.uid);
	if (in->valid & FATTR_SIZE)
		fs_write_back_prepare_edge(&server->write_backs, request, in->size);
	result = set_owner(server, request, fd->fd) ?: set_mode(request->node, fd, in);
	if (result == 0)
		result = set_size(request->node, fd->fd, in);
	if (result == 0 && in->valid & FATTR_SIZE)
		fs_mapped_erase(&server->mappings, request->node, in->size, UINT64_MAX);
	return result ?: set_times(fd->fd, in);
}

/* Gives a handle's descriptor, unless its file is protected. Even a read-only one allows chmod. */
static int open_handle_to_change(struct fs_server *server, struct fs_request *request,
				 struct fs_fd **out)
{
	const struct fuse_setattr_in *in = request->args;
	int result = fs_handle_fd(&server->handles, request->node, in->fh, out);

	if (result == 0 && fs_hold_covers(&server->holding, (*out)->fd))
		return -EPERM;
	return result ?: fs_protect_check_file(&server->protection, request, (*out)->fd);
}

/*
 * Tells whether a request leaves a held file as it is on the host. tar, cp and chown -R set what is
 * there already. Of a folder no copy can be made, so its times are left alone.
 */
static bool is_idle(struct fs_server *server, struct fs_request *request, const struct statx *stat)
{
	const struct fuse_setattr_in *in = request->args;
	bool is_dir = fs_is_dir(request->node);
	fs_guard(&server->core);
	struct fuse_attr shown;

	fs_owners_show(&server->owners, request->node, stat, &shown);
	if ((in->valid & (FATTR_ATIME | FATTR_MTIME) && !is_dir) ||
	    (in->valid & FATTR_MODE && (in->mode ^ stat->stx_mode) & ALLPERMS))
		return false;
	return (is_dir && server->owners.mapped) ||
	       ((!(in->valid & FATTR_UID) || in->uid == shown.uid) &&
		(!(in->valid & FATTR_GID) || in->gid == shown.gid));
}

/* Answers such a request. Returns false for any other. Only the server knows a mapped owner. */
static bool answer_idle(struct fs_server *server, struct fs_request *request, int *result)
{
	const struct fuse_setattr_in *in = request->args;
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	struct statx stat;

	if (!server->holding.active || in->valid & FATTR_SIZE ||
	    fs_node_open(&server->nodes, request->node, FS_TO_READ, &fd, &stat) != 0 ||
	    !is_idle(server, request, &stat) || !fs_hold_covers(&server->holding, fd->fd))
		return false;
	*result = fs_is_dir(request->node) && server->owners.mapped
			  ? set_owner(server, request, fd->fd)
			  : 0;
	*result = *result ?: reply_attr(server, request, &stat);
	return true;
}

int fs_op_setattr(struct fs_server *server, struct fs_request *request)
{
	const struct fuse_setattr_in *in = request->args;
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	struct fs_node *node = request->node;
	struct statx stat;
	int result;

	if (answer_idle(server, request, &result))
		return result;
	if (in->valid & FATTR_FH && in->valid & FATTR_SIZE)
		result = open_handle_to_change(server, request, &fd);
	else
		result = fs_open_to_change(server, request, &fd);
	if (result == 0 && in->valid & FATTR_SIZE && !(in->valid & FATTR_FH))
		result = fs_acl_check(request, node, fd->fd, W_OK);
	if (result < 0)
		return result;
	result = set_all(server, request, fd) ?: fs_stat_for_guest(fd->fd, "", &stat);
	if (result != 0)
		return result;
	fs_acl_examine(&server->nodes, node);
	fs_lock(&server->core);
	fs_propagate_copy_up(&server->watches, node, &stat);
	fs_unlock(&server->core);
	fs_propagate_write(&server->watches, node,
			   in->valid & FATTR_SIZE ? FS_FEED_MODIFY : FS_FEED_ATTRIB);
	return reply_attr(server, request, &stat);
}

int fs_op_readlink(struct fs_server *server, struct fs_request *request)
{
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	char target[PATH_MAX];
	int result = fs_node_open(&server->nodes, request->node, FS_TO_READ, &fd, NULL);

	if (result < 0)
		return result;
	if (!S_ISLNK(request->node->identity.type))
		return -EINVAL;
	result = fs_result(readlinkat(fd->fd, "", target, sizeof(target)));
	return result < 0 ? result : fs_reply(request, target, (size_t)result);
}

int fs_op_statfs(struct fs_server *server, struct fs_request *request)
{
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	struct fuse_statfs_out out;
	struct statfs info;
	int result = fs_node_open(&server->nodes, request->node, FS_TO_READ, &fd, NULL);

	if (result < 0)
		return result;
	if (fstatfs(fd->fd, &info) < 0)
		return -errno;
	out.st = (struct fuse_kstatfs){
		.blocks = info.f_blocks,
		.bfree = info.f_bfree,
		.bavail = info.f_bavail,
		.files = info.f_files,
		.ffree = info.f_ffree,
		.bsize = (uint32_t)info.f_bsize,
		.namelen = (uint32_t)bh_min(info.f_namelen, NAME_MAX),
		.frsize = (uint32_t)info.f_frsize,
	};
	return fs_reply(request, &out, sizeof(out));
}
