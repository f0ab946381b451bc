#include "fs/ops/xattr.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <stdio.h>
#include <sys/xattr.h>

#include "base/alloc.h"
#include "fs/hold/change.h"
#include "fs/nodes/resolve.h"
#include "fs/ops/place.h"
#include "fs/watch/propagate.h"

/* The host's files keep these names, so another way of storing them needs another prefix. */
#define STORED_PREFIX "user.bulkhead."

struct host_name {
	char text[XATTR_NAME_MAX + 1];
};

static bool is_users(const char *name)
{
	return bh_skip_prefix(name, "user.") && !bh_skip_prefix(name, STORED_PREFIX);
}

static bool is_native(const char *name)
{
	return is_users(name) || bh_streq(name, "security.capability") ||
	       bh_streq(name, "system.posix_acl_access") ||
	       bh_streq(name, "system.posix_acl_default");
}

static bool is_stored(const char *name)
{
	return !is_native(name) &&
	       (bh_skip_prefix(name, "trusted.") || bh_skip_prefix(name, "security."));
}

static int read_name(struct fs_request *request, struct host_name *out)
{
	const char *name = bh_read_string(&request->rest);
	int length;

	if (!name)
		return -EINVAL;
	if (bh_skip_prefix(name, STORED_PREFIX))
		return request->header.opcode == FUSE_GETXATTR ? -ENODATA : -EPERM;
	if (!is_native(name) && !is_stored(name))
		return -EOPNOTSUPP;
	length = snprintf(out->text, sizeof(out->text), "%s%s",
			  is_stored(name) ? STORED_PREFIX : "", name);
	return length > XATTR_NAME_MAX ? -ERANGE : 0;
}

/* Answers with a value, or with only its size if the request's size is 0. */
static int reply_value(struct fs_request *request, const void *value, size_t size)
{
	const struct fuse_getxattr_in *in = request->args;
	struct fuse_getxattr_out out = { .size = (uint32_t)size };

	if (in->size == 0)
		return fs_reply(request, &out, sizeof(out));
	return size > in->size ? -ERANGE : fs_reply(request, value, size);
}

int fs_op_getxattr(struct fs_server *server, struct fs_request *request)
{
	const struct fuse_getxattr_in *in = request->args;
	size_t size = bh_min(in->size, XATTR_SIZE_MAX);
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	bh_auto(bh_freep) void *value = bh_alloc(1, size);
	struct host_name name;
	int result = read_name(request, &name)
			     ?: fs_node_open(&server->nodes, request->node, FS_TO_READ, &fd, NULL);

	if (result == 0 && fd->of_handle)
		result = fs_result(fgetxattr(fd->fd, name.text, value, size));
	else if (result == 0)
		result = fs_result(getxattr(fs_fd_path(fd->fd).text, name.text, value, size));
	/* The guest would refuse all access to a file whose ACL it cannot read. */
	if (result == -EOPNOTSUPP && fd && !is_users(name.text))
		return -ENODATA;
	return result < 0 ? result : reply_value(request, value, (size_t)result);
}

/* Rewrites a list of the host's names as the guest's, in place. Returns its new size. */
static size_t translate_list(char *list, size_t size)
{
	struct bh_reader names = { .next = (uint8_t *)list, .left = size };
	const char *name;
	size_t kept = 0;

	while ((name = bh_read_string(&names))) {
		const char *stored = bh_skip_prefix(name, STORED_PREFIX);
		size_t name_size = strlen(stored ?: name) + 1;

		if (stored ? is_stored(stored) : is_native(name)) {
			memmove(list + kept, stored ?: name, name_size);
			kept += name_size;
		}
	}
	return kept;
}

int fs_op_listxattr(struct fs_server *server, struct fs_request *request)
{
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	bh_auto(bh_freep) char *list = bh_realloc(NULL, 1, XATTR_LIST_MAX);
	int result = fs_node_open(&server->nodes, request->node, FS_TO_READ, &fd, NULL);

	if (result == 0)
		result = fs_result(listxattr(fs_fd_path(fd->fd).text, list, XATTR_LIST_MAX));
	return result < 0 ? result
			  : reply_value(request, list, translate_list(list, (size_t)result));
}

static int clear_setgid(int fd)
{
	struct statx stat;
	int result = fs_stat(fd, "", &stat);

	if (result < 0 || !(stat.stx_mode & S_ISGID))
		return result;
	return fs_result(
		fchmodat(AT_FDCWD, fs_fd_path(fd).text, stat.stx_mode & ALLPERMS & ~S_ISGID, 0));
}

/*
 * Whether the request's file is held and lacks an attribute. cp -a removes ACLs that are not there,
 * and sets ones that only repeat the mode. Neither needs a copy, which a folder cannot have.
 */
static bool is_held_without(struct fs_server *server, struct fs_request *request, const char *name,
			    struct statx *stat)
{
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;

	return server->holding.active &&
	       fs_node_open(&server->nodes, request->node, FS_TO_READ, &fd, stat) == 0 &&
	       getxattr(fs_fd_path(fd->fd).text, name, NULL, 0) < 0 && errno == ENODATA &&
	       fs_hold_covers(&server->holding, fd->fd);
}

/* Such an ACL has a version, and then entries for the owner, the group and the others. */
static bool repeats_mode(struct fs_server *server, struct fs_request *request, const char *name)
{
	const struct fuse_setxattr_in *in = request->args;
	struct bh_reader acl = request->rest;
	struct statx stat;
	unsigned mode = 0;

	if (!bh_streq(name, "system.posix_acl_access") || in->size != 4 + 3 * 8)
		return false;
	bh_read_le32(&acl);
	for (int i = 0; i < 3; i++)
		mode = mode << 3 | (bh_read_le64(&acl) >> 16 & S_IRWXO);
	return is_held_without(server, request, name, &stat) &&
	       mode == (stat.stx_mode & ACCESSPERMS);
}

int fs_op_setxattr(struct fs_server *server, struct fs_request *request)
{
	const struct fuse_setxattr_in *in = request->args;
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	struct host_name name;
	int result = read_name(request, &name);
	const void *value;

	if (result == 0 && repeats_mode(server, request, name.text))
		return 0;
	result = result ?: fs_open_to_change(server, request, &fd);
	value = bh_read_view(&request->rest, in->size);
	if (result < 0 || !value)
		return result ?: -EINVAL;
	journal_scope(journal_alter(server->recorder.journal, fd->fd));
	if (setxattr(fs_fd_path(fd->fd).text, name.text, value, in->size, (int)in->flags) < 0)
		return -errno;
	fs_propagate_write(&server->watches, request->node, FS_FEED_ATTRIB);
	if (in->setxattr_flags & FUSE_SETXATTR_ACL_KILL_SGID &&
	    bh_streq(name.text, "system.posix_acl_access"))
		return clear_setgid(fd->fd);
	return 0;
}

int fs_op_removexattr(struct fs_server *server, struct fs_request *request)
{
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	struct host_name name;
	int result = read_name(request, &name);
	struct statx stat;

	if (result == 0 && is_held_without(server, request, name.text, &stat))
		return bh_skip_prefix(name.text, "system.") ? 0 : -ENODATA;
	result = result ?: fs_open_to_change(server, request, &fd);
	if (result < 0)
		return result;
	journal_scope(journal_alter(server->recorder.journal, fd->fd));
	if (removexattr(fs_fd_path(fd->fd).text, name.text) < 0)
		return -errno;
	fs_propagate_write(&server->watches, request->node, FS_FEED_ATTRIB);
	return 0;
}
