#include "virtio/net.h"

#include <linux/if_tun.h>
#include <linux/virtio_ids.h>
#include <linux/virtio_net.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

#include "base/alloc.h"
#include "net/flows.h"

#define FEATURE(name) (UINT64_C(1) << VIRTIO_NET_F_##name)
#define QUEUE_SIZE 256
#define HEADER_SIZE sizeof(struct virtio_net_hdr_v1)
/* The largest segmented packet, behind an Ethernet header with a VLAN tag. */
#define FRAME_SIZE_MAX (HEADER_SIZE + ETH_HLEN + 4 + 64 * BH_KIB)
/* Frames in one turn, before the loop serves others. */
#define FRAMES_PER_TURN 64
#define TAP_EVENTS (EPOLLIN | EPOLLET)

enum {
	QUEUE_RECEIVE,
	QUEUE_TRANSMIT,
	QUEUE_COUNT
};

struct net {
	struct virtio_device device;
	struct bh_watch tap;
	unsigned slot;
	struct net_flows *flows; /* optional */
};

/* The driver's empty buffers that one frame may fill. */
struct room {
	struct iovec iov[VIRTQUEUE_SIZE_MAX];
	size_t iov_count;
	size_t size;
	struct virtqueue_chain chains[QUEUE_SIZE];
	unsigned chain_count;
};

const struct jail_syscall virtio_net_syscalls[] = {
	JAIL_ALLOW(readv),
	JAIL_ALLOW(writev),
	JAIL_ALLOW_IF(ioctl, 1, TUNSETOFFLOAD),
	JAIL_END,
};

static struct net *net_of(struct virtio_device *device)
{
	return bh_container_of(device, struct net, device);
}

/* Shows a copy of a frame's headers to the table of connections. */
static void observe(struct net *net, const struct iovec *iov, size_t size, bool from_guest)
{
	uint8_t head[HEADER_SIZE + NET_FLOWS_HEAD_SIZE];

	if (!net->flows || size < HEADER_SIZE)
		return;
	size = bh_min(size, sizeof(head));
	for (size_t done = 0; done < size; done += iov++->iov_len)
		if (iov->iov_len)
			memcpy(head + done, iov->iov_base, bh_min(iov->iov_len, size - done));
	net_flows_observe(net->flows, head + HEADER_SIZE, size - HEADER_SIZE, from_guest);
}

/*
 * Finds buffers for a frame. A tap cannot say how long its next frame is, so there must be room for
 * the longest.
 */
static bool find_room(struct virtqueue *queue, bool mergeable, struct room *room)
{
	room->size = room->iov_count = room->chain_count = 0;
	do {
		struct virtqueue_chain *chain = &room->chains[room->chain_count];
		struct iovec *next = room->iov + room->iov_count;

		if (room->chain_count == QUEUE_SIZE ||
		    !virtqueue_pop(queue, next, bh_countof(room->iov) - room->iov_count, chain)) {
			virtqueue_unpop(queue, room->chain_count);
			return false;
		}
		if (chain->writable.count)
			memmove(next, chain->writable.iov, chain->writable.count * sizeof(*next));
		room->iov_count += chain->writable.count;
		room->chain_count++;
		room->size += chain->writable.size;
	} while (mergeable && room->size < FRAME_SIZE_MAX);
	return true;
}

/* Gives the driver the chains that a frame filled, and puts back the rest. */
static void deliver(struct virtqueue *queue, struct room *room, size_t size)
{
	struct iov_span frame = { room->iov, room->iov_count, size };
	unsigned used = 0;
	uint16_t count;

	for (size_t left = size; left > 0 && used < room->chain_count; used++) {
		size_t part = bh_min(left, room->chains[used].writable.size);

		virtqueue_push(queue, room->chains[used].head, part);
		left -= part;
	}
	virtqueue_unpop(queue, room->chain_count - used);
	count = htole16(used);
	iov_skip(&frame, offsetof(struct virtio_net_hdr_v1, num_buffers));
	iov_write(&frame, &count, sizeof(count));
}

/*
 * Moves one frame to the guest. Returns false when the tap is empty or the driver has no room.
 * Either will be announced when it ends.
 */
static bool receive_frame(struct net *net, struct virtqueue *queue)
{
	struct room room;
	ssize_t size;

	if (!find_room(queue, net->device.features & FEATURE(MRG_RXBUF), &room))
		return false;
	size = readv(net->tap.fd, room.iov, (int)room.iov_count);
	if (size < (ssize_t)HEADER_SIZE) {
		virtqueue_unpop(queue, room.chain_count);
		return false;
	}
	observe(net, room.iov, bh_min((size_t)size, room.size), false);
	deliver(queue, &room, size);
	return true;
}

static void receive(struct net *net)
{
	struct virtqueue *queue = net->device.queues[QUEUE_RECEIVE];
	int frames = 0;

	if (!net->device.active || net->tap.fd < 0)
		return;
	while (frames < FRAMES_PER_TURN && receive_frame(net, queue))
		frames++;
	virtqueue_flush(queue);
	if (frames == FRAMES_PER_TURN)
		bh_loop_modify(net->device.loop, &net->tap, TAP_EVENTS);
}

