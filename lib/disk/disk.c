#include "disk/disk.h"

#include <fcntl.h>
#include <inttypes.h>

#include "base/alloc.h"
#include "base/file_io.h"
#include "base/thread.h"

#define PUNCH_HOLE (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE)
#define ZEROES_BYTES (256 * BH_KIB)

struct disk {
	struct bh_fds files;
	struct layer *layers[DISK_LAYERS_MAX]; /* NULL for the base */
	size_t top;
	uint64_t base_bytes;
	uint64_t size_bytes;
	/* Writes share it. A copy-up holds it alone, or it could undo a write to its block. */
	pthread_rwlock_t write_lock;
};

/* Bytes of the disk that lie together in one file. */
struct extent {
	int fd; /* -1 for zeroes */
	uint64_t offset;
	uint64_t size;
};

const struct jail_syscall disk_syscalls[] = {
	JAIL_ALLOW_IF(fallocate, 1, PUNCH_HOLE),
	JAIL_ALLOW(fdatasync),
	JAIL_ALLOW(lseek),
	JAIL_ALLOW(pread64),
	JAIL_ALLOW(preadv),
	JAIL_ALLOW(pwrite64),
	JAIL_ALLOW(pwritev),
	JAIL_END,
};

static int blame(size_t level, struct bh_err *err)
{
	return bh_wrap(err, "layer %zu of the disk", level);
}

static int add_layer(struct disk *disk, size_t level, struct bh_err *err)
{
	const struct layer_shape *shape;

	if (layer_open(disk->files.fd[level], &disk->layers[level], err) < 0)
		return bh_err_result(err);
	shape = layer_shape(disk->layers[level]);
	if (shape->base_bytes != disk->base_bytes)
		return bh_refuse(err, EBADMSG,
				 "it belongs on a base of %" PRIu64 " bytes, not one of %" PRIu64,
				 shape->base_bytes, disk->base_bytes);
	if (shape->size_bytes < disk->size_bytes)
		return bh_refuse(err, EBADMSG, "it is smaller than the layer beneath it");
	disk->size_bytes = shape->size_bytes;
	disk->top = level;
	return 0;
}

int disk_open(struct bh_fds *files, struct disk **out, struct bh_err *err)
{
	bh_auto(disk_freep) struct disk *disk = bh_new(struct disk);
	off_t base_bytes;

	disk->files = *files;
	files->count = 0;
	disk->write_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
	if (disk->files.count == 0)
		return bh_refuse(err, EINVAL, "a disk needs a base");
	base_bytes = lseek(disk->files.fd[0], 0, SEEK_END);
	if (base_bytes < 0)
		return bh_fail(err, errno, "find the size of the disk's base");
	if (base_bytes % LAYER_BLOCK_BYTES)
		return bh_refuse(err, EBADMSG, "the disk's base is truncated");
	disk->size_bytes = disk->base_bytes = base_bytes;
	for (size_t level = 1; level < disk->files.count; level++)
		if (add_layer(disk, level, err) < 0)
			return blame(level, err);
	*out = bh_take(&disk);
	return 0;
}

void disk_free(struct disk *disk)
{
	if (!disk)
		return;
	for (size_t level = 1; level < disk->files.count; level++)
		layer_free(disk->layers[level]);
	bh_fds_close(&disk->files);
	free(disk);
}

uint64_t disk_size(const struct disk *disk)
{
	return disk->size_bytes;
}

static int check_range(const struct disk *disk, uint64_t offset, uint64_t size, struct bh_err *err)
{
	if (offset > disk->size_bytes || size > disk->size_bytes - offset)
		return bh_refuse(err, ERANGE, "a request reaches beyond the disk");
	return 0;
}

static uint64_t count_blocks(uint64_t offset, uint64_t size)
{
	return bh_round_up(offset % LAYER_BLOCK_BYTES + size, LAYER_BLOCK_BYTES) /
	       LAYER_BLOCK_BYTES;
}

/* Finds the first extent of a range that is not empty. */
static int locate(struct disk *disk, uint64_t offset, uint64_t size, struct extent *out,
		  struct bh_err *err)
{
	uint64_t block = offset / LAYER_BLOCK_BYTES, skip = offset % LAYER_BLOCK_BYTES;

	for (size_t level = disk->top; level > 0; level--) {
		struct layer *layer = disk->layers[level];
		bool held;
		int64_t count = layer_find(layer, block, count_blocks(offset, size), &held, err);

		if (count < 0)
			return blame(level, err);
		size = bh_min(size, count * LAYER_BLOCK_BYTES - skip);
		if (held) {
			*out = (struct extent){ disk->files.fd[level],
						layer_offset(layer, block) + skip, size };
			return 0;
		}
	}
	if (offset < disk->base_bytes)
		*out = (struct extent){ disk->files.fd[0], offset,
					bh_min(size, disk->base_bytes - offset) };
	else
		*out = (struct extent){ -1, 0, size };
	return 0;
}

