#include "virtio/blk.h"

#include <linux/virtio_blk.h>
#include <sched.h>
#include <stdatomic.h>

#include "virtio/ring.h"

#include "disk/folder.h"

#define NO_STATUS 0xee

static struct guest *guest;
static struct virtio_device *device;
static atomic_uint notices, refused_writes;
static atomic_bool host_is_full;

ssize_t __real_pwritev64(int fd, const struct iovec *iov, int count, off_t offset);
ssize_t __wrap_pwritev64(int fd, const struct iovec *iov, int count, off_t offset);
ssize_t __wrap_pwritev64(int fd, const struct iovec *iov, int count, off_t offset)
{
	if (!host_is_full)
		return __real_pwritev64(fd, iov, count, offset);
	refused_writes++;
	errno = ENOSPC;
	return -1;
}

static void count_notice(const char *text)
{
	notices++;
}

static int set_up(void **state)
{
	struct bh_fds files;

	folder_set_up(state);
	files = folder_files(*state);
	guest = guest_new();
	notices = refused_writes = 0;
	host_is_full = false;
	assert_works(virtio_blk_new(guest->loop, &files, count_notice, &device, &err));
	guest_start(guest, device);
	return 0;
}

static int tear_down(void **state)
{
	virtio_device_free(device);
	guest_free(guest);
	return folder_tear_down(state);
}

/* A request has three descriptors from its head on: a header, data and a status. */
static uint8_t *buffer(unsigned descriptor)
{
	return guest_at(guest, ring_buffer_gpa(&guest->rings[0], descriptor));
}

static void offer(unsigned head, uint32_t type, uint64_t sector, const void *data, uint32_t size)
{
	struct ring *ring = &guest->rings[0];

	*(struct virtio_blk_outhdr *)buffer(head) = (struct virtio_blk_outhdr){ type, 0, sector };
	if (data)
		memcpy(buffer(head + 1), data, size);
	*buffer(head + 2) = NO_STATUS;
	ring->desc[head] =
		(struct vring_desc){ ring_buffer_gpa(ring, head), 16, VRING_DESC_F_NEXT, head + 1 };
	ring->desc[head + 1] =
		(struct vring_desc){ ring_buffer_gpa(ring, head + 1), size,
				     VRING_DESC_F_NEXT | (data ? 0 : VRING_DESC_F_WRITE),
				     head + 2 };
	ring->desc[head + 2] =
		(struct vring_desc){ ring_buffer_gpa(ring, head + 2), 1, VRING_DESC_F_WRITE };
	ring_offer_head(ring, head);
}

static uint8_t await_status(unsigned head)
{
	const struct vring_used_elem *used;

	while (!(used = ring_take(&guest->rings[0])))
		sched_yield();
	assert_int_equal(used->id, head);
	return *buffer(head + 2);
}

static uint8_t request(uint32_t type, uint64_t sector, const void *data, uint32_t size)
{
	offer(0, type, sector, data, size);
	return await_status(0);
}

static void *expect(struct folder *folder, uint64_t sector, int byte, size_t size)
{
	return memset(folder->expected + sector * 512, byte, size);
}

static void check_files(const struct folder *folder)
{
	bh_auto(disk_freep) struct disk *disk = folder_open(folder);

	folder_check(folder, disk);
}

static void writes_discards_and_zeroes_reach_the_files_at_a_flush(void **state)
{
	const struct virtio_blk_discard_write_zeroes ranges[] = { { 16, 8 },
								  { 41, 30 },
								  { 99, 1 } };
	struct folder *folder = *state;

	device->features |= 1 << VIRTIO_BLK_F_FLUSH;
	assert_int_equal(request(VIRTIO_BLK_T_OUT, 7, expect(folder, 7, 'w', 1024), 1024), 0);
	assert_int_equal(request(VIRTIO_BLK_T_DISCARD, 0, ranges, 2 * sizeof(*ranges)), 0);
	assert_int_equal(request(VIRTIO_BLK_T_WRITE_ZEROES, 0, ranges + 2, sizeof(*ranges)), 0);
	for (size_t i = 0; i < bh_countof(ranges); i++)
		expect(folder, ranges[i].sector, 0, (size_t)ranges[i].num_sectors * 512);
	assert_int_equal(request(VIRTIO_BLK_T_IN, 4, NULL, 4096), 0);
	assert_memory_equal(buffer(1), folder->expected + 2048, 4096);
	assert_int_equal(request(VIRTIO_BLK_T_FLUSH, 0, NULL, 0), 0);
	check_files(folder);
}

static void a_driver_without_flushes_has_each_write_stored(void **state)
{
	assert_int_equal(request(VIRTIO_BLK_T_OUT, 0, expect(*state, 0, 'w', 4096), 4096), 0);
	check_files(*state);
}

