/*
 * virtio-vsock (virtio 1.2, section 5.10), with each connection ending in a host stream socket.
 * Half-closes cross in both directions, and what one side sent before it closed reaches the other.
 * Call everything on the event loop.
 */
#pragma once

#include "protocol/vm.h"
#include "virtio/device.h"

#define VSOCK_GUEST_CID 3
/* The event queue, which is never used, comes after these. */
#define VSOCK_DATA_QUEUES 2

/*
 * Returns VSOCK_ACCEPTED_MAX, or less if those would take the descriptors that files and stdio
 * need.
 */
size_t virtio_vsock_accepted_max(void);

struct virtio_device *virtio_vsock_new(struct bh_loop *loop);

/*
 * Takes stream_fd, and joins it to a port of the guest's once the driver is up. A refusal closes
 * it, or with retry leads to another try.
 */
int virtio_vsock_connect(struct virtio_device *device, int stream_fd, uint32_t host_port,
			 uint32_t guest_port, bool retry, struct bh_err *err);

/* Takes listener_fd, a SOCK_SEQPACKET socket, and sends it connections until its peer closes. */
int virtio_vsock_listen(struct virtio_device *device, int listener_fd, uint32_t host_port,
			struct bh_err *err);
