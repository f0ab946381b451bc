#include "fs/acl.h"

#include <linux/limits.h>
#include <linux/posix_acl.h>
#include <sys/xattr.h>

#include "base/alloc.h"
#include "fs/resolve.h"

/* What the entries of an ACL say to one caller, whose supplementary groups are not known. */
struct verdicts {
	bool named, user;
	bool own_group; /* an entry for its primary group allows it */
	bool owning_group, other;
	bool some_group_denies;
	bool mask_denies;
};

static void read_entry(struct bh_reader *acl, const struct fuse_in_header *caller,
		       uint32_t file_gid, unsigned wanted, struct verdicts *out)
{
	uint16_t tag = bh_read_le16(acl);
	bool allows = (bh_read_le16(acl) & wanted) == wanted;
	uint32_t id = bh_read_le32(acl);

	if (tag == ACL_USER && id == caller->uid) {
		out->named = true;
		out->user = allows;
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

static bool surely_allows(const struct verdicts *verdicts)
{
	if (verdicts->named || verdicts->own_group)
		return !verdicts->mask_denies && (!verdicts->named || verdicts->user);
	/* If others may not, the guest has let the caller through as one of the owning group. */
	if (!verdicts->other)
		return verdicts->owning_group;
	return !verdicts->some_group_denies && !verdicts->mask_denies;
}

int fs_acl_check(const struct fs_request *request, const struct fs_node *node, int fd,
		 unsigned wanted)
{
	bh_auto(bh_freep) uint8_t *value = NULL;
	struct verdicts verdicts = { 0 };
	struct bh_reader acl;
	struct statx stat;
	int size;

	if (node->mount.superblock <= FS_SUPERBLOCK_MAIN || request->header.uid == 0 ||
	    getxattr(fs_fd_path(fd).text, "system.posix_acl_access", NULL, 0) <= 0)
		return 0;
	value = bh_alloc(1, XATTR_SIZE_MAX);
	size = fs_result(
		getxattr(fs_fd_path(fd).text, "system.posix_acl_access", value, XATTR_SIZE_MAX));
	if (size < 0 || fs_stat(fd, "", &stat) != 0)
		return -EACCES;
	if (stat.stx_uid == request->header.uid)
		return 0;
	acl = (struct bh_reader){ value, (size_t)size };
	bh_read_le32(&acl); /* the version */
	while (acl.left > 0 && !acl.overrun)
		read_entry(&acl, &request->header, stat.stx_gid, wanted, &verdicts);
	return surely_allows(&verdicts) ? 0 : -EACCES;
}
