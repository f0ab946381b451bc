#include "fs/request/owners.h"

#include <fcntl.h>
#include <uthash.h>

#include "base/alloc.h"
#include "fs/request/caller.h"

#define GIVEN_FILES_MAX 262144
#define OVERFLOW_ID 65534 /* what an owner is shown as, if our user namespace lacks it */
#define UNCHANGED UINT32_MAX

struct file_key {
	uint64_t device, ino;
};

/* A file that the guest has given to somebody other than its owner on the host. */
struct fs_given_file {
	struct file_key key;
	uint64_t birth_ns;
	uint32_t uid, gid;
	UT_hash_handle hh;
};

static uint64_t birth_of(const struct statx *stat)
{
	if (!(stat->stx_mask & STATX_BTIME))
		return 0;
	return (uint64_t)stat->stx_btime.tv_sec << 30 | stat->stx_btime.tv_nsec;
}

/* The result may describe an earlier file that had the same inode number. */
static struct fs_given_file *find(const struct fs_owners *owners, const struct statx *stat)
{
	struct fs_given_file *file;
	struct file_key key;

	memset(&key, 0, sizeof(key)); /* it is hashed as bytes */
	key.device = fs_device_of(stat);
	key.ino = stat->stx_ino;
	HASH_FIND(hh, owners->given, &key, sizeof(key), file);
	return file;
}

static void forget(struct fs_owners *owners, const struct statx *stat)
{
	struct fs_given_file *file = find(owners, stat);

	if (file)
		HASH_DEL(owners->given, file);
	free(file);
}

static int remember(struct fs_owners *owners, const struct statx *stat, uint32_t uid, uint32_t gid)
{
	struct fs_given_file *file;

	if (HASH_COUNT(owners->given) == GIVEN_FILES_MAX)
		return -EDQUOT;
	file = bh_new(struct fs_given_file);
	*file = (struct fs_given_file){
		{ fs_device_of(stat), stat->stx_ino }, birth_of(stat), uid, gid
	};
	HASH_ADD(hh, owners->given, key, sizeof(file->key), file);
	return 0;
}

void fs_owners_destroy(struct fs_owners *owners)
{
	struct fs_given_file *file = owners->given;

	HASH_CLEAR(hh, owners->given);
	for (struct fs_given_file *next; file; file = next) {
		next = file->hh.next;
		free(file);
	}
}

void fs_owners_set(struct fs_owners *owners, const struct fs_owner *user)
{
	if (owners->mapped)
		return;
	owners->user = *user;
	owners->mapped = true;
}

void fs_owners_translate(const struct fs_owners *owners, struct fuse_in_header *header)
{
	if (owners->mapped && header->uid == owners->user.guest_uid)
		header->uid = owners->user.host_uid;
}

void fs_owners_act_for(const struct fs_owners *owners, const struct fuse_in_header *header)
{
	if (owners->mapped)
		fs_act_as(owners->user.host_uid, owners->user.host_gid);
	else
		fs_act_as(header->uid, header->gid);
}

/*
 * Without root, the user's other groups look like anybody's. Where files can be written, each
 * counts as the user's own, so that the guest leaves the decision to the host's kernel. Root's
 * files that cannot be written, such as its programs, stay root's even where the user stands for
 * root.
 */
static void show_hosts(const struct fs_owner *user, const struct fs_node *node,
		       const struct statx *stat, struct fuse_attr *out)
{
	bool stays = node->mount.read_only && !user->rootless && stat->stx_uid == 0;

	out->uid = stat->stx_uid == user->host_uid && !stays ? user->guest_uid : stat->stx_uid;
	out->gid = stat->stx_gid == user->host_gid && !stays ? user->guest_gid : stat->stx_gid;
	if (user->rootless && stat->stx_uid == OVERFLOW_ID)
		out->uid = 0;
	if (user->rootless && stat->stx_gid == OVERFLOW_ID)
		out->gid = node->mount.read_only ? 0 : user->guest_gid;
}

void fs_owners_show(const struct fs_owners *owners, const struct fs_node *node,
		    const struct statx *stat, struct fuse_attr *out)
{
	const struct fs_given_file *file = find(owners, stat);
	bool given = file && file->birth_ns == birth_of(stat);

	out->uid = given ? file->uid : stat->stx_uid;
	out->gid = given ? file->gid : stat->stx_gid;
	if (owners->mapped && !given)
		show_hosts(&owners->user, node, stat, out);
}

static int give(struct fs_owners *owners, const struct fs_request *request,
		const struct statx *stat, uint32_t uid, uint32_t gid)
{
	fs_guard(request->core);
	struct fuse_attr now, hosts;

	fs_owners_show(owners, request->node, stat, &now);
	show_hosts(&owners->user, request->node, stat, &hosts);
	uid = uid == UNCHANGED ? now.uid : uid;
	gid = gid == UNCHANGED ? now.gid : gid;
	forget(owners, stat);
	return uid == hosts.uid && gid == hosts.gid ? 0 : remember(owners, stat, uid, gid);
}

int fs_owners_change(struct fs_owners *owners, const struct fs_request *request, int fd,
		     uint32_t uid, uint32_t gid)
{
	struct statx stat;

	if (!owners->mapped)
		return fs_result(fchownat(fd, "", uid, gid, AT_EMPTY_PATH));
	/* This has a change's other effects: it sets the ctime, and clears the set-id bits. */
	if (fchownat(fd, "", UNCHANGED, UNCHANGED, AT_EMPTY_PATH) < 0)
		return -errno;
	return fs_stat(fd, "", &stat) ?: give(owners, request, &stat, uid, gid);
}

/* What root makes is the user's, who could otherwise not change it. */
void fs_owners_note_new(struct fs_owners *owners, const struct fs_request *request, int dir_fd,
			const char *name, struct fuse_attr *attr)
{
	const struct fuse_in_header *maker = &request->header;
	const struct fs_owner *user = &owners->user;
	bool by_user;
	struct statx stat;

	if (!owners->mapped || maker->opcode == FUSE_LINK)
		return;
	by_user = maker->uid == 0 || maker->uid == user->host_uid;
	if ((by_user && attr->uid == user->guest_uid) || fs_stat(dir_fd, name, &stat) < 0)
		return;
	fs_guard(request->core);
	forget(owners, &stat); /* a file system without times of birth has reused the number */
	if (!by_user)
		remember(owners, &stat, maker->uid, maker->gid);
	fs_owners_show(owners, request->node, &stat, attr);
}
