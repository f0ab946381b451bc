#include "vm/snapshot/layer.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/checksum.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/file_io.h"
#include "base/message.h"
#include "vm/snapshot/file.h"

#define CHUNK_BYTES (256 * BH_KIB) /* the checksum depends on it */
#define STREAM_BASE_MS 120000
#define STREAM_MS_PER_MIB 500

static uint64_t add_chunk(uint64_t checksum, const void *chunk, size_t size)
{
	const uint64_t both[] = { htole64(checksum), htole64(bh_checksum(chunk, size)) };

	return bh_checksum(both, sizeof(both));
}

/* Returns the nanoseconds of a sealed file's time, or -1 if the boot has no id. */
static long seal_of(const struct stat *file, uint64_t checksum)
{
	bh_auto(bh_buf_free) struct bh_buf facts = { 0 };
	struct bh_err ignored;

	if (bh_read_file(AT_FDCWD, "/proc/sys/kernel/random/boot_id", BH_KIB, &facts, &ignored) < 0)
		return -1;
	bh_buf_printf(&facts, "%ju %ju %jd %" PRIu64, (uintmax_t)file->st_dev,
		      (uintmax_t)file->st_ino, (intmax_t)file->st_mtim.tv_sec, checksum);
	return (long)(bh_checksum(facts.data, facts.size) % BH_NS_PER_S);
}

/* Where this fails, or the file system keeps coarser times, each use reads the layer. */
static void seal(int fd, const struct stat *file, uint64_t checksum)
{
	futimens(fd, (struct timespec[]){ { .tv_nsec = UTIME_OMIT },
					  { file->st_mtim.tv_sec, seal_of(file, checksum) } });
}

static int64_t deadline_for(uint64_t bytes)
{
	return bh_deadline_ms(STREAM_BASE_MS + STREAM_MS_PER_MIB * (int64_t)(bytes / BH_MIB));
}

static int read_until(int stream_fd, void *out, size_t size, int64_t deadline_ms,
		      struct bh_err *err)
{
	for (size_t done = 0; done < size;) {
		ssize_t got;

		if (bh_wait_fd(stream_fd, POLLIN, bh_left_ms(deadline_ms)) < 0 ||
		    bh_left_ms(deadline_ms) == 0)
			return bh_refuse(err, ETIMEDOUT, "the VM has stopped sending its memory");
		got = bh_read_some(stream_fd, (uint8_t *)out + done, size - done);
		if (got <= 0)
			return bh_refuse(err, EPIPE, "the VM did not send all of its memory");
		done += got;
	}
	return 0;
}

int vm_layer_read_stream(int stream_fd, void *out, size_t size, struct bh_err *err)
{
	return read_until(stream_fd, out, size, deadline_for(size), err);
}

static int fill(int fd, int stream_fd, Snapshot__Layer *about, struct bh_err *err)
{
	bh_auto(bh_freep) uint8_t *chunk = bh_alloc(1, CHUNK_BYTES);
	int64_t deadline_ms = deadline_for(about->bytes);
	struct stat file;

	for (uint64_t done = 0; done < about->bytes; done += CHUNK_BYTES) {
		size_t size = bh_min(CHUNK_BYTES, about->bytes - done);

		if (read_until(stream_fd, chunk, size, deadline_ms, err) < 0)
			return bh_err_result(err);
		if (bh_write_at(fd, chunk, size, done, err) < 0)
			return bh_wrap(err, "store the guest's memory");
		about->checksum = add_chunk(about->checksum, chunk, size);
	}
	if (fstat(fd, &file) == 0)
		seal(fd, &file, about->checksum);
	return 0;
}

int vm_layer_receive(int stream_fd, uint64_t bytes, int dir_fd, struct vm_layer *out,
		     struct bh_err *err)
{
	bh_auto(bh_message_freep) Snapshot__Layer *about =
		bh_message_new(&snapshot__layer__descriptor);
	bh_auto(bh_closep) int fd = snapshot_create_file(dir_fd, "memory", &about->file, err);

