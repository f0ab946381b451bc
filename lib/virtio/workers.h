/*
 * Threads that serve a device whose requests may block. They wait for kicks themselves, and up to
 * their limit one is always left waiting, so a request that blocks stalls no other.
 *
 * Waking a worker costs more than most requests do. So the thread that hears of a kick can serve
 * the request itself, as a helper. If that blocks after all, a new thread takes over the helper's
 * own work.
 */
#pragma once

#include "jail/jail.h"
#include "virtio/device.h"

/* What serve returns for a chain that the device will give back by itself. */
#define VIRTIO_WORKERS_PARKED SIZE_MAX

struct virtio_workers_config {
	struct virtio_device *device;
	unsigned count_max;
	/* Returns how many bytes it wrote to the chain. */
	size_t (*serve)(struct virtio_device *device, unsigned index,
			struct virtqueue_chain *chain);
	/* Only for a device with helpers. Guesses whether serve would return at once. */
	bool (*is_quick)(struct virtio_device *device, const struct virtqueue_chain *chain);
	/* Optional. Runs on the first thread, from which the others descend. */
	int (*prepare)(struct virtio_device *device, struct bh_err *err);
};

/* The work of a helper, which a new thread can take up where the last one left it. */
struct virtio_helper {
	void *(*run)(void *argument);
	void *argument;
};

struct virtio_workers;

/* What the threads need besides the system calls of serve. */
extern const struct jail_syscall virtio_workers_syscalls[];

int virtio_workers_new(const struct virtio_workers_config *config, struct virtio_workers **out,
		       struct bh_err *err);
void virtio_workers_free(struct virtio_workers *workers);

/* Waits for the result of prepare. */
int virtio_workers_await_first(struct virtio_workers *workers, struct bh_err *err);

/* Begins to serve the device's queues, with what already waits in them. */
int virtio_workers_start(struct virtio_workers *workers, struct bh_err *err);

/* Starts a helper, on a thread that descends from the workers. Make one such call at a time. */
int virtio_workers_hire(struct virtio_workers *workers, struct virtio_helper helper,
			struct bh_err *err);

/*
 * Answers a kick on a helper's thread, by serving a quick chain or by waking a worker. Returns
 * false if that took so long that the helper has been started again: this thread must then end.
 */
bool virtio_workers_help(struct virtio_workers *workers, unsigned index,
			 struct virtio_helper helper);

/* Takes no more chains, and waits for those being served. False if time runs out first. */
bool virtio_workers_stop(struct virtio_workers *workers, int timeout_ms);

/* Unless a chain is being served, keeps any from being taken until the release. */
bool virtio_workers_hold_if_idle(struct virtio_workers *workers);
void virtio_workers_release(struct virtio_workers *workers);

/* False from the beginning of a stop. Thread-safe. */
bool virtio_workers_are_serving(struct virtio_workers *workers);