static void transmit(struct net *net)
{
	struct virtqueue *queue = net->device.queues[QUEUE_TRANSMIT];
	struct iovec iov[VIRTQUEUE_SIZE_MAX];
	struct virtqueue_chain chain;
	int frames = 0;

	for (; frames < FRAMES_PER_TURN && virtqueue_pop(queue, iov, bh_countof(iov), &chain);
	     frames++) {
		/* A frame that the tap refuses is lost, as on any wire. */
		if (net->tap.fd >= 0 && chain.readable.size <= FRAME_SIZE_MAX) {
			observe(net, chain.readable.iov, chain.readable.size, true);
			(void)!writev(net->tap.fd, chain.readable.iov, (int)chain.readable.count);
		}
		virtqueue_push(queue, chain.head, 0);
	}
	virtqueue_flush(queue);
	if (frames == FRAMES_PER_TURN)
		eventfd_write(virtqueue_kick_fd(queue), 1);
}

static void on_tap_ready(struct bh_watch *watch, uint32_t events)
{
	receive(bh_container_of(watch, struct net, tap));
}

static void net_queue_ready(struct virtio_device *device, unsigned index)
{
	if (index == QUEUE_RECEIVE)
		receive(net_of(device));
	else
		transmit(net_of(device));
}

/* Tells the tap which unfinished frames the driver takes. It finishes the others itself. */
static void set_offloads(struct net *net)
{
	uint64_t features = net->device.features;
	unsigned long offloads = 0;

	if (features & FEATURE(GUEST_CSUM)) {
		offloads |= TUN_F_CSUM;
		offloads |= features & FEATURE(GUEST_TSO4) ? TUN_F_TSO4 : 0;
		offloads |= features & FEATURE(GUEST_TSO6) ? TUN_F_TSO6 : 0;
		if (offloads != TUN_F_CSUM && features & FEATURE(GUEST_ECN))
			offloads |= TUN_F_TSO_ECN;
	}
	if (net->tap.fd >= 0)
		ioctl(net->tap.fd, TUNSETOFFLOAD, offloads);
}

static int net_activate(struct virtio_device *device, struct bh_err *err)
{
	if (!device->queues[QUEUE_RECEIVE] || !device->queues[QUEUE_TRANSMIT])
		return bh_refuse(err, EINVAL, "the driver left out a queue");
	set_offloads(net_of(device));
	return 0;
}

static void net_read_config(struct virtio_device *device, void *out)
{
	struct ether_addr address = vm_nic_address(net_of(device)->slot);

	memcpy(out, &address, sizeof(address));
}

/* Resets the NIC. No chain is held from one turn to the next. */
static void net_reset(struct virtio_device *device)
{
}

static void net_destroy(struct virtio_device *device)
{
	struct net *net = net_of(device);

	bh_loop_close(device->loop, &net->tap);
	net_flows_free(net->flows);
	free(net);
}

static const struct virtio_device_ops net_ops = {
	.name = "net",
	.id = VIRTIO_ID_NET,
	.queue_count = QUEUE_COUNT,
	.queue_size_max = QUEUE_SIZE,
	.features = FEATURE(MAC) | FEATURE(MRG_RXBUF) | FEATURE(CSUM) | FEATURE(HOST_TSO4) |
		    FEATURE(HOST_TSO6) | FEATURE(HOST_ECN) | FEATURE(GUEST_CSUM) |
		    FEATURE(GUEST_TSO4) | FEATURE(GUEST_TSO6) | FEATURE(GUEST_ECN),
	.config_size = sizeof(struct ether_addr),
	.read_config = net_read_config,
	.activate = net_activate,
	.queue_ready = net_queue_ready,
	.reset = net_reset,
	.destroy = net_destroy,
};

int virtio_net_new(struct bh_loop *loop, unsigned slot, struct virtio_device **out,
		   struct bh_err *err)
{
	struct net *net = bh_new(struct net);

	net->device = (struct virtio_device){ .ops = &net_ops, .loop = loop };
	net->tap = (struct bh_watch){ .fd = -1, .ready = on_tap_ready };
	net->slot = slot;
	*out = &net->device;
	return 0;
}

int virtio_net_set_tap(struct virtio_device *device, int tap_fd, int flows_fd, struct bh_err *err)
{
	struct net *net = net_of(device);

	bh_loop_close(device->loop, &net->tap);
	net->tap.fd = tap_fd;
	net_flows_free(bh_take(&net->flows));
	if (tap_fd < 0)
		return 0;
	if (flows_fd >= 0 && !(net->flows = net_flows_open(flows_fd)))
		return bh_fail(err, errno, "map the table of connections");
	set_offloads(net);
	return bh_loop_add(device->loop, &net->tap, TAP_EVENTS, err);
}
