/* The input is the guest's rings and descriptors. A packet socket pair stands in for the tap. */
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/log.h"
#include "fuzz.h"
#include "net/flows.h"
#include "virtio/net.h"

#define RAM_SIZE (128 * BH_KIB)
#define RING_SIZE 8

static void ignore_interrupt(void *unused)
{
}

static struct virtqueue_config queue_at(uint64_t gpa, const struct guest_mem *mem, int kick_fd)
{
	return (struct virtqueue_config){ .layout = { gpa + 32, gpa, gpa + 1024, RING_SIZE },
					  .mem = mem,
					  .kick_fd = kick_fd,
					  .interrupt = ignore_interrupt };
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	bh_auto(bh_freep) uint8_t *ram = memset(aligned_alloc(4096, RAM_SIZE), 0, RAM_SIZE);
	bh_auto(bh_closep) int receive_fd = eventfd(0, 0), transmit_fd = eventfd(0, 0);
	bh_auto(bh_loop_freep) struct bh_loop *loop = NULL;
	bh_auto(bh_closep) int flows_fd = net_flows_create();
	struct guest_mem mem = { 0 };
	bh_auto(virtio_device_freep) struct virtio_device *device = NULL;
	struct virtqueue_config queues[] = { queue_at(0, &mem, receive_fd),
					     queue_at(160, &mem, transmit_fd) };
	uint64_t features = UINT64_C(1) << VIRTIO_F_VERSION_1;
	struct bh_err err;
	int tap[2];

	bh_log_config.fd = -1;
	memcpy(ram, data, bh_min(size, RAM_SIZE));
	if (bh_loop_new(&loop, &err) || guest_mem_add(&mem, 0, RAM_SIZE, ram, &err) ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, tap) ||
	    virtio_net_new(loop, 0, &device, &err) ||
	    virtio_net_set_tap(device, tap[1], flows_fd, &err) ||
	    virtio_device_start(device, features | (size % 2 ? device->ops->features : 0), queues,
				&err))
		abort();
	for (int i = 0; i < 3; i++) {
		send(tap[0], data, size >> i, 0);
		bh_loop_run_once(loop, 0);
	}
	close(tap[0]);
	return 0;
}
