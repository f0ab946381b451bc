/*
 * One half of a differential test of file systems. "shuffle SEED COUNT" applies random operations
 * to the working directory and prints each outcome; "shuffle" prints the tree. For one seed, two
 * sound file systems print the same. It must run as root.
 */
#include <dirent.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/fsuid.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/macro.h"

#define SLOTS 8
#define DATA_MAX 300000

#define pick(...)                                       \
	({                                              \
		const int choices_[] = { __VA_ARGS__ }; \
		choices_[below(bh_countof(choices_))];  \
	})

static uint64_t state;
static int files[SLOTS], dirs[SLOTS];
static uint8_t data[DATA_MAX];

/* What every operation may use. They are drawn beforehand, so their order is no compiler's choice.
 */
static struct {
	int dir, dir2, slot, fd, fd2;
	char path[600], path2[600];
	off_t offset, offset2;
	size_t size;
	mode_t mode;
	const char *xattr;
} it;

/* splitmix64 */
static size_t below(size_t limit)
{
	uint64_t z = state += UINT64_C(0x9e3779b97f4a7c15);

	z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
	return (z ^ z >> 31) % limit;
}

static long sum(const void *bytes, long size)
{
	uint32_t total = (uint32_t)size;

	for (long i = 0; i < size; i++)
		total = total * 31 + ((const uint8_t *)bytes)[i];
	return size < 0 ? size : (long)total;
}

static const char *any_name(void)
{
	static const char *const names[] = { "a", "b", "c", "d", "e", "\xff\x01 \\\t" };
	static char longest[NAME_MAX + 2];

	memset(longest, 'n', NAME_MAX + 1);
	return below(60) ? names[below(bh_countof(names))] : longest + (below(4) > 0);
}

static int any_place(char path[static 600])
{
	int dir = below(3) ? AT_FDCWD : dirs[below(SLOTS)];
	char *end = stpcpy(path, any_name());

	if (below(2))
		stpcpy(stpcpy(end, "/"), any_name());
	return dir == -1 ? AT_FDCWD : dir;
}

static size_t any_size(void)
{
	return below(4)	  ? below(below(2) ? 100 : 9000)
	       : below(4) ? below(5) * 4096
			  : below(DATA_MAX);
}

static void draw(void)
{
	static const char *const xattrs[] = { "user.a", "user.b", "system.posix_acl_access",
					      "system.posix_acl_default" };

	it.dir = any_place(it.path);
	it.dir2 = any_place(it.path2);
	it.slot = (int)below(SLOTS);
	it.fd = files[it.slot];
	it.fd2 = files[below(SLOTS)];
	it.offset = (off_t)any_size();
	it.offset2 = (off_t)any_size();
	it.size = any_size();
	/* No sticky bit: what it allows depends on each kernel's fs.protected_* settings. */
	it.mode = below(3) ? 0777 : below(2) ? below(01000) : (06000 & below(010000)) | 0777;
	it.xattr = xattrs[below(bh_countof(xattrs))];
}

static long keep(int *slot, int fd)
{
	if (fd < 0)
		return -1;
	if (*slot >= 0)
		close(*slot);
	*slot = fd;
	return 0;
}

static long show_status(int result, const struct stat *stat)
{
	if (result == 0)
		printf(" %o %u:%u links %lu size %ld", stat->st_mode, stat->st_uid, stat->st_gid,
		       stat->st_nlink, S_ISDIR(stat->st_mode) ? 0 : stat->st_size);
	return result;
}

static void *fresh_data(void)
{
	size_t start = below(256);

	for (size_t i = 0; i < it.size; i++)
		data[i] = (uint8_t)(start + i + (i >> 8));
	return data;
}

static long op_open(void)
{
	int flags = pick(O_RDONLY, O_WRONLY, O_RDWR, O_RDWR);
	struct stat stat;

	/* A pipe's behaviour is not the file system's. */
	if (fstatat(it.dir, it.path, &stat, 0) == 0 && !S_ISREG(stat.st_mode))
		return 0;
	flags |= pick(0, O_CREAT, O_CREAT, O_CREAT | O_EXCL, O_NOFOLLOW);
	flags |= pick(0, 0, 0, O_TRUNC, O_APPEND);
	return keep(&files[it.slot], openat(it.dir, it.path, flags, it.mode));
}

static long op_tmpfile(void)
{
	return keep(&files[it.slot], openat(it.dir, ".", O_TMPFILE | O_RDWR, it.mode));
}

static long op_opendir(void)
{
	return keep(&dirs[it.slot], openat(it.dir, it.path, O_DIRECTORY));
}

static long op_close(void)
{
	return close(bh_take_fd(below(2) ? &files[it.slot] : &dirs[it.slot]));
}

