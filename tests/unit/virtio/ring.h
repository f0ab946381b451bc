/* The driver's side of a few virtqueues in plain memory, for tests and for fuzz targets. */
#pragma once

#include <sys/eventfd.h>

#include "base/alloc.h"
#include "virtio/device.h"

#define GUEST_GPA 0x100000
#define GUEST_QUEUES 2
#define GUEST_RING_SIZE 16
#define GUEST_RING_BYTES 0x400
#define GUEST_BUFFER_BYTES 0x1000
#define GUEST_BUFFERS_GPA (GUEST_GPA + GUEST_QUEUES * GUEST_RING_BYTES)
#define GUEST_BYTES (GUEST_QUEUES * (GUEST_RING_BYTES + GUEST_RING_SIZE * GUEST_BUFFER_BYTES))

struct ring {
	struct virtqueue_config config;
	struct vring_desc *desc;
	struct vring_avail *avail;
	struct vring_used *used;
	uint64_t buffers_gpa;
	uint16_t next_used;
	_Atomic unsigned interrupts;
};

struct guest {
	uint8_t *ram; /* from malloc, so that ASan guards its ends */
	struct guest_mem mem;
	struct bh_loop *loop;
	struct ring rings[GUEST_QUEUES];
};

static inline void *guest_at(const struct guest *guest, uint64_t gpa)
{
	return guest->ram + (gpa - GUEST_GPA);
}

static inline void ring_count_interrupt(void *ring)
{
	((struct ring *)ring)->interrupts++;
}

static inline void ring_init(struct guest *guest, size_t index)
{
	struct ring *ring = &guest->rings[index];
	uint64_t gpa = GUEST_GPA + index * GUEST_RING_BYTES;

	ring->config = (struct virtqueue_config){
		.layout = { gpa, gpa + 0x100, gpa + 0x200, GUEST_RING_SIZE },
		.mem = &guest->mem,
		.size_max = GUEST_RING_SIZE,
		.features = VIRTQUEUE_FEATURES,
		.kick_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
		.interrupt = ring_count_interrupt,
		.context = ring,
	};
	ring->desc = guest_at(guest, gpa);
	ring->avail = guest_at(guest, gpa + 0x100);
	ring->used = guest_at(guest, gpa + 0x200);
	ring->buffers_gpa = GUEST_BUFFERS_GPA + index * GUEST_RING_SIZE * GUEST_BUFFER_BYTES;
}

static inline struct guest *guest_new(void)
{
	struct guest *guest = bh_new(struct guest);
	struct bh_err err;

	guest->ram = bh_alloc(1, GUEST_BYTES);
	if (guest_mem_add(&guest->mem, GUEST_GPA, GUEST_BYTES, guest->ram, &err) < 0 ||
	    bh_loop_new(&guest->loop, &err) < 0)
		abort();
	for (size_t i = 0; i < GUEST_QUEUES; i++)
		ring_init(guest, i);
	return guest;
}

static inline void guest_free(struct guest *guest)
{
	for (size_t i = 0; i < GUEST_QUEUES; i++)
		close(guest->rings[i].config.kick_fd);
	bh_loop_free(guest->loop);
	free(guest->ram);
	free(guest);
}

/* With empty rings. */
static inline void guest_start(struct guest *guest, struct virtio_device *device)
{
	struct virtqueue_config queues[VIRTIO_QUEUES_MAX] = { guest->rings[0].config,
							      guest->rings[1].config };
	struct bh_err err;

	memset(guest->ram, 0, GUEST_BUFFERS_GPA - GUEST_GPA);
	guest->rings[0].next_used = guest->rings[1].next_used = 0;
	if (virtio_device_start(device, VIRTQUEUE_FEATURES, queues, &err) < 0)
		abort();
}

/* Runs the loop until it has had time to do all that it can without waiting. */
static inline void guest_settle(struct guest *guest)
{
	for (int i = 0; i < 4; i++)
		bh_loop_run_once(guest->loop, 0);
}

static inline void ring_offer_head(struct ring *ring, uint16_t head)
{
	ring->avail->ring[ring->avail->idx % GUEST_RING_SIZE] = head;
	__atomic_fetch_add(&ring->avail->idx, 1, __ATOMIC_RELEASE);
	eventfd_write(ring->config.kick_fd, 1);
}

/* The buffer that a descriptor has to itself. */
static inline uint64_t ring_buffer_gpa(const struct ring *ring, size_t head)
{
	return ring->buffers_gpa + head * GUEST_BUFFER_BYTES;
}

/* Offers one buffer: a copy of data, or with NULL room for the device to write. */
static inline void ring_offer(struct guest *guest, struct ring *ring, const void *data, size_t size)
{
	uint16_t head = ring->avail->idx % GUEST_RING_SIZE;
	uint64_t gpa = ring_buffer_gpa(ring, head);

	if (data)
		memcpy(guest_at(guest, gpa), data, size);
	ring->desc[head] = (struct vring_desc){ gpa, size, data ? 0 : VRING_DESC_F_WRITE };
	ring_offer_head(ring, head);
}

/* The next chain that the device gave back, or NULL. */
static inline const struct vring_used_elem *ring_take(struct ring *ring)
{
	if (__atomic_load_n(&ring->used->idx, __ATOMIC_ACQUIRE) == ring->next_used)
		return NULL;
	return &ring->used->ring[ring->next_used++ % GUEST_RING_SIZE];
}

/* How many chains the device has yet to give back. */
static inline uint16_t ring_outstanding(const struct ring *ring)
{
	return ring->avail->idx - ring->used->idx;
}
