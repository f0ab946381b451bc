#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/file_io.h"
#include "copy/copy.h"
#include "copy/wire.h"

#define BLOCK_BYTES (4 * BH_KIB)
#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

struct receiver {
	int stream_fd;
	const struct copy_destination *to;
	uint64_t bytes;
	char draft[32]; /* the name of a file or symlink until it is whole */
	char chunk[COPY_CHUNK_MAX + 1];
};

static int refuse_malformed(struct bh_err *err)
{
	return bh_refuse(err, EPROTO, "what was sent is malformed");
}

static int take(struct receiver *r, void *out, size_t size, struct bh_err *err)
{
	if (bh_read_full(r->stream_fd, out, size) != (ssize_t)size)
		return bh_refuse(err, EPIPE, "the copy was cut short");
	return 0;
}

/* Returns its size. A NUL follows it. */
static int take_chunk(struct receiver *r, struct bh_err *err)
{
	uint32_t size;

	if (take(r, &size, sizeof(size), err) < 0)
		return bh_err_result(err);
	if (size > COPY_CHUNK_MAX)
		return refuse_malformed(err);
	r->chunk[size] = '\0';
	return take(r, r->chunk, size, err) ?: (int)size;
}

static int charge(struct receiver *r, uint64_t bytes, struct bh_err *err)
{
	r->bytes += bytes;
	if (r->bytes > r->to->bytes_max)
		return bh_refuse(err, EFBIG,
				 "more has come than the %" PRIu64
				 " MiB that the sandbox's disk holds: copy it in parts",
				 r->to->bytes_max / BH_MIB);
	return 0;
}

static int set_attributes(const struct receiver *r, int fd, const struct copy_header *header,
			  struct bh_err *err)
{
	const struct timespec times[] = { { .tv_nsec = UTIME_OMIT },
					  { header->mtime_s, header->mtime_ns % BH_NS_PER_S } };

	if (fchmod(fd, header->permissions & ACCESSPERMS & ~r->to->umask) < 0 ||
	    futimens(fd, times) < 0)
		return bh_fail(err, errno, "set its mode and time");
	return 0;
}

static int write_content(struct receiver *r, int fd, struct bh_err *err)
{
	uint64_t offset = 0;
	int size;

	for (; (size = take_chunk(r, err)) > 0; offset += size) {
		if (r->chunk[0] == 0 && memcmp(r->chunk, r->chunk + 1, size) == 0)
			continue;
		if (charge(r, bh_round_up(size, BLOCK_BYTES), err) < 0 ||
		    bh_write_at(fd, r->chunk, size, offset, err) < 0)
			return bh_err_result(err);
	}
	if (size == 0 && ftruncate(fd, (off_t)offset) < 0)
		return bh_fail(err, errno, "write");
	return size;
}

/* Makes a file with no name, so that a kill leaves nothing behind. Not every file system can. */
static int open_unnamed(int dir_fd)
{
	if (access("/proc/self/fd", X_OK) < 0)
		return -1;
	return openat(dir_fd, ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, 0600);
}

static int name_draft(const struct receiver *r, int fd, int dir_fd, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format("/proc/self/fd/%d", fd);

	if (linkat(AT_FDCWD, path, dir_fd, r->draft, AT_SYMLINK_FOLLOW) < 0)
		return bh_fail(err, errno, "create");
	return 0;
}

static int draft_file(struct receiver *r, int dir_fd, const struct copy_header *header,
		      struct bh_err *err)
{
	bh_auto(bh_closep) int fd = open_unnamed(dir_fd);
	bool is_unnamed = fd >= 0;

