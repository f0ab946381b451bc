#include "journal/inspect.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include "base/alloc.h"
#include "base/clock.h"

static uint64_t nanoseconds(struct statx_timestamp time)
{
	return (uint64_t)time.tv_sec * BH_NS_PER_S + time.tv_nsec;
}

int journal_stamp(int dir_fd, const char *name, struct journal_stamp *out)
{
	struct statx found;

	*out = (struct journal_stamp){ 0 };
	if (statx(dir_fd, name, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT,
		  STATX_BASIC_STATS | STATX_BTIME, &found) < 0)
		return errno == ENOENT ? 0 : -errno;
	*out = (struct journal_stamp){
		.device = makedev(found.stx_dev_major, found.stx_dev_minor),
		.ino = found.stx_ino,
		.birth_ns = found.stx_mask & STATX_BTIME ? nanoseconds(found.stx_btime) : 0,
		.size = found.stx_size,
		.ctime_ns = (int64_t)nanoseconds(found.stx_ctime),
		.mtime_s = found.stx_mtime.tv_sec,
		.mtime_ns = found.stx_mtime.tv_nsec,
		.mode = found.stx_mode,
		.uid = found.stx_uid,
		.gid = found.stx_gid,
		.nlink = found.stx_nlink,
	};
	return 0;
}

bool journal_stamps_alike(const struct journal_stamp *a, const struct journal_stamp *b)
{
	return a->mode == b->mode && (S_ISDIR(a->mode) || a->size == b->size) &&
	       a->mtime_s == b->mtime_s && a->mtime_ns == b->mtime_ns;
}

bool journal_same_file(const struct journal_stamp *a, const struct journal_stamp *b)
{
	return a->ino == b->ino && a->birth_ns == b->birth_ns && !((a->mode ^ b->mode) & S_IFMT);
}

bool journal_keeps_xattr(const char *name)
{
	return bh_skip_prefix(name, "user.") || bh_skip_prefix(name, "system.posix_acl_") ||
	       bh_streq(name, "security.capability");
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int encode_xattr(const char *path, const char *name, struct bh_buf *out)
{
	bh_auto(bh_freep) void *value = bh_realloc(NULL, 1, XATTR_SIZE_MAX);
	ssize_t size = getxattr(path, name, value, XATTR_SIZE_MAX);

	if (size < 0)
		return errno == ENODATA ? 0 : -errno;
	bh_buf_append(out, name, strlen(name) + 1);
	bh_buf_add_le32(out, (uint32_t)size);
	bh_buf_append(out, value, (size_t)size);
	return 0;
}

/* Appends the xattrs in the order of their names, so that equal sets give equal tails. */
static int encode_xattrs(const char *path, struct bh_buf *out)
{
	bh_auto(bh_freep) char *list = NULL;
	bh_auto(bh_freep) const char **names = NULL;
	ssize_t size = listxattr(path, NULL, 0);
	struct bh_reader reader;
	size_t count = 0;
	int result = 0;

	if (size > 0) {
		list = bh_realloc(NULL, 1, XATTR_LIST_MAX);
		size = listxattr(path, list, XATTR_LIST_MAX);
	}
	if (size <= 0)
		return size == 0 || errno == EOPNOTSUPP ? 0 : -errno;
	reader = (struct bh_reader){ (uint8_t *)list, (size_t)size };
	names = bh_alloc((size_t)size, sizeof(*names));
	for (const char *name; (name = bh_read_string(&reader));)
		if (journal_keeps_xattr(name))
			names[count++] = name;
	qsort(names, count, sizeof(*names), compare_names);
	for (size_t i = 0; i < count && result == 0; i++)
		result = encode_xattr(path, names[i], out);
	return result;
}

int journal_encode_tail(int fd, const char *path, mode_t mode, struct bh_buf *out)
{
	if (S_ISLNK(mode)) {
		ssize_t size = readlinkat(fd, "", bh_buf_reserve(out, PATH_MAX), PATH_MAX);

		if (size < 0)
			return -errno;
		bh_buf_commit(out, (size_t)size);
	}
	bh_buf_append(out, "", 1);
	return encode_xattrs(path, out);
}

bool journal_next_xattr(struct bh_reader *tail, struct journal_xattr *out)
{
	if (tail->left == 0)
		return false;
	out->name = bh_read_string(tail);
	out->size = bh_read_le32(tail);
	out->value = bh_read_view(tail, out->size);
	return !tail->overrun;
}
