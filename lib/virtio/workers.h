/*
 * Threads that serve a device whose requests may block. They wait for kicks themselves, and up to
 * their limit one is always left waiting, so a request that blocks stalls no other.
 */
#pragma once

#include "virtio/device.h"

/* What serve returns for a chain that the device will give back by itself. */
#define VIRTIO_WORKERS_PARKED SIZE_MAX

struct virtio_workers_config {
	struct virtio_device *device;
	unsigned count_max;
	/* Returns how many bytes it wrote to the chain. */
	size_t (*serve)(struct virtio_device *device, unsigned index,
			struct virtqueue_chain *chain);
	/* Optional. Runs on the first thread, from which the others descend. */
	int (*prepare)(struct virtio_device *device, struct bh_err *err);
};

struct virtio_workers;

int virtio_workers_new(const struct virtio_workers_config *config, struct virtio_workers **out,
		       struct bh_err *err);
void virtio_workers_free(struct virtio_workers *workers);

/* Waits for the result of prepare. */
int virtio_workers_await_first(struct virtio_workers *workers, struct bh_err *err);

/* Begins to serve the device's queues, with what already waits in them. */
int virtio_workers_start(struct virtio_workers *workers, struct bh_err *err);

/* Takes no more chains, and waits for those being served. False if time runs out first. */
bool virtio_workers_stop(struct virtio_workers *workers, int timeout_ms);

/* False from the beginning of a stop. Thread-safe. */
bool virtio_workers_are_serving(struct virtio_workers *workers);
