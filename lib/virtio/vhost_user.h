/*
 * The back end of vhost-user (QEMU's docs/interop/vhost-user.rst): a transport whose registers are
 * in another process. That process may be compromised. It runs on the device's event loop.
 */
#pragma once

#include "virtio/device.h"

struct vhost_user;

/*
 * Takes socket_fd. The front end hands over the device's first ring_count queues. A message that
 * makes no sense stops the device and closes the socket.
 */
int vhost_user_new(struct virtio_device *device, unsigned ring_count, int socket_fd,
		   struct vhost_user **out, struct bh_err *err);

/* Has failed called after such a message, once the reason is logged. */
void vhost_user_on_failure(struct vhost_user *back_end, void (*failed)(void));

/*
 * Pauses the device, so that the front end can stop it without a reset. The next start goes on from
 * the guest's rings, even if it comes from a new device in the front end.
 */
int vhost_user_pause(struct vhost_user *back_end, struct bh_err *err);

/* Serves the messages that have arrived, without waiting for the loop's next turn. */
void vhost_user_catch_up(struct vhost_user *back_end);

/* Returns the guest's memory, as far as the front end has shared it. */
const struct guest_mem *vhost_user_memory(const struct vhost_user *back_end);

/* Stops the device, which stays the caller's. */
void vhost_user_free(struct vhost_user *back_end);
BH_DEFINE_AUTO(struct vhost_user *, vhost_user_free)
