/* QEMU's side of vhost-user in front of a vsock device, for tests and for fuzz targets. */
#pragma once

#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "virtio/vhost_user.h"
#include "virtio/vhost_user_wire.h"
#include "virtio/vsock.h"

#define FRONT_RAM_BYTES 0x10000
#define FRONT_ADDRESS 0x7000000 /* where the front end says that it has the RAM */
#define FRONT_RING_SIZE 8

struct front_end {
	struct bh_loop *loop;
	struct virtio_device *device;
	struct vhost_user *back_end;
	int socket_fd;
	int ram_fd;
	int kick_fds[VSOCK_DATA_QUEUES];
};

static inline void front_end_open(struct front_end *front)
{
	struct bh_err err;
	int pair[2];

	front->ram_fd = memfd_create("ram", MFD_CLOEXEC);
	for (size_t i = 0; i < VSOCK_DATA_QUEUES; i++)
		front->kick_fds[i] = eventfd(0, EFD_CLOEXEC);
	if (ftruncate(front->ram_fd, FRONT_RAM_BYTES) < 0 || bh_loop_new(&front->loop, &err) < 0 ||
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) < 0)
		abort();
	front->socket_fd = pair[0];
	front->device = virtio_vsock_new(front->loop);
	if (vhost_user_new(front->device, VSOCK_DATA_QUEUES, pair[1], &front->back_end, &err) < 0)
		abort();
}

static inline void front_end_close(struct front_end *front)
{
	vhost_user_free(front->back_end);
	virtio_device_free(front->device);
	bh_loop_free(front->loop);
	close(front->socket_fd);
	close(front->ram_fd);
	for (size_t i = 0; i < VSOCK_DATA_QUEUES; i++)
		close(front->kick_fds[i]);
}

/* With a descriptor, unless fd is -1. */
static inline void front_end_write(struct front_end *front, const void *data, size_t size, int fd)
{
	bh_send(front->socket_fd, data, size, &(struct bh_fds){ fd >= 0, { fd } }, 0);
	bh_loop_run_once(front->loop, 0);
}

static inline void front_end_send(struct front_end *front, uint32_t request, const void *payload,
				  size_t size, int fd)
{
	struct vhost_user_header header = { request, VHOST_USER_VERSION, size };

	front_end_write(front, &header, sizeof(header), fd);
	front_end_write(front, payload, size, -1);
}

static inline void front_end_send_number(struct front_end *front, uint32_t request, uint64_t number,
					 int fd)
{
	front_end_send(front, request, &number, sizeof(number), fd);
}

static inline void front_end_share(struct front_end *front, struct vhost_user_region region)
{
	union vhost_user_payload table = { .memory = { 1, 0, { region } } };

	front_end_send(front, VHOST_USER_SET_MEM_TABLE, &table, sizeof(table.memory),
		       front->ram_fd);
}

/* Ring N has its descriptors at N * 0x1000, and its other parts 0x100 and 0x200 further on. */
static inline void front_end_start(struct front_end *front)
{
	front_end_send_number(front, VHOST_USER_SET_FEATURES,
			      VIRTQUEUE_FEATURES | VHOST_USER_F_PROTOCOL_FEATURES, -1);
	front_end_share(front, (struct vhost_user_region){ 0, FRONT_RAM_BYTES, FRONT_ADDRESS });
	for (uint64_t i = 0; i < VSOCK_DATA_QUEUES; i++) {
		uint64_t at = FRONT_ADDRESS + i * 0x1000;
		struct vhost_vring_addr addresses = { i, 0, at, at + 0x200, at + 0x100 };

		front_end_send_number(front, VHOST_USER_SET_VRING_NUM,
				      (uint64_t)FRONT_RING_SIZE << 32 | i, -1);
		front_end_send(front, VHOST_USER_SET_VRING_ADDR, &addresses, sizeof(addresses), -1);
		front_end_send_number(front, VHOST_USER_SET_VRING_KICK, i, front->kick_fds[i]);
	}
}
