#include "agent/checkpoint/locks.h"

#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "agent/agent.h"
#include "agent/checkpoint/criu.pb-c.h"
#include "agent/container/group.h"
#include "agent/container/inspect.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/file.h"
#include "protocol/fs_locks.h"

/* criu's list is these two words, and then each entry after its size. */
#define LIST_NAME "filelocks.img"
static const uint32_t list_magic[] = { 0x54564319, 0x54323616 };

static const Criu__FileLock__Kind criu_kinds[] = {
	[FS_HELD_FLOCK] = CRIU__FILE_LOCK__KIND__FLOCK,
	[FS_HELD_POSIX] = CRIU__FILE_LOCK__KIND__POSIX,
	[FS_HELD_OFD] = CRIU__FILE_LOCK__KIND__OFD,
};

struct survey {
	struct bh_buf entries;
	int error; /* the first errno */
};

static void add_entry(struct survey *survey, pid_t pid, int number, const struct fs_held_lock *lock)
{
	Criu__FileLock entry = CRIU__FILE_LOCK__INIT;
	uint32_t size;

	entry.kind = criu_kinds[lock->kind];
	entry.type = lock->type;
	entry.pid = (int32_t)inspect_inner_pid(pid, 1);
	entry.fd = number;
	entry.start = (int64_t)lock->start;
	entry.length = lock->end == INT64_MAX ? 0 : (int64_t)(lock->end - lock->start + 1);
	size = criu__file_lock__get_packed_size(&entry);
	bh_buf_append(&survey->entries, &size, sizeof(size));
	bh_buf_commit(&survey->entries,
		      criu__file_lock__pack(&entry, bh_buf_reserve(&survey->entries, size)));
}

/* Adds the locks that one descriptor of a process holds. Returns 0 or an errno. */
static int survey_file(struct survey *survey, pid_t pid, int pidfd, int number)
{
	bh_auto(bh_closep) int fd = pidfd_getfd(pidfd, number, 0);
	struct fs_held_list list = { 0 };
	struct statfs volume;
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		return errno;
	if (!S_ISREG(status.st_mode) || (fcntl(fd, F_GETFL) & O_PATH))
		return 0;
	if (fstatfs(fd, &volume) < 0)
		return errno;
	if (volume.f_type != FUSE_SUPER_MAGIC)
		return 0;
	/* F_OFD_GETLK tells the file server which lock owner is the open file itself. */
	if (fcntl(fd, F_OFD_GETLK, &(struct flock){ .l_type = F_RDLCK }) < 0 ||
	    ioctl(fd, FS_HELD_LIST, &list) < 0)
		return errno;
	for (size_t i = 0; i < list.count; i++)
		if (list.locks[i].kind != FS_HELD_POSIX || list.locks[i].pid == (uint32_t)pid)
			add_entry(survey, pid, number, &list.locks[i]);
	return 0;
}

static void survey_process(pid_t pid, void *context)
{
	bh_auto(bh_freep) char *path = bh_format("/proc/%d/fd", pid);
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(AT_FDCWD, path);
	bh_auto(bh_closep) int pidfd = pidfd_open(pid, 0);
	struct survey *survey = context;
	struct dirent *entry;

	while (dir && !survey->error && (entry = bh_next_entry(dir)))
		survey->error =
			survey_file(survey, pid, pidfd, (int)strtol(entry->d_name, NULL, 10));
}

static int append_to_list(int images_fd, const struct bh_buf *entries, struct bh_err *err)
{
	bh_auto(bh_closep) int fd =
		openat(images_fd, LIST_NAME, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	int result = fd < 0 ? -errno : 0;

	if (result == 0 && lseek(fd, 0, SEEK_END) == 0)
		result = bh_write_all(fd, list_magic, sizeof(list_magic));
	if (result == 0)
		result = bh_write_all(fd, entries->data, entries->size);
	return result < 0 ? bh_fail(err, -result, "write " LIST_NAME) : 0;
}

int locks_save(int group_fd, int images_fd, bool allowed, struct bh_err *err)
{
	struct survey survey = { 0 };
	bh_auto(bh_buf_free) struct bh_buf entries = { 0 };

	group_for_each_pid(group_fd, survey_process, &survey);
	entries = survey.entries;
	if (survey.error)
		return bh_fail(err, survey.error, "list the container's file locks");
	if (entries.size == 0)
		return 0;
	if (!allowed)
		return bh_refuse(err, EBUSY, "the container holds file locks: try --file-locks");
	return append_to_list(images_fd, &entries, err);
}
