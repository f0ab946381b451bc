/* A virtio-mmio driver, just enough to put requests to a device in plain memory. */
#pragma once

#include <sys/mman.h>

#include "base/alloc.h"
#include "unit.h"
#include "virtio/mmio.h"

#define RAM_SIZE (16 * BH_MIB)
#define RING_SIZE 16
#define RINGS_GPA(queue) (0x1000 + (queue)*0x1000)
#define AVAIL_GPA(queue) (RINGS_GPA(queue) + 0x400)
#define USED_GPA(queue) (RINGS_GPA(queue) + 0x800)
#define BUFFERS_GPA 0x10000

#define STATUS_FEATURES \
	(VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER | VIRTIO_CONFIG_S_FEATURES_OK)
#define STATUS_RUNNING (STATUS_FEATURES | VIRTIO_CONFIG_S_DRIVER_OK)

struct driver {
	struct bh_loop *loop;
	uint8_t *ram;
	struct guest_mem mem;
	struct virtio_mmio mmio;
	_Atomic unsigned interrupts;
};

static inline uint8_t *map_private(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	assert_ptr_not_equal(memory, MAP_FAILED);
	return memory;
}

static inline int driver_set_up(void **state)
{
	struct driver *d = *state = bh_new(struct driver);
	struct bh_err err;

	d->ram = map_private(RAM_SIZE);
	return bh_loop_new(&d->loop, &err) || guest_mem_add(&d->mem, 0, RAM_SIZE, d->ram, &err);
}

static inline void driver_unplug(struct driver *d)
{
	struct virtio_device *device = d->mmio.device;

	if (device)
		virtio_mmio_detach(&d->mmio);
	virtio_device_free(device);
}

static inline int driver_tear_down(void **state)
{
	struct driver *d = *state;

	driver_unplug(d);
	bh_loop_free(d->loop);
	munmap(d->ram, RAM_SIZE);
	free(d);
	return 0;
}

#define driver_test(test) cmocka_unit_test_setup_teardown(test, driver_set_up, driver_tear_down)

static inline void driver_interrupt(void *d, unsigned line)
{
	((struct driver *)d)->interrupts++;
}

static inline void driver_plug(struct driver *d, struct virtio_device *device)
{
	const struct virtio_mmio_line line = { driver_interrupt, d };
	struct bh_err err;

	d->interrupts = 0;
	assert_int_equal(virtio_mmio_attach(&d->mmio, device, &d->mem, line, &err), 0);
}

static inline uint64_t load_sized(struct driver *d, uint64_t offset, size_t size)
{
	uint64_t value = 0;

	memset(&value, 0xee, size);
	virtio_mmio_serve(&d->mmio,
			  &(struct virtio_mmio_access){ offset, (uint8_t *)&value, size });
	return value;
}

static inline uint32_t load(struct driver *d, uint64_t offset)
{
	return load_sized(d, offset, 4);
}

static inline void store(struct driver *d, uint64_t offset, uint32_t value)
{
	virtio_mmio_serve(&d->mmio,
			  &(struct virtio_mmio_access){ offset, (uint8_t *)&value, 4, true });
}

static inline void driver_negotiate(struct driver *d, uint64_t features)
{
	for (unsigned half = 0; half < 2; half++) {
		store(d, VIRTIO_MMIO_DRIVER_FEATURES_SEL, half);
		store(d, VIRTIO_MMIO_DRIVER_FEATURES, features >> 32 * half);
	}
	store(d, VIRTIO_MMIO_STATUS, STATUS_FEATURES);
}

/* All but the last step. */
static inline void driver_prepare(struct driver *d)
{
	driver_negotiate(d, d->mmio.device->ops->features | UINT64_C(1) << VIRTIO_F_VERSION_1);
	for (unsigned i = 0; i < d->mmio.device->ops->queue_count; i++) {
		store(d, VIRTIO_MMIO_QUEUE_SEL, i);
		store(d, VIRTIO_MMIO_QUEUE_NUM, RING_SIZE);
		store(d, VIRTIO_MMIO_QUEUE_DESC_LOW, RINGS_GPA(i));
		store(d, VIRTIO_MMIO_QUEUE_AVAIL_LOW, AVAIL_GPA(i));
		store(d, VIRTIO_MMIO_QUEUE_USED_LOW, USED_GPA(i));
		store(d, VIRTIO_MMIO_QUEUE_READY, 1);
	}
}

static inline void driver_start(struct driver *d, struct virtio_device *device)
{
	driver_plug(d, device);
	driver_prepare(d);
	store(d, VIRTIO_MMIO_STATUS, STATUS_RUNNING);
	assert_true(device->active);
}

/* Offers one chain and lets the device run. Returns how many chains it has used in all. */
static inline unsigned driver_submit(struct driver *d, unsigned queue,
				     const struct vring_desc *chain, size_t count)
{
	struct vring_avail *avail = (void *)(d->ram + AVAIL_GPA(queue));

	memcpy(d->ram + RINGS_GPA(queue), chain, count * sizeof(*chain));
	avail->ring[avail->idx++ % RING_SIZE] = 0;
	store(d, VIRTIO_MMIO_QUEUE_NOTIFY, queue);
	bh_loop_run_once(d->loop, 0);
	return ((struct vring_used *)(d->ram + USED_GPA(queue)))->idx;
}
