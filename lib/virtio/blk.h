/*
 * A virtio block device (virtio 1.2, section 5.2) in front of a disk. Worker threads serve it. It
 * keeps no state but its queue, so a device that was stopped can start again where it left off.
 *
 * While the host has no space, a write waits and tries again. A guest would lose the data of a
 * write that failed, long after it had told the program that all was well.
 */
#pragma once

#include "disk/disk.h"
#include "virtio/device.h"

/* The device's serial number, by which the guest finds it. */
#define VIRTIO_BLK_SERIAL "bulkhead"
#define VIRTIO_BLK_QUEUE_SIZE 256

/* What the calling thread and the workers need, beyond disk_syscalls and an event loop. */
extern const struct jail_syscall virtio_blk_syscalls[];

/* Takes the files as disk_open does. notice tells the user of a full or failing disk. */
int virtio_blk_new(struct bh_loop *loop, struct bh_fds *files, void (*notice)(const char *text),
		   struct virtio_device **out, struct bh_err *err);

/*
 * Waits for the requests in progress, flushes the disk, and continues on other files of the same
 * size, which it takes. On failure it keeps the old ones: with ENOSPC, a write is waiting for
 * space.
 */
int virtio_blk_switch(struct virtio_device *device, struct bh_fds *files, struct bh_err *err);

/* Sees the buffers of a read before they are filled. With false the read fails. */
typedef bool virtio_blk_read_fn(void *context, struct iov_span buffers);

/* Has workers call show for each read. Call it before the guest finds the device. */
void virtio_blk_watch_reads(struct virtio_device *device, virtio_blk_read_fn *show, void *context);

/* Whether a reset is waiting for the workers. Thread-safe. */
bool virtio_blk_is_resetting(struct virtio_device *device);