static long op_write(void)
{
	return pwrite(it.fd, fresh_data(), it.size, it.offset);
}

static long op_read(void)
{
	if (!below(4))
		posix_fadvise(it.fd, 0, 0, POSIX_FADV_DONTNEED);
	return sum(data, pread(it.fd, data, it.size, it.offset));
}

static long op_map(void)
{
	bool write = below(2);
	struct stat stat;
	uint8_t *map;
	size_t start;
	long result;

	if (fstat(it.fd, &stat) < 0 || stat.st_size == 0)
		return 0;
	map = mmap(NULL, stat.st_size, PROT_READ | (write ? PROT_WRITE : 0), MAP_SHARED, it.fd, 0);
	if (map == MAP_FAILED)
		return -1;
	start = it.offset % stat.st_size;
	it.size = bh_min(it.size, stat.st_size - start);
	if (write)
		memcpy(map + start, fresh_data(), it.size);
	result = sum(map + start, (long)it.size) ^
		 sum(data, pread(it.fd2, data, it.size, (off_t)start));
	munmap(map, stat.st_size);
	return result & INT32_MAX;
}

static long op_truncate(void)
{
	return below(2) ? ftruncate(it.fd, it.offset) : truncate(it.path, it.offset);
}

static long op_fallocate(void)
{
	return fallocate(it.fd,
			 pick(0, FALLOC_FL_KEEP_SIZE, FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE),
			 it.offset, (off_t)it.size);
}

static long op_copy(void)
{
	return copy_file_range(it.fd, &it.offset, it.fd2, &it.offset2, it.size, 0);
}

static long op_sync(void)
{
	return below(20) ? 0 : fsync(below(2) ? it.fd : dirs[it.slot]);
}

static long op_lock(void)
{
	struct flock range = { pick(F_RDLCK, F_WRLCK, F_UNLCK), SEEK_SET, it.offset,
			       (off_t)it.size };

	if (below(2))
		return flock(it.fd, pick(LOCK_SH, LOCK_EX, LOCK_UN) | LOCK_NB);
	return fcntl(it.fd, F_OFD_SETLK, &range);
}

static long op_mkdir(void)
{
	return mkdirat(it.dir, it.path, it.mode);
}

static long op_mknod(void)
{
	return mknodat(it.dir, it.path, pick(S_IFREG, S_IFIFO, S_IFSOCK) | it.mode, 0);
}

static long op_symlink(void)
{
	return symlinkat(it.path2, it.dir, it.path);
}

/* Who else may link depends on the kernel's settings too. */
static long op_link(void)
{
	char path[32];

	if (setfsuid(-1) != 0)
		return 0;
	if (below(2))
		return linkat(it.dir, it.path, it.dir2, it.path2, 0);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", it.fd);
	return linkat(AT_FDCWD, path, it.dir2, it.path2, AT_SYMLINK_FOLLOW);
}

static long op_remove(void)
{
	return unlinkat(it.dir, it.path, pick(0, 0, AT_REMOVEDIR));
}

static long op_rename(void)
{
	return renameat2(it.dir, it.path, it.dir2, it.path2,
			 pick(0, 0, 0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE, RENAME_WHITEOUT));
}

static long op_stat(void)
{
	struct stat stat;

	if (below(2))
		return show_status(fstat(below(3) ? it.fd : dirs[it.slot], &stat), &stat);
	return show_status(fstatat(it.dir, it.path, &stat, pick(0, AT_SYMLINK_NOFOLLOW)), &stat);
}

static long op_readlink(void)
{
	return sum(data, readlinkat(it.dir, it.path, (char *)data, sizeof(data)));
}

static long op_chmod(void)
{
	return below(2) ? fchmod(it.fd, it.mode) : fchmodat(it.dir, it.path, it.mode, 0);
}

static long op_chown(void)
{
	uid_t uid = pick(-1, 0, 1000, 1001);
	/* The guest's kernel lets anyone make a chown that changes nothing. */
	gid_t gid = uid == (uid_t)-1 && setfsuid(-1) != 0 ? 2000 : pick(-1, 0, 1000, 2000);

	return below(2) ? fchown(it.fd, uid, gid)
			: fchownat(it.dir, it.path, uid, gid, AT_SYMLINK_NOFOLLOW);
}

static long op_times(void)
{
	struct timespec times[] = { { it.offset, it.offset2 }, { it.offset2, (long)it.size } };
	struct stat stat;

	if (utimensat(it.dir, it.path, times, AT_SYMLINK_NOFOLLOW) < 0 ||
	    fstatat(it.dir, it.path, &stat, AT_SYMLINK_NOFOLLOW) < 0)
		return -1;
	return stat.st_mtim.tv_sec * 1000000000 + stat.st_mtim.tv_nsec + stat.st_atim.tv_nsec;
}

