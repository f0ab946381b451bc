/* A packet socket pair stands in for the tap. */
#include <linux/virtio_net.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "unit.h"
#include "virtio/net.h"

#define RAM_SIZE (2 * BH_MIB)
#define RING_SIZE 256
#define RING_GPA(queue) ((uint64_t)(queue)*0x4000)
#define BUFFER_SIZE 1536
#define BUFFER_GPA(queue, index) (0x10000 + ((queue)*RING_SIZE + (index)) * (uint64_t)BUFFER_SIZE)
#define HEADER_SIZE sizeof(struct virtio_net_hdr_v1)

enum {
	RECEIVE,
	TRANSMIT
};

static struct card {
	struct bh_loop *loop;
	uint8_t *ram;
	struct guest_mem mem;
	struct virtio_device *device;
	struct vring rings[2];
	int kicks[2], wire;
} card;

static void ignore_interrupt(void *unused)
{
}

static void plug(void)
{
	struct bh_err err;
	int fds[2];

	bh_closep(&card.wire);
	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, fds), 0);
	card.wire = fds[0];
	assert_int_equal(virtio_net_set_tap(card.device, fds[1], -1, &err), 0);
}

static int set_up(void **unused)
{
	struct virtqueue_config queues[2];
	struct bh_err err;

	card = (struct card){ .ram = aligned_alloc(4096, RAM_SIZE), .wire = -1 };
	memset(card.ram, 0, RAM_SIZE);
	if (bh_loop_new(&card.loop, &err) ||
	    guest_mem_add(&card.mem, 0, RAM_SIZE, card.ram, &err) ||
	    virtio_net_new(card.loop, 3, &card.device, &err))
		return -1;
	for (int i = 0; i < 2; i++) {
		struct vring *ring = &card.rings[i];

		vring_init(ring, RING_SIZE, card.ram + RING_GPA(i), 4096);
		card.kicks[i] = eventfd(0, EFD_NONBLOCK);
		queues[i] = (struct virtqueue_config){
			.layout = { RING_GPA(i), (uint8_t *)ring->avail - card.ram,
				    (uint8_t *)ring->used - card.ram, RING_SIZE },
			.mem = &card.mem,
			.kick_fd = card.kicks[i],
			.interrupt = ignore_interrupt,
		};
	}
	plug();
	return virtio_device_start(card.device,
				   card.device->ops->features | UINT64_C(1) << VIRTIO_F_VERSION_1,
				   queues, &err);
}

static int tear_down(void **unused)
{
	virtio_device_free(card.device);
	bh_loop_free(card.loop);
	close(card.kicks[RECEIVE]);
	close(card.kicks[TRANSMIT]);
	close(card.wire);
	free(card.ram);
	return 0;
}

static void settle(void)
{
	for (int i = 0; i < 8; i++)
		bh_loop_run_once(card.loop, 0);
}

static void offer(int queue, unsigned count, uint32_t size)
{
	struct vring *ring = &card.rings[queue];

	for (; count > 0; count--) {
		uint16_t index = ring->avail->idx++;

		ring->desc[index] =
			(struct vring_desc){ BUFFER_GPA(queue, index), size,
					     queue == RECEIVE ? VRING_DESC_F_WRITE : 0 };
		ring->avail->ring[index] = index;
	}
	eventfd_write(card.kicks[queue], 1);
	settle();
}

static const struct virtio_net_hdr_v1 *received(unsigned index)
{
	return (void *)(card.ram + BUFFER_GPA(RECEIVE, index));
}

static void arrive(size_t size)
{
	bh_auto(bh_freep) uint8_t *frame = memset(bh_alloc(1, size), 'x', size);

	assert_int_equal(write(card.wire, frame, size), size);
}

static void the_address_names_the_slot(void **unused)
{
	uint8_t address[ETH_ALEN];

	card.device->ops->read_config(card.device, address);
	assert_memory_equal(address, "\2bh\0\0\3", ETH_ALEN);
}

static void a_frame_takes_only_the_buffers_that_it_fills(void **unused)
{
	const struct vring_used *used = card.rings[RECEIVE].used;

	offer(RECEIVE, 100, BUFFER_SIZE);
	arrive(2 * BUFFER_SIZE + 7);
	arrive(60);
	settle();
	assert_int_equal(used->idx, 4);
	assert_int_equal(received(0)->num_buffers, 3);
	assert_int_equal(used->ring[2].len, 7);
	assert_int_equal(received(3)->num_buffers, 1);
	assert_int_equal(used->ring[3].id, 3);
	assert_int_equal(used->ring[3].len, 60);
}

static void a_frame_waits_until_the_longest_would_fit(void **unused)
{
	offer(RECEIVE, 10, BUFFER_SIZE);
	arrive(64 * BH_KIB);
	settle();
	assert_int_equal(card.rings[RECEIVE].used->idx, 0);
	offer(RECEIVE, 40, BUFFER_SIZE);
	assert_int_equal(received(0)->num_buffers, 43);
}

static void bursts_longer_than_a_turn_are_finished(void **unused)
{
	char frame[100];
	int count = 0;

	offer(RECEIVE, RING_SIZE, BUFFER_SIZE);
	for (int i = 0; i < 150; i++)
		arrive(60);
	offer(TRANSMIT, 150, 60);
	assert_int_equal(card.rings[RECEIVE].used->idx, 150);
	while (read(card.wire, frame, sizeof(frame)) == 60)
		count++;
	assert_int_equal(count, 150);
}

static void an_unplugged_card_drops_frames_and_works_again_later(void **unused)
{
	struct bh_err err;
	char frame[100];

	assert_int_equal(virtio_net_set_tap(card.device, -1, -1, &err), 0);
	offer(TRANSMIT, 1, 60);
	assert_int_equal(card.rings[TRANSMIT].used->idx, 1);
	plug();
	memcpy(card.ram + BUFFER_GPA(TRANSMIT, 1) + HEADER_SIZE, "hello", 5);
	offer(TRANSMIT, 1, HEADER_SIZE + 5);
	assert_int_equal(read(card.wire, frame, sizeof(frame)), HEADER_SIZE + 5);
	assert_memory_equal(frame + HEADER_SIZE, "hello", 5);
}

static void an_oversized_frame_is_dropped(void **unused)
{
	offer(TRANSMIT, 1, 100 * BH_KIB);
	assert_int_equal(card.rings[TRANSMIT].used->idx, 1);
	assert_int_equal(read(card.wire, &(char){ 0 }, 1), -1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(the_address_names_the_slot, set_up, tear_down),
		cmocka_unit_test_setup_teardown(a_frame_takes_only_the_buffers_that_it_fills,
						set_up, tear_down),
		cmocka_unit_test_setup_teardown(a_frame_waits_until_the_longest_would_fit, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(bursts_longer_than_a_turn_are_finished, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(
			an_unplugged_card_drops_frames_and_works_again_later, set_up, tear_down),
		cmocka_unit_test_setup_teardown(an_oversized_frame_is_dropped, set_up, tear_down),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
