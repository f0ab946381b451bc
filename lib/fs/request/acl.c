#include "fs/request/acl.h"

#include <linux/limits.h>
#include <linux/posix_acl.h>
#include <sys/xattr.h>

#include "base/alloc.h"
#include "fs/nodes/resolve.h"

#define ACCESS_ACL "system.posix_acl_access"

/* What the entries of an ACL say to one caller, whose supplementary groups are not known. */
struct grants {
	bool owner;
	bool named, user;
	bool own_group; /* an entry for its primary group allows it */
	bool owning_group, other;
	bool some_user_denies, some_group_denies;
	bool mask_denies;
};

static void read_entry(struct bh_reader *acl, const struct fuse_in_header *caller,
		       uint32_t file_gid, unsigned wanted, struct grants *out)
{
	uint16_t tag = bh_read_le16(acl);
	bool allows = (bh_read_le16(acl) & wanted) == wanted;
	uint32_t id = bh_read_le32(acl);

	if (tag == ACL_USER && id == caller->uid) {
		out->named = true;
		out->user = allows;
	} else if (tag == ACL_USER) {
		out->some_user_denies |= !allows;
	} else if (tag == ACL_GROUP_OBJ || tag == ACL_GROUP) {
		out->own_group |= allows && (tag == ACL_GROUP ? id : file_gid) == caller->gid;
		out->owning_group |= allows && tag == ACL_GROUP_OBJ;
		out->some_group_denies |= !allows;
	} else if (tag == ACL_MASK) {
		out->mask_denies = !allows;
	} else if (tag == ACL_OTHER) {
		out->other = allows;
	}
}

static bool surely_allows(const struct grants *grants)
{
	if (grants->named || grants->own_group)
		return !grants->mask_denies && (!grants->named || grants->user);
	/* If others may not, the guest has let the caller through as one of the owning group. */
	if (!grants->other)
		return grants->owning_group;
	return !grants->some_group_denies && !grants->mask_denies;
}

/* Reads a file's ACL. Returns 1, or 0 if the file has none, or -errno. */
static int read_grants(int fd, const struct fuse_in_header *caller, unsigned wanted,
		       struct grants *out)
{
	bh_auto(bh_freep) uint8_t *value = NULL;
	struct bh_reader acl;
	struct statx stat;
	int size;

	if (getxattr(fs_fd_path(fd).text, ACCESS_ACL, NULL, 0) <= 0)
		return 0;
	value = bh_alloc(1, XATTR_SIZE_MAX);
	size = fs_result(getxattr(fs_fd_path(fd).text, ACCESS_ACL, value, XATTR_SIZE_MAX));
	if (size < 0 || fs_stat(fd, "", &stat) != 0)
		return size == -ENODATA ? 0 : -EACCES;
	out->owner = stat.stx_uid == caller->uid;
	acl = (struct bh_reader){ value, (size_t)size };
	bh_read_le32(&acl); /* the version */
	while (acl.left > 0 && !acl.overrun)
		read_entry(&acl, caller, stat.stx_gid, wanted, out);
	return 1;
}

int fs_acl_check(const struct fs_request *request, const struct fs_node *node, int fd,
		 unsigned wanted)
{
	struct grants grants = { 0 };
	int result;

	if (!fs_acl_is_hidden(node) || request->header.uid == 0)
		return 0;
	result = read_grants(fd, &request->header, wanted, &grants);
	if (result <= 0)
		return result;
	return grants.owner || surely_allows(&grants) ? 0 : -EACCES;
}

void fs_acl_examine(struct fs_nodes *nodes, struct fs_node *node)
{
	static const struct fuse_in_header nobody = { .uid = UINT32_MAX, .gid = UINT32_MAX };
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	struct grants grants = { 0 };

	if (!fs_is_dir(node) || !fs_acl_is_hidden(node) || fs_dir_open(nodes, node, &fd) < 0)
		return;
	node->acl_restricts = read_grants(fd->fd, &nobody, X_OK, &grants) < 0 ||
			      grants.some_user_denies || grants.some_group_denies ||
			      grants.mask_denies;
}

int fs_acl_check_search(struct fs_nodes *nodes, const struct fs_request *request)
{
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;

	if (!request->node->acl_restricts)
		return 0;
	return fs_dir_open(nodes, request->node, &fd)
		       ?: fs_acl_check(request, request->node, fd->fd, X_OK);
}

mode_t fs_acl_creation_mode(const struct fs_node *dir, int dir_fd, mode_t mode, mode_t mask,
			    mode_t usual)
{
	const mode_t readers = mode & (S_IRGRP | S_IROTH);
	struct statx stat;

	if (!fs_acl_is_hidden(dir) || (mode & ACCESSPERMS) != (usual & ~mask) ||
	    fs_stat(dir_fd, "", &stat) != 0 || stat.stx_mode & S_ISVTX)
		return mode;
	/* Without a default ACL, the host's kernel takes these bits away again. */
	return mode | (readers >> 1 & stat.stx_mode);
}