int disk_read(struct disk *disk, uint64_t offset, struct iov_span *out, struct bh_err *err)
{
	if (check_range(disk, offset, out->size, err) < 0)
		return bh_err_result(err);
	while (out->size > 0) {
		struct extent extent = { 0 };

		if (locate(disk, offset, out->size, &extent, err) < 0)
			return bh_err_result(err);
		if (extent.fd < 0)
			iov_zero(out, extent.size);
		else if (bh_read_span_at(extent.fd, out, extent.size, extent.offset, err) < 0)
			return bh_err_result(err);
		offset += extent.size;
	}
	return 0;
}

static int top_fd(const struct disk *disk)
{
	return disk->files.fd[disk->top];
}

static uint64_t top_offset(const struct disk *disk, uint64_t offset)
{
	return layer_offset(disk->layers[disk->top], 0) + offset;
}

static int mark(struct disk *disk, uint64_t offset, uint64_t size, struct bh_err *err)
{
	return layer_mark(disk->layers[disk->top], offset / LAYER_BLOCK_BYTES,
			  count_blocks(offset, size), err);
}

static int copy_up(struct disk *disk, uint64_t offset, struct bh_err *err)
{
	uint8_t data[LAYER_BLOCK_BYTES];
	struct iov_span span = { &(struct iovec){ data, sizeof(data) }, 1, sizeof(data) };
	struct extent extent = { 0 };

	if (locate(disk, offset, sizeof(data), &extent, err) < 0)
		return bh_err_result(err);
	if (extent.fd == top_fd(disk))
		return 0;
	if (disk_read(disk, offset, &span, err) < 0 ||
	    bh_write_at(top_fd(disk), data, sizeof(data), top_offset(disk, offset), err) < 0)
		return bh_err_result(err);
	return mark(disk, offset, sizeof(data), err);
}

/* A layer holds only whole blocks, so one in which a write starts or ends is copied up first. */
static int prepare_edge(struct disk *disk, uint64_t offset, struct bh_err *err)
{
	int result;

	if (offset % LAYER_BLOCK_BYTES == 0)
		return 0;
	pthread_rwlock_wrlock(&disk->write_lock);
	result = copy_up(disk, offset - offset % LAYER_BLOCK_BYTES, err);
	pthread_rwlock_unlock(&disk->write_lock);
	return result;
}

static int prepare_write(struct disk *disk, uint64_t offset, uint64_t size, struct bh_err *err)
{
	if (disk->top == 0)
		return bh_refuse(err, EROFS, "the disk has no layer to write to");
	if (check_range(disk, offset, size, err) < 0 || prepare_edge(disk, offset, err) < 0)
		return bh_err_result(err);
	return prepare_edge(disk, offset + size, err);
}

int disk_write(struct disk *disk, uint64_t offset, struct iov_span *data, struct bh_err *err)
{
	size_t size = data->size;

	if (prepare_write(disk, offset, size, err) < 0)
		return bh_err_result(err);
	bh_guard_shared(&disk->write_lock);

	if (bh_write_span_at(top_fd(disk), data, size, top_offset(disk, offset), err) < 0)
		return bh_err_result(err);
	return mark(disk, offset, size, err);
}

static int write_zeroes(int fd, uint64_t offset, uint64_t size, struct bh_err *err)
{
	bh_auto(bh_freep) uint8_t *zeroes = bh_alloc(1, ZEROES_BYTES);

	for (uint64_t done = 0; done < size; done += ZEROES_BYTES)
		if (bh_write_at(fd, zeroes, bh_min(size - done, ZEROES_BYTES), offset + done, err) <
		    0)
			return bh_err_result(err);
	return 0;
}

static int punch_hole(int fd, uint64_t offset, uint64_t size, struct bh_err *err)
{
	if (size == 0 ||
	    TEMP_FAILURE_RETRY(fallocate(fd, PUNCH_HOLE, (off_t)offset, (off_t)size)) == 0)
		return 0;
	return errno == EOPNOTSUPP ? write_zeroes(fd, offset, size, err)
				   : bh_fail(err, errno, "punch a hole");
}

int disk_zero(struct disk *disk, uint64_t offset, uint64_t size, struct bh_err *err)
{
	if (prepare_write(disk, offset, size, err) < 0)
		return bh_err_result(err);
	bh_guard_shared(&disk->write_lock);

	if (punch_hole(top_fd(disk), top_offset(disk, offset), size, err) < 0)
		return bh_err_result(err);
	return mark(disk, offset, size, err);
}

int disk_flush(struct disk *disk, struct bh_err *err)
{
	return disk->top > 0 ? layer_commit(disk->layers[disk->top], err) : 0;
}
