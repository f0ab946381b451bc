#include "disk/stack.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>

#define MERGE_FROM_DEPTH 11
#define MERGE_COUNT_MIN 4

int disk_stack_open_files(const struct disk_stack *stack, struct bh_fds *out, struct bh_err *err)
{
	bh_auto(bh_fds_close) struct bh_fds files = { 0 };

	if (stack->count == 0 || stack->count > DISK_LAYERS_MAX)
		return bh_refuse(err, EINVAL, "a disk has from 1 to %d layers, not %zu",
				 DISK_LAYERS_MAX, stack->count);
	while (files.count < stack->count) {
		const char *name = stack->names[files.count];
		int fd = openat(stack->dir_fd, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);

		if (fd < 0)
			return bh_fail(err, errno, "open the disk's layer %s", name);
		files.fd[files.count++] = fd;
	}
	*out = files;
	files.count = 0;
	return 0;
}

static int open_disk(const struct disk_stack *stack, struct disk **out, struct bh_err *err)
{
	struct bh_fds files;

	return disk_stack_open_files(stack, &files, err) ?: disk_open(&files, out, err);
}

static int stat_layer(const struct disk_stack *stack, size_t level, struct stat *out,
		      struct bh_err *err)
{
	if (fstatat(stack->dir_fd, stack->names[level], out, AT_SYMLINK_NOFOLLOW) < 0)
		return bh_fail(err, errno, "inspect the disk's layer %s", stack->names[level]);
	return 0;
}

/* Writes out what a running VM has left in the page cache, which shortens its pause later. */
static void sync_ahead(const struct disk_stack *stack)
{
	bh_auto(bh_closep) int fd = openat(stack->dir_fd, stack->names[stack->count - 1],
					   O_RDONLY | O_NOFOLLOW | O_CLOEXEC);

	if (fd >= 0)
		sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
}

int disk_stack_new_top(const struct disk_stack *stack, int fd, uint64_t size_bytes,
		       struct bh_err *err)
{
	bh_auto(disk_freep) struct disk *disk = NULL;
	struct stat base;

	if (stack->count >= DISK_LAYERS_MAX)
		return bh_refuse(err, E2BIG, "the disk has %zu layers, which must be merged first",
				 stack->count);
	if (open_disk(stack, &disk, err) < 0 || stat_layer(stack, 0, &base, err) < 0)
		return bh_err_result(err);
	if (size_bytes < disk_size(disk))
		return bh_refuse(err, EINVAL, "the disk needs a size of at least %" PRIu64 " MiB",
				 bh_round_up(disk_size(disk), BH_MIB) / BH_MIB);
	sync_ahead(stack);
	return layer_create(fd, &(struct layer_shape){ size_bytes, base.st_size }, err);
}

static uint64_t sum_run(const uint64_t *weights, struct disk_run run)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < run.count; i++)
		sum += weights[run.first + i];
	return sum;
}

/*
 * A merge copies its layers, and ends their sharing with other disks. So it takes the lightest few,
 * and a neighbour only if that at most doubles the work. A large layer is then seldom copied.
 */
static struct disk_run choose_run(const uint64_t *weights, size_t top)
{
	struct disk_run best = { 1, MERGE_COUNT_MIN };

	for (struct disk_run run = best; run.first + run.count <= top; run.first++)
		if (sum_run(weights, run) < sum_run(weights, best))
			best = run;
	for (;; best.count++) {
		size_t end = best.first + best.count;

		if (best.first > 1 && weights[best.first - 1] <= sum_run(weights, best))
			best.first--;
		else if (end == top || weights[end] > sum_run(weights, best))
			return best;
	}
}

int disk_stack_plan_merge(const struct disk_stack *stack, struct disk_run *out, struct bh_err *err)
{
	size_t top = bh_min(stack->count, DISK_LAYERS_MAX) - 1;
	uint64_t weights[DISK_LAYERS_MAX] = { 0 };

	*out = (struct disk_run){ 0 };
	if (stack->count < MERGE_FROM_DEPTH)
		return 0;
	for (size_t level = 1; level < top; level++) {
		struct stat file;

		if (stat_layer(stack, level, &file, err) < 0)
			return bh_err_result(err);
		weights[level] = file.st_blocks;
	}
	*out = choose_run(weights, top);
	return 0;
}

struct layer_file {
	int fd;
	struct layer *layer;
};

/* Copies blocks to a place that is a hole so far, and leaves their own holes out. */
static int copy_blocks(struct layer_file from, struct layer_file to, uint64_t block, uint64_t count,
		       struct bh_err *err)
{
	off_t next = (off_t)layer_offset(from.layer, block);
	off_t end = (off_t)layer_offset(from.layer, block + count);
	off_t shift = (off_t)layer_offset(to.layer, block) - next;

	while (next < end) {
		off_t hole, target;

		next = lseek(from.fd, next, SEEK_DATA);
		if (next >= end || (next < 0 && errno == ENXIO))
			break;
		hole = next < 0 ? -1 : lseek(from.fd, next, SEEK_HOLE);
		if (hole < 0)
			return bh_fail(err, errno, "find its data");
		target = next + shift;
		errno = ENODATA;
		if (copy_file_range(from.fd, &next, to.fd, &target, bh_min(hole, end) - next, 0) <=
			    0 &&
		    errno != EINTR)
			return bh_fail(err, errno, "copy its data");
	}
	return layer_mark(to.layer, block, count, err);
}

/* Is called for blocks that a layer holds. */
typedef int visit_fn(void *context, struct layer_file from, uint64_t block, uint64_t count,
		     struct bh_err *err);

