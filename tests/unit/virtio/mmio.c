#include <linux/virtio_ids.h>
#include <sys/eventfd.h>

#include "mmio_driver.h"
#include "virtio/balloon.h"

static const struct vring_desc request = { BUFFERS_GPA, 4 };

static void an_empty_slot_is_a_placeholder_that_ignores_stores(void **state)
{
	struct driver *d = *state;

	for (uint64_t offset = 0; offset < 0x200; offset += 4)
		store(d, offset, UINT32_MAX);
	assert_int_equal(load(d, VIRTIO_MMIO_MAGIC_VALUE), 0x74726976);
	assert_int_equal(load(d, VIRTIO_MMIO_VERSION), 2);
	assert_int_equal(load(d, VIRTIO_MMIO_DEVICE_ID), 0);
	assert_int_equal(load(d, VIRTIO_MMIO_CONFIG), 0);
	driver_start(d, virtio_balloon_new(d->loop));
	assert_int_equal(load(d, VIRTIO_MMIO_DEVICE_ID), VIRTIO_ID_BALLOON);
}

static void a_used_buffer_interrupts_until_acknowledged(void **state)
{
	struct driver *d = *state;

	driver_start(d, virtio_balloon_new(d->loop));
	assert_int_equal(driver_submit(d, 0, &request, 1), 1);
	assert_int_equal(d->interrupts, 1);
	assert_int_equal(load(d, VIRTIO_MMIO_INTERRUPT_STATUS), VIRTIO_MMIO_INT_VRING);
	d->mmio.device->config_changed(d->mmio.device);
	store(d, VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INT_VRING);
	assert_int_equal(load(d, VIRTIO_MMIO_INTERRUPT_STATUS), VIRTIO_MMIO_INT_CONFIG);
	assert_int_equal(load(d, VIRTIO_MMIO_CONFIG_GENERATION), 1);
}

