#include "virtio/blk.h"

#include <linux/virtio_blk.h>
#include <linux/virtio_ids.h>
#include <stdatomic.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/thread.h"
#include "virtio/workers.h"

#define SECTOR_BYTES 512
#define WORKERS_MAX 4
#define SEGMENTS_MAX (VIRTIO_BLK_QUEUE_SIZE - 2) /* a header and a status take the rest */
#define RANGES_MAX 64
#define RANGE_SECTORS_MAX (BH_GIB / SECTOR_BYTES)
#define RETRY_MS 250

#define FEATURE(name) (UINT64_C(1) << VIRTIO_BLK_F_##name)

struct virtio_blk {
	struct virtio_device device;
	struct virtio_workers *workers;
	struct disk *disk; /* changes only while the workers are stopped */
	uint64_t size_bytes;
	void (*notice)(const char *text);
	virtio_blk_read_fn *show_read;
	void *show_context;
	atomic_bool failure_reported;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	unsigned stalled; /* requests that wait for space */
	bool resetting;
};

const struct jail_syscall virtio_blk_syscalls[] = {
	JAIL_ALLOW(epoll_create1),
	JAIL_ALLOW(eventfd2),
	JAIL_ALLOW(poll), /* for a virtio_blk_read_fn that waits */
	JAIL_END,
};

static struct virtio_blk *blk_of(struct virtio_device *device)
{
	return bh_container_of(device, struct virtio_blk, device);
}

static int to_offset(const struct virtio_blk *blk, uint64_t sector, uint64_t size, uint64_t *out,
		     struct bh_err *err)
{
	if (sector > blk->size_bytes / SECTOR_BYTES || size % SECTOR_BYTES)
		return bh_refuse(err, ERANGE, "a request names no whole sectors of the disk");
	*out = sector * SECTOR_BYTES;
	return 0;
}

static int read_sectors(struct virtio_blk *blk, uint64_t sector, struct iov_span *out,
			struct bh_err *err)
{
	uint64_t offset = 0;

	if (to_offset(blk, sector, out->size, &offset, err) < 0)
		return bh_err_result(err);
	if (blk->show_read && !blk->show_read(blk->show_context, *out))
		return bh_refuse(err, ECANCELED, "a read was cut short by a reset");
	return disk_read(blk->disk, offset, out, err);
}

static int write_sectors(struct virtio_blk *blk, uint64_t sector, struct iov_span *data,
			 struct bh_err *err)
{
	uint64_t offset = 0;

	return to_offset(blk, sector, data->size, &offset, err)
		       ?: disk_write(blk->disk, offset, data, err);
}

static int zero_ranges(struct virtio_blk *blk, struct iov_span *ranges, uint32_t known_flags,
		       struct bh_err *err)
{
	struct virtio_blk_discard_write_zeroes range;

	if (ranges->size % sizeof(range) || ranges->size > RANGES_MAX * sizeof(range))
		return bh_refuse(err, ERANGE, "a request has a bad list of ranges");
	while (iov_read(ranges, &range, sizeof(range))) {
		uint64_t sectors = le32toh(range.num_sectors), offset = 0;

		if (le32toh(range.flags) & ~known_flags)
			return bh_refuse(err, ENOSYS, "a range has unknown flags");
		if (sectors > RANGE_SECTORS_MAX)
			return bh_refuse(err, ERANGE, "a range is too long");
		if (to_offset(blk, le64toh(range.sector), 0, &offset, err) < 0 ||
		    disk_zero(blk->disk, offset, sectors * SECTOR_BYTES, err) < 0)
			return bh_err_result(err);
	}
	return 0;
}

/* A driver that knows nothing of flushes takes every write for durable (section 5.2.6.2). */
static int write_through(struct virtio_blk *blk, struct bh_err *err)
{
	return blk->device.features & FEATURE(FLUSH) ? 0 : disk_flush(blk->disk, err);
}

/* It consumes a copy of what the driver sent, so that it can be tried again. */
static int carry_out(struct virtio_blk *blk, const struct virtio_blk_outhdr *header,
		     struct virtqueue_chain *chain, struct bh_err *err)
{
	static const char serial[VIRTIO_BLK_ID_BYTES] = VIRTIO_BLK_SERIAL;
	struct iovec copy[VIRTQUEUE_SIZE_MAX];
	struct iov_span data = chain->readable;

