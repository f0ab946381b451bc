/*
 * virtio-fs (virtio 1.2, section 5.11): carries FUSE requests to a file server, on the threads that
 * workers.h describes.
 */
#pragma once

#include "fs/server.h"
#include "virtio/workers.h"

#define VIRTIO_FS_TAG "share"
#define VIRTIO_FS_QUEUES 2
#define VIRTIO_FS_WORKERS_MAX 128

struct virtio_fs_threads {
	/*
	 * They are jailed, with these calls besides their own and the server's. NULL for no jail.
	 */
	const struct jail_syscall *syscalls;
	bool run_vcpus; /* as helpers */
};

/*
 * Makes the device, and fills in finish and context. Workers descend from a thread that is made
 * here, so they keep the capabilities that the caller has now.
 */
int virtio_fs_new(struct bh_loop *loop, struct fs_config config, struct virtio_fs_threads threads,
		  struct virtio_device **out, struct bh_err *err);

struct virtio_workers *virtio_fs_workers(struct virtio_device *device);
struct fs_server *virtio_fs_server(struct virtio_device *device);

/* Calls run while the device cannot write to the guest's memory, unless it is serving a request. */
void virtio_fs_run_if_idle(struct virtio_device *device, void (*run)(void *), void *argument);

typedef void virtio_fs_reply_fn(void *context, const struct fs_buffers *buffers, size_t reply_size);

/* Has workers show each reply, unless it was parked, before the guest gets it. Call it early. */
void virtio_fs_watch_replies(struct virtio_device *device, virtio_fs_reply_fn *show, void *context);

/* Returns false once the device has begun to stop, which waits for its workers. Thread-safe. */
bool virtio_fs_is_serving(struct virtio_device *device);
