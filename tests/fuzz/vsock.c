/* The input is a script: packets from the guest, between things that the host does. */
#include "virtio/vsock.h"

#include <linux/virtio_vsock.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/log.h"
#include "fuzz.h"
#include "unit/virtio/ring.h"

#define PORTS 4
#define STEPS_MAX 200

struct world {
	struct guest *guest;
	struct virtio_device *device;
	int host_fds[PORTS];
};

static void send_packet(struct world *world, unsigned port, struct bh_reader *in)
{
	uint8_t packet[GUEST_BUFFER_BYTES] = { 0 };
	struct virtio_vsock_hdr header = { VSOCK_GUEST_CID, 2, port, port,
					   .type = VIRTIO_VSOCK_TYPE_STREAM };
	size_t size = bh_read_le16(in) % sizeof(packet);
	uint8_t op = bh_read_u8(in);

	header.op = op % 8;
	header.flags = op >> 3;
	header.len = size > sizeof(header) ? size - sizeof(header) : 0;
	header.buf_alloc = bh_read_le16(in);
	header.fwd_cnt = bh_read_u8(in);
	if (op & 0x80)
		bh_read(in, &header, sizeof(header));
	memcpy(packet, &header, sizeof(header));
	ring_offer(world->guest, &world->guest->rings[1], packet, size);
}

static void open_on_host(struct world *world, unsigned port, uint8_t how)
{
	struct bh_err err;
	int pair[2];

	if (socketpair(AF_UNIX, (how & 1 ? SOCK_SEQPACKET : SOCK_STREAM) | SOCK_NONBLOCK, 0, pair) <
	    0)
		abort();
	setsockopt(pair[1], SOL_SOCKET, SO_SNDBUF, &(int){ 1 }, sizeof(int));
	bh_closep(&world->host_fds[port]);
	world->host_fds[port] = pair[0];
	if (how & 1)
		virtio_vsock_listen(world->device, pair[1], port, &err);
	else
		virtio_vsock_connect(world->device, pair[1], port, port, how & 2, &err);
}

static void step(struct world *world, struct bh_reader *in)
{
	static uint8_t bytes[UINT16_MAX];
	uint8_t choice = bh_read_u8(in);
	unsigned port = choice % PORTS;
	int *fd = &world->host_fds[port];

	switch (choice / PORTS % 8) {
	case 0:
		send_packet(world, port, in);
		break;
	case 1:
		ring_offer(world->guest, &world->guest->rings[0], NULL, bh_read_u8(in));
		break;
	case 2:
		open_on_host(world, port, bh_read_u8(in));
		break;
	case 3:
		bh_send(*fd, bytes, bh_read_u8(in), NULL, 0);
		break;
	case 4:
		bh_receive(*fd, bytes, bh_read_le16(in), NULL, 0);
		break;
	case 5:
		shutdown(*fd, bh_read_u8(in) % 3);
		break;
	case 6:
		bh_closep(fd);
		break;
	default:
		virtio_device_stop(world->device, NULL);
		guest_start(world->guest, world->device);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct world world = { guest_new(), .host_fds = { -1, -1, -1, -1 } };
	struct bh_reader in = { data, size };

	bh_log_config.fd = -1;
	world.device = virtio_vsock_new(world.guest->loop);
	guest_start(world.guest, world.device);
	for (int i = 0; i < STEPS_MAX && in.left > 0 && !in.overrun; i++) {
		step(&world, &in);
		bh_loop_run_once(world.guest->loop, 0);
	}
	virtio_device_free(world.device);
	guest_free(world.guest);
	for (size_t i = 0; i < PORTS; i++)
		bh_closep(&world.host_fds[i]);
	return 0;
}
