#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/file.h"
#include "copy/copy.h"
#include "copy/wire.h"

struct sender {
	int stream_fd;
	struct bh_buf unsent;
};

static int flush(struct sender *sender, struct bh_err *err)
{
	int result = bh_write_all(sender->stream_fd, sender->unsent.data, sender->unsent.size);

	bh_buf_consume(&sender->unsent, sender->unsent.size);
	return result < 0 ? bh_fail(err, -result, "send") : 0;
}

static void put_header(struct sender *sender, enum copy_type type, const char *name,
		       const struct stat *file)
{
	struct copy_header header = { type, (uint8_t)strlen(name), file->st_mode & ACCESSPERMS,
				      (uint32_t)file->st_mtim.tv_nsec, file->st_mtim.tv_sec };

	bh_buf_append(&sender->unsent, &header, sizeof(header));
	bh_buf_append(&sender->unsent, name, header.name_size);
}

/* It reads to the end, since the size of a file that is being written, or of one in /proc, is no
 * guide. */
static int put_content(struct sender *sender, int fd, const char *path, struct bh_err *err)
{
	for (uint32_t size = 1; size > 0;) {
		uint8_t *chunk = bh_buf_reserve(&sender->unsent, sizeof(size) + COPY_CHUNK_MAX);
		ssize_t got = bh_read_full(fd, chunk + sizeof(size), COPY_CHUNK_MAX);

		if (got < 0)
			return bh_fail(err, (int)-got, "read %s", path);
		size = (uint32_t)got;
		memcpy(chunk, &size, sizeof(size));
		bh_buf_commit(&sender->unsent, sizeof(size) + size);
		if (sender->unsent.size >= COPY_CHUNK_MAX && flush(sender, err) < 0)
			return bh_err_result(err);
	}
	return 0;
}

static int put_target(struct sender *sender, int dir_fd, const char *name, const char *path,
		      struct bh_err *err)
{
	char target[PATH_MAX];
	ssize_t size = readlinkat(dir_fd, name, target, sizeof(target));

	if (size < 0)
		return bh_fail(err, errno, "read the link %s", path);
	bh_buf_append(&sender->unsent, &(uint32_t){ (uint32_t)size }, sizeof(uint32_t));
	bh_buf_append(&sender->unsent, target, size);
	return 0;
}

static int put_entry(struct sender *sender, int dir_fd, const char *name, const char *path,
		     unsigned depth, struct bh_err *err);

static int put_entries(struct sender *sender, int fd, const char *path, unsigned depth,
		       struct bh_err *err)
{
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(fd, ".");

	if (!dir)
		return bh_fail(err, errno, "open %s", path);
	if (depth == COPY_DEPTH_MAX)
		return bh_refuse(err, ELOOP, "%s is more than %d folders deep", path,
				 COPY_DEPTH_MAX);
	for (struct dirent *found; (errno = 0, found = bh_next_entry(dir));) {
		bh_auto(bh_freep) char *inner = bh_format("%s/%s", path, found->d_name);

		if (put_entry(sender, fd, found->d_name, inner, depth + 1, err) < 0)
			return bh_err_result(err);
	}
	if (errno)
		return bh_fail(err, errno, "read %s", path);
	put_header(sender, COPY_END, "", &(struct stat){ 0 });
	return 0;
}

static int put_entry(struct sender *sender, int dir_fd, const char *name, const char *path,
		     unsigned depth, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = -1;
	struct stat file;

	if (fstatat(dir_fd, name, &file, depth ? AT_SYMLINK_NOFOLLOW : 0) < 0)
		return depth && errno == ENOENT ? 0 : bh_fail(err, errno, "%s", path);
	if (S_ISLNK(file.st_mode)) {
		put_header(sender, COPY_SYMLINK, name, &file);
		return put_target(sender, dir_fd, name, path, err);
	}
	if (!S_ISREG(file.st_mode) && !S_ISDIR(file.st_mode)) {
		if (depth == 0)
			return bh_refuse(err, EINVAL, "%s is neither a file nor a folder", path);
		dprintf(STDERR_FILENO, "left out %s, which is a device, a socket or a pipe\n",
			path);
		return 0;
	}
	fd = openat(dir_fd, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC | (depth ? O_NOFOLLOW : 0));
	if (fd < 0)
		return bh_fail(err, errno, "open %s", path);
	put_header(sender, S_ISDIR(file.st_mode) ? COPY_FOLDER : COPY_FILE, depth ? name : "",
		   &file);
	return S_ISDIR(file.st_mode) ? put_entries(sender, fd, path, depth, err)
				     : put_content(sender, fd, path, err);
}

int copy_send(const char *path, int stream_fd, struct bh_err *err)
{
	struct sender sender = { stream_fd };
	int result = put_entry(&sender, AT_FDCWD, path, path, 0, err) ?: flush(&sender, err);

	bh_buf_free(&sender.unsent);
	return result;
}

char *copy_name_of(const char *source)
{
	bh_auto(bh_freep) char *path = bh_strdup(source);
	const char *name;

	for (size_t length = strlen(path); length > 0 && path[length - 1] == '/';)
		path[--length] = '\0';
	name = basename(path);
	return bh_strdup(!*name || bh_streq(name, "..") ? "." : name);
}