	if (!is_unnamed)
		fd = openat(dir_fd, r->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return bh_fail(err, errno, "create");
	if (write_content(r, fd, err) < 0 || (is_unnamed && name_draft(r, fd, dir_fd, err) < 0))
		return bh_err_result(err);
	return set_attributes(r, fd, header, err);
}

static int draft_symlink(struct receiver *r, int dir_fd, struct bh_err *err)
{
	if (take_chunk(r, err) < 0)
		return bh_err_result(err);
	return symlinkat(r->chunk, dir_fd, r->draft) < 0 ? bh_fail(err, errno, "create") : 0;
}

static int receive_entry(struct receiver *r, int dir_fd, const char *name,
			 const struct copy_header *header, unsigned depth, struct bh_err *err);

static int receive_entries(struct receiver *r, int dir_fd, unsigned depth, struct bh_err *err)
{
	for (;;) {
		char name[NAME_MAX + 1] = "";
		struct copy_header header;

		if (take(r, &header, sizeof(header), err) < 0 ||
		    take(r, name, header.name_size, err) < 0)
			return bh_err_result(err);
		if (header.type == COPY_END)
			return 0;
		if (!*name || strchr(name, '/') || bh_streq(name, ".") || bh_streq(name, ".."))
			return refuse_malformed(err);
		if (receive_entry(r, dir_fd, name, &header, depth + 1, err) < 0)
			return bh_wrap(err, "%s", name);
	}
}

/* A folder that was there already keeps its mode. */
static int receive_folder(struct receiver *r, int dir_fd, const char *name,
			  const struct copy_header *header, unsigned depth, struct bh_err *err)
{
	bool is_new = mkdirat(dir_fd, name, 0700) == 0;
	bh_auto(bh_closep) int fd = -1;

	if (!is_new && errno != EEXIST)
		return bh_fail(err, errno, "create");
	fd = openat(dir_fd, name, FOLDER_FLAGS | O_NOFOLLOW);
	if (fd < 0)
		return bh_fail(err, errno, "open");
	if (receive_entries(r, fd, depth, err) < 0)
		return bh_err_result(err);
	return is_new ? set_attributes(r, fd, header, err) : 0;
}

/* Whoever names /dev/null or /dev/stdout as the destination does not mean to have it replaced. */
static int check_replaceable(int dir_fd, const char *name, unsigned depth, struct bh_err *err)
{
	struct stat old;

	if (fstatat(dir_fd, name, &old, AT_SYMLINK_NOFOLLOW) < 0 || S_ISREG(old.st_mode) ||
	    S_ISDIR(old.st_mode) || (S_ISLNK(old.st_mode) && depth > 0))
		return 0;
	return bh_refuse(err, EEXIST, "it is %s: remove it, or copy to another name",
			 S_ISLNK(old.st_mode) ? "a symlink" : "a device, a socket or a pipe");
}

static int receive_entry(struct receiver *r, int dir_fd, const char *name,
			 const struct copy_header *header, unsigned depth, struct bh_err *err)
{
	int result;

	if (charge(r, BLOCK_BYTES, err) < 0 || check_replaceable(dir_fd, name, depth, err) < 0)
		return bh_err_result(err);
	if (header->type == COPY_FOLDER && depth < COPY_DEPTH_MAX)
		return receive_folder(r, dir_fd, name, header, depth, err);
	if (header->type == COPY_FILE)
		result = draft_file(r, dir_fd, header, err);
	else if (header->type == COPY_SYMLINK && depth > 0) /* a later copy would follow the top */
		result = draft_symlink(r, dir_fd, err);
	else
		return refuse_malformed(err);
	if (result == 0 && renameat(dir_fd, r->draft, dir_fd, name) < 0)
		result = bh_fail(err, errno, "replace");
	if (result < 0)
		unlinkat(dir_fd, r->draft, 0);
	return result;
}

static int receive_as_path(struct receiver *r, const struct copy_header *header, struct bh_err *err)
{
	bh_auto(bh_freep) char *folder = bh_strdup(r->to->path);
	bh_auto(bh_freep) char *name = copy_name_of(r->to->path);
	bh_auto(bh_closep) int dir_fd = open(dirname(folder), FOLDER_FLAGS);

	if (dir_fd < 0)
		return bh_fail(err, errno, "open its folder");
	if (header->type != COPY_FOLDER && bh_streq(strrchr(r->to->path, '/'), "/"))
		return bh_refuse(err, ENOTDIR, "there is no such folder");
	return receive_entry(r, dir_fd, name, header, 0, err);
}

int copy_receive(int stream_fd, const struct copy_destination *to, struct bh_err *err)
{
	bh_auto(bh_freep) struct receiver *r = bh_new(struct receiver);
	bh_auto(bh_closep) int dir_fd = open(to->path, FOLDER_FLAGS);
	struct copy_header header;

	r->stream_fd = stream_fd;
	r->to = to;
	snprintf(r->draft, sizeof(r->draft), ".copy-%" PRIx64,
		 bh_clock_ns(CLOCK_REALTIME) ^ (uint64_t)gettid() << 40);
	if (take(r, &header, sizeof(header), err) < 0)
		return bh_err_result(err);
	if (header.name_size > 0)
		return refuse_malformed(err);
	if (dir_fd < 0 && receive_as_path(r, &header, err) < 0)
		return bh_wrap(err, "%s", to->path);
	if (dir_fd >= 0 && receive_entry(r, dir_fd, to->name, &header, 0, err) < 0)
		return bh_wrap(err, "%s/%s", to->path, to->name);
	return 0;
}