/* Reads a layer's whole map. visit may be NULL. */
static int walk_layer(int fd, visit_fn *visit, void *context, struct bh_err *err)
{
	bh_auto(layer_freep) struct layer *layer = NULL;
	uint64_t end;

	if (layer_open(fd, &layer, err) < 0)
		return bh_err_result(err);
	end = layer_shape(layer)->size_bytes / LAYER_BLOCK_BYTES;
	for (uint64_t block = 0; block < end;) {
		bool held;
		int64_t count = layer_find(layer, block, end - block, &held, err);

		if (count < 0 ||
		    (held && visit &&
		     visit(context, (struct layer_file){ fd, layer }, block, count, err) < 0))
			return bh_err_result(err);
		block += count;
	}
	return 0;
}

/* Goes from the highest layer down. */
static int walk_run(const struct bh_fds *files, struct disk_run run, visit_fn *visit, void *context,
		    struct bh_err *err)
{
	for (size_t level = run.first + run.count; level-- > run.first;)
		if (walk_layer(files->fd[level], visit, context, err) < 0)
			return bh_wrap(err, "layer %zu of the disk", level);
	return 0;
}

/* Copies those of some blocks that the merged layer does not hold yet. */
static int fill_gaps(void *context, struct layer_file from, uint64_t block, uint64_t count,
		     struct bh_err *err)
{
	const struct layer_file *merged = context;

	if (layer_shape(from.layer)->size_bytes > layer_shape(merged->layer)->size_bytes)
		return bh_refuse(err, EBADMSG, "it is larger than the layer above it");
	for (uint64_t end = block + count; block < end;) {
		bool held;
		int64_t alike = layer_find(merged->layer, block, end - block, &held, err);

		if (alike < 0 || (!held && copy_blocks(from, *merged, block, alike, err) < 0))
			return bh_err_result(err);
		block += alike;
	}
	return 0;
}

int disk_stack_merge(const struct disk_stack *stack, struct disk_run run, int fd,
		     struct bh_err *err)
{
	bh_auto(bh_fds_close) struct bh_fds files = { 0 };
	bh_auto(layer_freep) struct layer *highest = NULL;
	bh_auto(layer_freep) struct layer *merged = NULL;

	if (run.first == 0 || run.count == 0 || run.first + run.count > stack->count)
		return bh_refuse(err, EINVAL, "the disk has no such layers to merge");
	if (disk_stack_open_files(stack, &files, err) < 0 ||
	    layer_open(files.fd[run.first + run.count - 1], &highest, err) < 0 ||
	    layer_create(fd, layer_shape(highest), err) < 0 || layer_open(fd, &merged, err) < 0 ||
	    walk_run(&files, run, fill_gaps, &(struct layer_file){ fd, merged }, err) < 0 ||
	    layer_commit(merged, err) < 0)
		return bh_wrap(err, "merge layers");
	return 0;
}

int disk_stack_check(const struct disk_stack *stack, struct bh_err *err)
{
	bh_auto(disk_freep) struct disk *disk = NULL;
	bh_auto(bh_fds_close) struct bh_fds files = { 0 };

	if (open_disk(stack, &disk, err) < 0 || disk_stack_open_files(stack, &files, err) < 0)
		return bh_err_result(err);
	return walk_run(&files, (struct disk_run){ 1, stack->count - 1 }, NULL, NULL, err);
}

/* A file that is losing the blocks that higher layers hide. */
struct trimmed {
	int fd;
	uint64_t blocks_offset;
};

static int punch_hidden(void *context, struct layer_file from, uint64_t block, uint64_t count,
			struct bh_err *err)
{
	const struct trimmed *trimmed = context;
	off_t start = (off_t)(trimmed->blocks_offset + block * LAYER_BLOCK_BYTES);
	off_t size = (off_t)(count * LAYER_BLOCK_BYTES);
	off_t data = lseek(trimmed->fd, start, SEEK_DATA);

	if (data < 0 || data >= start + size)
		return 0;
	if (fallocate(trimmed->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start, size) < 0 &&
	    errno != EOPNOTSUPP)
		return bh_fail(err, errno, "free the blocks that it hides");
	return 0;
}

static int trim_layer(const struct disk_stack *stack, const struct bh_fds *files, size_t level,
		      struct bh_err *err)
{
	bh_auto(layer_freep) struct layer *layer = NULL;
	bh_auto(bh_closep) int fd = -1;
	struct stat file;

	if (stat_layer(stack, level, &file, err) < 0)
		return bh_err_result(err);
	if (file.st_nlink > 1)
		return 0;
	fd = openat(stack->dir_fd, stack->names[level], O_RDWR | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0)
		return bh_fail(err, errno, "open the disk's layer %s", stack->names[level]);
	if (flock(fd, LOCK_EX | LOCK_NB) < 0) /* another sandbox's VM has it open */
		return 0;
	if (level > 0 && layer_open(fd, &layer, err) < 0)
		return bh_wrap(err, "layer %zu of the disk", level);
	return walk_run(files, (struct disk_run){ level + 1, stack->count - level - 1 },
			punch_hidden, &(struct trimmed){ fd, layer ? layer_offset(layer, 0) : 0 },
			err);
}

int disk_stack_trim(const struct disk_stack *stack, struct bh_err *err)
{
	bh_auto(bh_fds_close) struct bh_fds files = { 0 };

	if (disk_stack_open_files(stack, &files, err) < 0)
		return bh_err_result(err);
	/* A VM that was killed may have left a map that is not durable yet. */
	for (size_t level = 1; level < files.count; level++)
		if (fdatasync(files.fd[level]) < 0)
			return bh_fail(err, errno, "sync the disk's layer %s", stack->names[level]);
	for (size_t level = 0; level + 1 < files.count; level++)
		if (trim_layer(stack, &files, level, err) < 0)
			return bh_err_result(err);
	return 0;
}
