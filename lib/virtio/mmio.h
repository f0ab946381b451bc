/*
 * The virtio-mmio transport (virtio 1.2, section 4.2): one slot's registers. The driver is hostile;
 * what it may not do is ignored, and settings that cannot work leave the device needing a reset.
 * Unless it says otherwise, call each function on the event loop.
 */
#pragma once

#include <linux/virtio_mmio.h>

#include "virtio/device.h"

struct virtio_mmio_queue {
	struct virtqueue_layout layout;
	bool ready;
};

/* All that the driver sets. A reset zeroes it. */
struct virtio_mmio_registers {
	uint32_t status;
	uint32_t device_features_select;
	uint32_t driver_features_select;
	uint32_t queue_select;
	uint64_t driver_features;
	struct virtio_mmio_queue queues[VIRTIO_QUEUES_MAX];
};

/* A slot's interrupt line. Any thread may raise it. */
struct virtio_mmio_line {
	void (*raise)(void *context, unsigned number);
	void *context;
	unsigned number;
};

/* Zeroed, it is an empty slot, which the driver sees as device id 0. */
struct virtio_mmio {
	struct virtio_device *device;
	const struct guest_mem *mem;
	struct virtio_mmio_line line;
	int kick_fds[VIRTIO_QUEUES_MAX]; /* eventfds that stand for writes to QueueNotify */

	struct virtio_mmio_registers registers;
	uint32_t config_generation;
	_Atomic uint32_t interrupt_status;
};

/* Fills an empty slot. The device stays the caller's. */
int virtio_mmio_attach(struct virtio_mmio *mmio, struct virtio_device *device,
		       const struct guest_mem *mem, struct virtio_mmio_line line,
		       struct bh_err *err);
void virtio_mmio_detach(struct virtio_mmio *mmio);

/* One load or store by the guest, of at most 8 bytes. */
struct virtio_mmio_access {
	uint64_t offset;
	uint8_t *data;
	size_t size;
	bool write;
};

void virtio_mmio_serve(struct virtio_mmio *mmio, const struct virtio_mmio_access *access);

/* Says whether any thread may serve this access, as is so for those of an interrupt handler. */
bool virtio_mmio_is_thread_safe(const struct virtio_mmio_access *access);

/* Pauses the device while the guest is stopped, and starts it again. Both may be repeated. */
int virtio_mmio_pause(struct virtio_mmio *mmio, struct bh_err *err);
int virtio_mmio_resume(struct virtio_mmio *mmio, struct bh_err *err);

/*
 * Saving stops a device that is not paused. Restore into a slot that was just given the same kind
 * of device. Snapshots keep these bytes, so later releases must read them.
 */
void virtio_mmio_save(struct virtio_mmio *mmio, struct bh_buf *out);
int virtio_mmio_restore(struct virtio_mmio *mmio, struct bh_reader *in, struct bh_err *err);
