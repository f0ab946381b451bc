/*
 * A split virtqueue (virtio 1.2, section 2.7). The driver is hostile, and can rewrite the rings
 * while we look. A malformed ring breaks the queue: it logs why, and yields nothing more.
 * Thread-safe.
 */
#pragma once

#include <linux/virtio_config.h>
#include <linux/virtio_ring.h>

#include "base/buffer.h"
#include "base/iov.h"
#include "virtio/memory.h"

/* What a transport offers besides its device's features. */
#define VIRTQUEUE_FEATURES                                                                \
	(UINT64_C(1) << VIRTIO_F_VERSION_1 | UINT64_C(1) << VIRTIO_RING_F_INDIRECT_DESC | \
	 UINT64_C(1) << VIRTIO_RING_F_EVENT_IDX)

/* Also the most buffers in one chain, and what readv takes. */
#define VIRTQUEUE_SIZE_MAX 1024

/* What the driver chose, and how far the device has read. */
struct virtqueue_layout {
	uint64_t desc_gpa;
	uint64_t avail_gpa;
	uint64_t used_gpa;
	uint16_t size;
	uint16_t next_avail; /* 0 for a new queue */
};

struct virtqueue_config {
	struct virtqueue_layout layout;
	const struct guest_mem *mem;
	uint16_t size_max;
	bool resumed;	   /* it goes on from the used ring's index, whatever the layout says */
	uint64_t features; /* as negotiated */
	/* A non-blocking eventfd that stands for the driver's notifications. Stays the caller's. */
	int kick_fd;
	/* Interrupts the guest. Called on any thread, with the queue locked. */
	void (*interrupt)(void *context);
	void *context;
};

/* Buffers that lie within guest RAM. None is empty, and each half is shorter than 4 GiB. */
struct virtqueue_chain {
	uint16_t head;
	struct iov_span readable;
	struct iov_span writable;
};

struct virtqueue;

/* Checks the settings and freezes them, whether they come from a driver or from a template. */
int virtqueue_new(const struct virtqueue_config *config, struct virtqueue **out,
		  struct bh_err *err);
void virtqueue_free(struct virtqueue *queue);
BH_DEFINE_AUTO(struct virtqueue *, virtqueue_free)

/*
 * Takes the next chain, whose spans point into iov. A chain of more than capacity buffers breaks
 * the queue. The driver is asked for a kick only when the queue is found empty: a device that stops
 * earlier must come back by itself.
 */
bool virtqueue_pop(struct virtqueue *queue, struct iovec *iov, size_t capacity,
		   struct virtqueue_chain *out);

/* Puts back the last chains taken. Only for a queue that one thread pops. */
void virtqueue_unpop(struct virtqueue *queue, unsigned count);

/* Says whether a chain waits. If not, the driver will kick when one does. */
bool virtqueue_pending(struct virtqueue *queue);

/* Gives a chain back, with the number of bytes written to it. The driver sees it at the flush. */
void virtqueue_push(struct virtqueue *queue, uint16_t head, size_t written);

/* Shows the driver all that was pushed, at once, and interrupts it if it asked. */
void virtqueue_flush(struct virtqueue *queue);

int virtqueue_kick_fd(const struct virtqueue *queue);

/*
 * Returns where the queue lies and stands. With every chain given back and flushed, this is all
 * that virtqueue_new needs to resume.
 */
struct virtqueue_layout virtqueue_layout(struct virtqueue *queue);

/* These store and load a layout. After loading, check in->overrun. */
void virtqueue_layout_save(const struct virtqueue_layout *layout, struct bh_buf *out);
void virtqueue_layout_load(struct virtqueue_layout *layout, struct bh_reader *in);
