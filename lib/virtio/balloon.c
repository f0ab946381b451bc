#include "virtio/balloon.h"

#include <linux/virtio_balloon.h>
#include <linux/virtio_ids.h>
#include <sys/mman.h>

#include "base/alloc.h"

enum {
	QUEUE_INFLATE,
	QUEUE_DEFLATE,
	QUEUE_REPORTS,
	QUEUE_COUNT
};

#define QUEUE_SIZE 32 /* what Linux reports at once */

static void read_config(struct virtio_device *device, void *out)
{
	memset(out, 0, sizeof(struct virtio_balloon_config));
}

static int activate(struct virtio_device *device, struct bh_err *err)
{
	return 0;
}

/* Returns the buffers' whole pages to the host. For parts of pages madvise would round outwards. */
static void discard(const struct iov_span *span)
{
	size_t page_size = getpagesize();

	for (const struct iovec *iov = span->iov; iov < span->iov + span->count; iov++)
		if (((uintptr_t)iov->iov_base | iov->iov_len) % page_size == 0)
			madvise(iov->iov_base, iov->iov_len, MADV_DONTNEED);
}

static void queue_ready(struct virtio_device *device, unsigned index)
{
	struct virtqueue *queue = device->queues[index];
	struct iovec iov[QUEUE_SIZE];
	struct virtqueue_chain chain;

	while (virtqueue_pop(queue, iov, bh_countof(iov), &chain)) {
		if (index == QUEUE_REPORTS)
			discard(&chain.writable);
		virtqueue_push(queue, chain.head, 0);
	}
	virtqueue_flush(queue);
}

static void reset(struct virtio_device *device)
{
}

static void destroy(struct virtio_device *device)
{
	free(device);
}

static const struct virtio_device_ops balloon_ops = {
	.name = "balloon",
	.id = VIRTIO_ID_BALLOON,
	.queue_count = QUEUE_COUNT,
	.queue_size_max = QUEUE_SIZE,
	.features = UINT64_C(1) << VIRTIO_BALLOON_F_REPORTING,
	.config_size = sizeof(struct virtio_balloon_config),
	.read_config = read_config,
	.activate = activate,
	.queue_ready = queue_ready,
	.reset = reset,
	.destroy = destroy,
};

struct virtio_device *virtio_balloon_new(struct bh_loop *loop)
{
	struct virtio_device *device = bh_new(struct virtio_device);

	*device = (struct virtio_device){ .ops = &balloon_ops, .loop = loop };
	return device;
}