	if (fd < 0)
		return fd;
	about->bytes = bytes;
	if (fill(fd, stream_fd, about, err) == 0) {
		*out = (struct vm_layer){ NULL, openat(dir_fd, about->file, O_RDONLY | O_CLOEXEC) };
		if (out->fd >= 0) {
			out->about = bh_take(&about);
			return 0;
		}
		bh_err_set(err, errno, true, "open %s", about->file);
	}
	unlinkat(dir_fd, about->file, 0);
	return bh_err_result(err);
}

static int verify(int fd, const Snapshot__Layer *about, struct bh_err *err)
{
	bh_auto(bh_freep) uint8_t *chunk = NULL;
	uint64_t checksum = 0;
	struct stat file;

	if (fstat(fd, &file) < 0)
		return bh_fail(err, errno, "stat %s", about->file);
	if (!S_ISREG(file.st_mode) || (uint64_t)file.st_size != about->bytes)
		return bh_refuse(err, EBADMSG, "its file %s has the wrong size", about->file);
	if (file.st_mtim.tv_nsec == seal_of(&file, about->checksum))
		return 0;
	chunk = bh_alloc(1, CHUNK_BYTES);
	for (uint64_t done = 0; done < about->bytes; done += CHUNK_BYTES) {
		size_t size = bh_min(CHUNK_BYTES, about->bytes - done);

		if (bh_read_at(fd, chunk, size, done, err) < 0)
			return bh_wrap(err, "%s", about->file);
		checksum = add_chunk(checksum, chunk, size);
	}
	if (checksum != about->checksum)
		return bh_refuse(err, EBADMSG, "its file %s is damaged", about->file);
	seal(fd, &file, checksum);
	return 0;
}

int vm_layer_open(int dir_fd, const Snapshot__Layer *about, struct vm_layer *out,
		  struct bh_err *err)
{
	bh_auto(bh_closep) int fd =
		openat(dir_fd, about->file, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

	if (fd < 0 && errno == ENOENT)
		return bh_refuse(err, EBADMSG, "its file %s is missing", about->file);
	if (fd < 0)
		return bh_fail(err, errno, "open %s", about->file);
	if (verify(fd, about, err) < 0)
		return bh_err_result(err);
	*out = (struct vm_layer){ bh_message_copy(about), bh_take_fd(&fd) };
	return 0;
}

int vm_layer_lend(int dir_fd, const struct vm_layer *layers, size_t count, struct bh_fds *out,
		  struct bh_err *err)
{
	bh_auto(bh_closep) int mount_fd =
		open_tree(dir_fd, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
	struct mount_attr read_only = { .attr_set = MOUNT_ATTR_RDONLY };

	if (mount_fd < 0 ||
	    mount_setattr(mount_fd, "", AT_EMPTY_PATH, &read_only, sizeof(read_only)) < 0)
		return bh_fail(err, errno, "make a read-only mount of the snapshot");
	for (size_t i = 0; i < count; i++) {
		int fd = openat(mount_fd, layers[i].about->file, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);

		if (fd < 0)
			return bh_fail(err, errno, "open %s", layers[i].about->file);
		out->fd[out->count++] = fd;
	}
	return 0;
}

void vm_layer_close(struct vm_layer *layer)
{
	bh_message_free(bh_take(&layer->about));
	bh_closep(&layer->fd);
}

int vm_layer_copy(const struct vm_layer *layer, struct vm_layer *out, struct bh_err *err)
{
	int fd = fcntl(layer->fd, F_DUPFD_CLOEXEC, 0);

	if (fd < 0)
		return bh_fail(err, errno, "copy the descriptor of %s", layer->about->file);
	*out = (struct vm_layer){ bh_message_copy(layer->about), fd };
	return 0;
}

void vm_layers_free(struct vm_layers *layers)
{
	while (layers->count > 0)
		vm_layer_close(&layers->items[--layers->count]);
}