static long op_xattr(void)
{
	const struct {
		uint32_t version;
		struct posix_acl_xattr_entry entries[5];
	} acl = { POSIX_ACL_XATTR_VERSION,
		  { { ACL_USER_OBJ, 7 },
		    { ACL_USER, it.size % 8, 1001 },
		    { ACL_GROUP_OBJ, 7 },
		    { ACL_MASK, 7 },
		    { ACL_OTHER, it.mode % 8 } } };
	int fd = below(2) ? it.fd : dirs[it.slot];

	switch (below(4)) {
	case 0:
		return fsetxattr(fd, it.xattr, &acl, sizeof(acl),
				 pick(0, XATTR_CREATE, XATTR_REPLACE));
	case 1:
		return sum(data, fgetxattr(fd, it.xattr, data, pick(1, 1000)));
	case 2:
		return flistxattr(fd, NULL, 0);
	default:
		return fremovexattr(fd, it.xattr);
	}
}

/* The sum does not depend on the order. */
static long op_list(void)
{
	int fd = openat(it.dir, below(2) ? "." : it.path, O_DIRECTORY);
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);
	long total = 0;

	if (!dir)
		return -1;
	for (struct dirent *entry; (entry = readdir(dir));)
		total += sum(entry->d_name, (long)strlen(entry->d_name)) * entry->d_type;
	closedir(dir);
	return total;
}

static long op_become(void)
{
	uid_t uid = pick(0, 0, 0, 1000, 1001);

	/* Without group execution, the fate of a set-gid bit hangs on groups that FUSE does not
	 * send. */
	umask(pick(0, 0, 022, 067));
	setfsuid(uid);
	setfsgid(uid);
	return setgroups(below(2), &(gid_t){ 2000 });
}

#define OP(name, weight)                 \
	{                                \
#name, op_##name, weight \
	}

static const struct {
	const char *name;
	long (*run)(void);
	size_t weight;
} ops[] = {
	OP(open, 10),  OP(tmpfile, 1), OP(opendir, 3),	OP(close, 1),	  OP(write, 8),
	OP(read, 8),   OP(map, 3),     OP(truncate, 3), OP(fallocate, 2), OP(copy, 3),
	OP(sync, 1),   OP(lock, 3),    OP(mkdir, 7),	OP(mknod, 1),	  OP(symlink, 1),
	OP(link, 4),   OP(remove, 10), OP(rename, 7),	OP(stat, 10),	  OP(readlink, 1),
	OP(chmod, 3),  OP(chown, 2),   OP(times, 2),	OP(xattr, 5),	  OP(list, 3),
	OP(become, 2),
};

static void step(unsigned long number)
{
	size_t i = below(bh_countof(ops));
	long result;

	while (below(10) >= ops[i].weight)
		i = below(bh_countof(ops));
	draw();
	printf("%lu %s", number, ops[i].name);
	result = ops[i].run();
	if (result < 0)
		printf(": %s\n", strerrorname_np(errno));
	else
		printf(": %ld\n", result);
}

static void show_file(const char *name, const struct stat *stat)
{
	bh_auto(bh_closep) int fd = S_ISREG(stat->st_mode) ? open(name, O_RDONLY) : -1;
	long size;

	printf(" target %ld", sum(data, readlink(name, (char *)data, sizeof(data))));
	printf(" xattrs %ld", (long)llistxattr(name, NULL, 0));
	while ((size = read(fd, data, sizeof(data))) > 0)
		printf(" data %ld", sum(data, size));
}

static void show_tree(int depth)
{
	struct dirent **entries;
	int count = scandir(".", &entries, NULL, alphasort);

	for (int i = 0; i < count; free(entries[i++])) {
		const char *name = entries[i]->d_name;
		struct stat stat;

		if (name[0] == '.')
			continue;
		printf("%*s%.8s", depth, "", name);
		if (show_status(lstat(name, &stat), &stat) == 0)
			show_file(name, &stat);
		printf("\n");
		if (entries[i]->d_type == DT_DIR && chdir(name) == 0) {
			show_tree(depth + 1);
			if (chdir("..") < 0)
				abort();
		}
	}
	if (count >= 0)
		free(entries);
}

int main(int argc, char **argv)
{
	if (argc == 3) {
		state = strtoull(argv[1], NULL, 10);
		memset(files, -1, sizeof(files));
		memset(dirs, -1, sizeof(dirs));
		for (unsigned long i = 0, count = strtoul(argv[2], NULL, 10); i < count; i++)
			step(i);
		setfsuid(0);
	}
	show_tree(0);
	return fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
}