	data.iov = memcpy(copy, data.iov, data.count * sizeof(*copy));
	switch (le32toh(header->type)) {
	case VIRTIO_BLK_T_IN:
		return read_sectors(blk, le64toh(header->sector), &chain->writable, err);
	case VIRTIO_BLK_T_OUT:
		return write_sectors(blk, le64toh(header->sector), &data, err)
			       ?: write_through(blk, err);
	case VIRTIO_BLK_T_DISCARD:
		return zero_ranges(blk, &data, 0, err);
	case VIRTIO_BLK_T_WRITE_ZEROES:
		return zero_ranges(blk, &data, VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP, err)
			       ?: write_through(blk, err);
	case VIRTIO_BLK_T_FLUSH:
		return disk_flush(blk->disk, err);
	case VIRTIO_BLK_T_GET_ID:
		iov_write(&chain->writable, serial, sizeof(serial));
		return 0;
	default:
		return bh_refuse(err, ENOSYS, "a request is of an unknown type");
	}
}

static bool lacks_space(int result)
{
	return result == -ENOSPC || result == -EDQUOT;
}

/* Returns how many requests were stalled before. */
static unsigned count_stalled(struct virtio_blk *blk, int change)
{
	bh_guard(&blk->lock);
	unsigned before = blk->stalled;

	blk->stalled += change;
	return before;
}

/* False if the request must end instead. */
static bool await_retry(struct virtio_blk *blk)
{
	bh_guard(&blk->lock);

	if (!blk->resetting)
		bh_cond_wait(&blk->changed, &blk->lock, bh_deadline_ms(RETRY_MS));
	return !blk->resetting;
}

static int carry_out_when_possible(struct virtio_blk *blk, const struct virtio_blk_outhdr *header,
				   struct virtqueue_chain *chain, struct bh_err *err)
{
	int result = carry_out(blk, header, chain, err);

	if (!lacks_space(result) || le32toh(header->type) == VIRTIO_BLK_T_IN)
		return result;
	if (count_stalled(blk, 1) == 0)
		blk->notice("the host has no space left for the sandbox's disk, "
			    "so writes wait until you free some");
	while (lacks_space(result) && await_retry(blk))
		result = carry_out(blk, header, chain, err);
	count_stalled(blk, -1);
	return result;
}

/* The driver's own mistakes are not reported, and of the host's failures only the first. */
static uint8_t conclude(struct virtio_blk *blk, int result, struct bh_err *err)
{
	if (result == 0)
		return VIRTIO_BLK_S_OK;
	if (result == -ENOSYS)
		return VIRTIO_BLK_S_UNSUPP;
	if (result != -ERANGE && !atomic_exchange(&blk->failure_reported, true)) {
		bh_err_prepend(err, "the sandbox's disk has an I/O error");
		blk->notice(err->text);
	}
	return VIRTIO_BLK_S_IOERR;
}

static size_t serve(struct virtio_device *device, unsigned index, struct virtqueue_chain *chain)
{
	struct virtio_blk *blk = blk_of(device);
	size_t writable_size = chain->writable.size;
	struct virtio_blk_outhdr header;
	const struct iovec *last;
	struct bh_err err;
	uint8_t *status;

	if (writable_size == 0)
		return 0;
	last = &chain->writable.iov[chain->writable.count - 1];
	status = (uint8_t *)last->iov_base + last->iov_len - 1;
	iov_truncate(&chain->writable, writable_size - 1);
	if (iov_read(&chain->readable, &header, sizeof(header)) < sizeof(header))
		*status = VIRTIO_BLK_S_IOERR;
	else
		*status = conclude(blk, carry_out_when_possible(blk, &header, chain, &err), &err);
	return writable_size - chain->writable.size;
}

static void blk_read_config(struct virtio_device *device, void *out)
{
	const unsigned block_sectors = LAYER_BLOCK_BYTES / SECTOR_BYTES;
	struct virtio_blk_config config = {
		.capacity = htole64(blk_of(device)->size_bytes / SECTOR_BYTES),
		.seg_max = htole32(SEGMENTS_MAX),
		.blk_size = htole32(SECTOR_BYTES),
		.physical_block_exp = __builtin_ctz(block_sectors),
		.min_io_size = htole16(block_sectors),
		.num_queues = htole16(1),
		.max_discard_sectors = htole32(RANGE_SECTORS_MAX),
		.max_discard_seg = htole32(RANGES_MAX),
		.discard_sector_alignment = htole32(block_sectors),
		.max_write_zeroes_sectors = htole32(RANGE_SECTORS_MAX),
		.max_write_zeroes_seg = htole32(1),
		.write_zeroes_may_unmap = 1,
	};

	memcpy(out, &config, device->ops->config_size);
}

