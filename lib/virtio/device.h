/*
 * A virtio device, written once for every transport. The transport owns the registers and the
 * rings' addresses; a device sees only queues of validated chains. The driver is hostile.
 */
#pragma once

#include "base/buffer.h"
#include "base/loop.h"
#include "virtio/queue.h"

#define VIRTIO_QUEUES_MAX 8

struct virtio_device;

/* Unless it says otherwise, the transport calls each of these on the event loop. */
struct virtio_device_ops {
	const char *name;
	uint32_t id;
	unsigned queue_count;
	uint16_t queue_size_max;
	uint64_t features; /* the device's own; the transport adds the ring's */

	size_t config_size;
	/* Fills all config_size bytes. Any thread. */
	void (*read_config)(struct virtio_device *device, void *out);

	/* The driver is ready: features and queues are set, and frozen until reset. */
	int (*activate)(struct virtio_device *device, struct bh_err *err);
	/* The driver added buffers. Must not block. NULL if the device waits on kick_fd itself. */
	void (*queue_ready)(struct virtio_device *device, unsigned index);
	/* Once it returns, the device holds no chain and touches no queue. */
	void (*reset)(struct virtio_device *device);
	void (*destroy)(struct virtio_device *device);

	/*
	 * Optional, in the place of reset: the device gives back every chain and leaves its queues,
	 * but keeps all else for the next activate. After a failure it is still serving.
	 */
	int (*pause)(struct virtio_device *device, struct bh_err *err);

	/*
	 * Optional: the state of a device that holds no chain. Snapshots keep it, so later releases
	 * must read it. restore comes before activate.
	 */
	void (*save)(struct virtio_device *device, struct bh_buf *out);
	int (*restore)(struct virtio_device *device, struct bh_reader *in, struct bh_err *err);
};

struct virtio_kick {
	struct bh_watch watch;
	struct virtio_device *device;
};

/* Embedded in each device's own structure. The device fills in ops and loop. */
struct virtio_device {
	const struct virtio_device_ops *ops;
	struct bh_loop *loop;

	bool active;
	struct virtio_kick kicks[VIRTIO_QUEUES_MAX];
	uint64_t features;			     /* as negotiated */
	struct virtqueue *queues[VIRTIO_QUEUES_MAX]; /* NULL for one that the driver left out */

	/* The transport's. Tells the driver to read the configuration again. */
	void (*config_changed)(struct virtio_device *device);
	void *transport;
};

/*
 * Starts a device for its transport, on the event loop. It checks the features, makes the queues,
 * activates the device and gives every queue a first kick. There is one entry of queues for each of
 * the device's, with a size of 0 if the driver left it out; features is filled in here, and so is a
 * size_max of 0.
 */
int virtio_device_start(struct virtio_device *device, uint64_t features,
			const struct virtqueue_config *queues, struct bh_err *err);

/* Resets an active device and frees its queues. layouts, if not NULL, gets where each stopped. */
void virtio_device_stop(struct virtio_device *device, struct virtqueue_layout *layouts);

/* Frees an active device's queues without a reset, so that it can be started where it paused. */
int virtio_device_pause(struct virtio_device *device, struct virtqueue_layout *layouts,
			struct bh_err *err);

/* Stops and destroys. */
void virtio_device_free(struct virtio_device *device);
BH_DEFINE_AUTO(struct virtio_device *, virtio_device_free)