static void bad_requests_fail_and_change_nothing(void **state)
{
	const struct virtio_blk_discard_write_zeroes beyond = { 8, DISK_BYTES / 512 };
	const struct virtio_blk_discard_write_zeroes flagged = { 0, 8, 1 };
	const uint8_t data[1024] = { 0 };

	assert_int_equal(request(VIRTIO_BLK_T_OUT, DISK_BYTES / 512 - 1, data, 1024),
			 VIRTIO_BLK_S_IOERR);
	assert_int_equal(request(VIRTIO_BLK_T_OUT, UINT64_C(1) << 55, data, 512),
			 VIRTIO_BLK_S_IOERR);
	assert_int_equal(request(VIRTIO_BLK_T_OUT, 0, data, 100), VIRTIO_BLK_S_IOERR);
	assert_int_equal(request(VIRTIO_BLK_T_IN, DISK_BYTES / 512, NULL, 512), VIRTIO_BLK_S_IOERR);
	assert_int_equal(request(VIRTIO_BLK_T_DISCARD, 0, &beyond, 16), VIRTIO_BLK_S_IOERR);
	assert_int_equal(request(VIRTIO_BLK_T_DISCARD, 0, data, 15), VIRTIO_BLK_S_IOERR);
	assert_int_equal(request(VIRTIO_BLK_T_DISCARD, 0, &flagged, 16), VIRTIO_BLK_S_UNSUPP);
	assert_int_equal(request(99, 0, NULL, 0), VIRTIO_BLK_S_UNSUPP);
	assert_int_equal(request(VIRTIO_BLK_T_FLUSH, 0, NULL, 0), 0);
	check_files(*state);
	assert_int_equal(notices, 0);
}

static void a_switch_flushes_the_old_top_and_writes_only_to_the_new_one(void **state)
{
	struct folder *folder = *state;
	struct bh_fds files;

	device->features |= 1 << VIRTIO_BLK_F_FLUSH;
	assert_int_equal(request(VIRTIO_BLK_T_OUT, 0, expect(folder, 0, 'a', 4096), 4096), 0);
	folder_add_top(folder, DISK_BYTES);
	files = folder_files(folder);
	assert_works(virtio_blk_switch(device, &files, &err));
	assert_int_equal(request(VIRTIO_BLK_T_OUT, 1, folder->expected + 8192, 512), 0);
	assert_int_equal(request(VIRTIO_BLK_T_FLUSH, 0, NULL, 0), 0);
	folder->stack.count--;
	check_files(folder);
	folder->stack.count++;
	memcpy(folder->expected + 512, folder->expected + 8192, 512);
	check_files(folder);

	folder_add_top(folder, 2 * DISK_BYTES);
	files = folder_files(folder);
	assert_int_equal(virtio_blk_switch(device, &files, &err), -EINVAL);
	assert_int_equal(request(VIRTIO_BLK_T_IN, 0, NULL, 4096), 0);
	assert_memory_equal(buffer(1), folder->expected, 4096);
}

static void stall_a_write(struct folder *folder)
{
	host_is_full = true;
	offer(3, VIRTIO_BLK_T_OUT, 8, expect(folder, 8, 'w', 4096), 4096);
	while (refused_writes < 2)
		usleep(1000);
}

static void on_a_full_host_a_write_waits_and_the_user_is_told_once(void **state)
{
	struct bh_fds files = folder_files(*state);

	stall_a_write(*state);
	assert_int_equal(request(VIRTIO_BLK_T_IN, 0, NULL, 512), 0);
	assert_int_equal(virtio_blk_switch(device, &files, &err), -ENOSPC);
	host_is_full = false;
	assert_int_equal(await_status(3), 0);
	assert_int_equal(notices, 1);
	check_files(*state);
}

static void a_reset_ends_a_write_that_waits_for_space(void **state)
{
	stall_a_write(*state);
	virtio_device_stop(device, NULL);
	assert_int_equal(await_status(3), VIRTIO_BLK_S_IOERR);
}

static void a_stopped_device_continues_where_it_left_off(void **state)
{
	struct virtqueue_config queue = guest->rings[0].config;

	assert_int_equal(request(VIRTIO_BLK_T_IN, 0, NULL, 512), 0);
	virtio_device_stop(device, &queue.layout);
	offer(3, VIRTIO_BLK_T_GET_ID, 0, NULL, VIRTIO_BLK_ID_BYTES);
	assert_works(virtio_device_start(device, VIRTQUEUE_FEATURES, &queue, &err));
	assert_int_equal(await_status(3), 0);
	assert_string_equal((char *)buffer(4), VIRTIO_BLK_SERIAL);
}

#define blk_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		blk_test(writes_discards_and_zeroes_reach_the_files_at_a_flush),
		blk_test(a_driver_without_flushes_has_each_write_stored),
		blk_test(bad_requests_fail_and_change_nothing),
		blk_test(a_switch_flushes_the_old_top_and_writes_only_to_the_new_one),
		blk_test(on_a_full_host_a_write_waits_and_the_user_is_told_once),
		blk_test(a_reset_ends_a_write_that_waits_for_space),
		blk_test(a_stopped_device_continues_where_it_left_off),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