static int blk_activate(struct virtio_device *device, struct bh_err *err)
{
	return virtio_workers_start(blk_of(device)->workers, err);
}

static void set_resetting(struct virtio_blk *blk, bool resetting)
{
	bh_guard(&blk->lock);

	blk->resetting = resetting;
	pthread_cond_broadcast(&blk->changed);
}

static void blk_reset(struct virtio_device *device)
{
	struct virtio_blk *blk = blk_of(device);

	virtio_workers_stop(blk->workers, 0);
	set_resetting(blk, true);
	virtio_workers_stop(blk->workers, BH_FOREVER);
	set_resetting(blk, false);
}

static int drain(struct virtio_blk *blk, struct bh_err *err)
{
	while (!virtio_workers_stop(blk->workers, 2 * RETRY_MS))
		if (count_stalled(blk, 0) > 0)
			return bh_refuse(err, ENOSPC,
					 "the host has no space left for the sandbox's disk");
	return 0;
}

/* Unlike a reset, this lets no stalled write fail. */
static int blk_pause(struct virtio_device *device, struct bh_err *err)
{
	struct bh_err ignored;

	if (drain(blk_of(device), err) == 0)
		return 0;
	virtio_workers_start(blk_of(device)->workers, &ignored);
	return bh_err_result(err);
}

static void blk_destroy(struct virtio_device *device)
{
	struct virtio_blk *blk = blk_of(device);

	virtio_workers_free(blk->workers);
	disk_free(blk->disk);
	free(blk);
}

static const struct virtio_device_ops blk_ops = {
	.name = "blk",
	.id = VIRTIO_ID_BLOCK,
	.queue_count = 1,
	.queue_size_max = VIRTIO_BLK_QUEUE_SIZE,
	.features = FEATURE(SEG_MAX) | FEATURE(BLK_SIZE) | FEATURE(FLUSH) | FEATURE(TOPOLOGY) |
		    FEATURE(DISCARD) | FEATURE(WRITE_ZEROES),
	.config_size = offsetof(struct virtio_blk_config, unused1) + 3,
	.read_config = blk_read_config,
	.activate = blk_activate,
	.reset = blk_reset,
	.destroy = blk_destroy,
	.pause = blk_pause,
};

int virtio_blk_new(struct bh_loop *loop, struct bh_fds *files, void (*notice)(const char *text),
		   struct virtio_device **out, struct bh_err *err)
{
	struct virtio_blk *blk = bh_new(struct virtio_blk);
	struct virtio_workers_config workers = { &blk->device, WORKERS_MAX, serve };

	blk->device = (struct virtio_device){ .ops = &blk_ops, .loop = loop };
	blk->notice = notice;
	pthread_mutex_init(&blk->lock, NULL);
	pthread_cond_init(&blk->changed, NULL);
	if (disk_open(files, &blk->disk, err) < 0 ||
	    virtio_workers_new(&workers, &blk->workers, err) < 0) {
		blk_destroy(&blk->device);
		return bh_err_result(err);
	}
	blk->size_bytes = disk_size(blk->disk);
	*out = &blk->device;
	return 0;
}

/* The flush comes first, since the old top is among the new files. */
static int replace_disk(struct virtio_blk *blk, struct bh_fds *files, struct bh_err *err)
{
	bh_auto(disk_freep) struct disk *disk = NULL;

	if (disk_flush(blk->disk, err) < 0 || disk_open(files, &disk, err) < 0)
		return bh_err_result(err);
	if (disk_size(disk) != blk->size_bytes)
		return bh_refuse(err, EINVAL, "a disk cannot change its size while it is in use");
	disk_free(blk->disk);
	blk->disk = bh_take(&disk);
	return 0;
}

int virtio_blk_switch(struct virtio_device *device, struct bh_fds *files, struct bh_err *err)
{
	struct virtio_blk *blk = blk_of(device);
	int result = drain(blk, err) ?: replace_disk(blk, files, err);

	bh_fds_close(files);
	if (device->active && virtio_workers_start(blk->workers, err) < 0)
		return bh_err_result(err);
	return result;
}

void virtio_blk_watch_reads(struct virtio_device *device, virtio_blk_read_fn *show, void *context)
{
	blk_of(device)->show_read = show;
	blk_of(device)->show_context = context;
}

bool virtio_blk_is_resetting(struct virtio_device *device)
{
	bh_guard(&blk_of(device)->lock);

	return blk_of(device)->resetting;
}