static void features_that_were_not_offered_are_refused(void **state)
{
	struct driver *d = *state;

	driver_plug(d, virtio_balloon_new(d->loop));
	driver_negotiate(d, UINT64_C(1) << VIRTIO_F_VERSION_1 | UINT64_C(1)
									<< VIRTIO_F_RING_PACKED);
	assert_false(load(d, VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_FEATURES_OK);
	store(d, VIRTIO_MMIO_STATUS, STATUS_RUNNING);
	assert_false(d->mmio.device->active);
}

static void a_bad_queue_needs_a_reset_which_mends_it(void **state)
{
	static const uint32_t faults[][2] = {
		{ VIRTIO_MMIO_QUEUE_NUM, 12 },
		{ VIRTIO_MMIO_QUEUE_NUM, 2048 },
		{ VIRTIO_MMIO_QUEUE_NUM, 0x10000 + RING_SIZE },
		{ VIRTIO_MMIO_QUEUE_DESC_HIGH, UINT32_MAX },
		{ VIRTIO_MMIO_QUEUE_AVAIL_LOW, 1 },
		{ VIRTIO_MMIO_QUEUE_USED_LOW, RAM_SIZE - 4 },
	};
	struct driver *d = *state;

	driver_plug(d, virtio_balloon_new(d->loop));
	for (size_t i = 0; i < bh_countof(faults); i++) {
		driver_prepare(d);
		store(d, faults[i][0], faults[i][1]);
		store(d, VIRTIO_MMIO_STATUS, STATUS_RUNNING);
		assert_true(load(d, VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET);
		assert_false(d->mmio.device->active);
		store(d, VIRTIO_MMIO_STATUS, 0);
	}
	driver_prepare(d);
	store(d, VIRTIO_MMIO_STATUS, STATUS_RUNNING);
	assert_int_equal(driver_submit(d, 0, &request, 1), 1);
}

static void a_running_device_keeps_its_settings_until_reset(void **state)
{
	struct driver *d = *state;
	struct virtio_mmio_registers before;

	driver_start(d, virtio_balloon_new(d->loop));
	memcpy(&before, &d->mmio.registers, sizeof(before));
	store(d, VIRTIO_MMIO_QUEUE_DESC_LOW, 0);
	store(d, VIRTIO_MMIO_QUEUE_NUM, 1);
	store(d, VIRTIO_MMIO_QUEUE_READY, 0);
	store(d, VIRTIO_MMIO_DRIVER_FEATURES, 0);
	store(d, VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_ACKNOWLEDGE);
	assert_memory_equal(&before, &d->mmio.registers, sizeof(before));
	store(d, VIRTIO_MMIO_STATUS, 0);
	assert_int_equal(load(d, VIRTIO_MMIO_QUEUE_READY), 0);
	assert_int_equal(driver_submit(d, 0, &request, 1), 0);
}

static void accesses_out_of_range_read_as_zero(void **state)
{
	struct driver *d = *state;

	driver_plug(d, virtio_balloon_new(d->loop));
	store(d, VIRTIO_MMIO_QUEUE_SEL, UINT32_MAX);
	store(d, VIRTIO_MMIO_QUEUE_READY, 1);
	store(d, VIRTIO_MMIO_QUEUE_NOTIFY, UINT32_MAX);
	store(d, VIRTIO_MMIO_DEVICE_FEATURES_SEL, 2);
	assert_int_equal(load(d, VIRTIO_MMIO_QUEUE_NUM_MAX), 0);
	assert_int_equal(load(d, VIRTIO_MMIO_QUEUE_READY), 0);
	assert_int_equal(load(d, VIRTIO_MMIO_DEVICE_FEATURES), 0);
	assert_int_equal(load_sized(d, VIRTIO_MMIO_MAGIC_VALUE, 8), 0);
	assert_int_equal(load_sized(d, VIRTIO_MMIO_MAGIC_VALUE, 1), 0);
	assert_int_equal(
		load_sized(d, VIRTIO_MMIO_CONFIG + d->mmio.device->ops->config_size - 1, 8), 0);
	assert_int_equal(load_sized(d, UINT64_MAX, 8), 0);
}

static int restore(struct driver *d, const struct bh_buf *saved, size_t size)
{
	struct bh_err err;

	driver_unplug(d);
	driver_plug(d, virtio_balloon_new(d->loop));
	return virtio_mmio_restore(&d->mmio, &(struct bh_reader){ saved->data, size }, &err);
}

static void a_restored_device_goes_on_where_it_stopped(void **state)
{
	bh_auto(bh_buf_free) struct bh_buf saved = { 0 };
	struct driver *d = *state;

	driver_start(d, virtio_balloon_new(d->loop));
	driver_submit(d, 0, &request, 1);
	virtio_mmio_save(&d->mmio, &saved);
	assert_int_equal(restore(d, &saved, saved.size), 0);
	assert_int_equal(load(d, VIRTIO_MMIO_STATUS), STATUS_RUNNING);
	assert_int_equal(d->interrupts, 1); /* the one that was not acknowledged */
	assert_int_equal(d->mmio.registers.queues[0].layout.next_avail, 1);
	assert_int_equal(driver_submit(d, 0, &request, 1), 2);
}

static void saved_state_is_checked_again(void **state)
{
	bh_auto(bh_buf_free) struct bh_buf saved = { 0 };
	struct driver *d = *state;

	driver_start(d, virtio_balloon_new(d->loop));
	virtio_mmio_save(&d->mmio, &saved);
	for (size_t size = 0; size < saved.size; size++)
		assert_int_equal(restore(d, &saved, size), -EBADMSG);
	saved.data[saved.size - 5] = 0xff; /* the top of the last used ring's address */
	assert_int_equal(restore(d, &saved, saved.size), -EFAULT);
	saved.data[0]++; /* the device's id */
	assert_int_equal(restore(d, &saved, saved.size), -EBADMSG);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		driver_test(an_empty_slot_is_a_placeholder_that_ignores_stores),
		driver_test(a_used_buffer_interrupts_until_acknowledged),
		driver_test(features_that_were_not_offered_are_refused),
		driver_test(a_bad_queue_needs_a_reset_which_mends_it),
		driver_test(a_running_device_keeps_its_settings_until_reset),
		driver_test(accesses_out_of_range_read_as_zero),
		driver_test(a_restored_device_goes_on_where_it_stopped),
		driver_test(saved_state_is_checked_again),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
