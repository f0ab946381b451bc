#include <poll.h>

#include "base/log.h"
#include "front_end.h"
#include "unit.h"

static struct front_end front;

static int set_up(void **unused)
{
	front_end_open(&front);
	return 0;
}

static int tear_down(void **unused)
{
	front_end_close(&front);
	return 0;
}

static union vhost_user_payload take_reply(uint32_t request)
{
	union vhost_user_payload payload = { 0 };
	struct vhost_user_header header;

	assert_int_equal(read(front.socket_fd, &header, sizeof(header)), sizeof(header));
	assert_int_equal(header.request, request);
	assert_int_equal(header.flags, VHOST_USER_VERSION | VHOST_USER_REPLY);
	assert_int_equal(read(front.socket_fd, &payload, sizeof(payload)), header.size);
	return payload;
}

static bool is_disconnected(void)
{
	return bh_wait_fd(front.socket_fd, POLLRDHUP, 0) > 0 && !front.device->active;
}

static void a_message_may_arrive_a_byte_at_a_time(void **unused)
{
	const uint32_t message[] = { VHOST_USER_GET_CONFIG, VHOST_USER_VERSION, 20, 0, 8, 0, 0, 0 };

	for (size_t i = 0; i < sizeof(message); i++)
		front_end_write(&front, (const uint8_t *)message + i, 1, -1);
	assert_int_equal(take_reply(VHOST_USER_GET_CONFIG).config.bytes[0], VSOCK_GUEST_CID);
}

static void a_device_runs_from_its_last_kick_until_a_ring_is_taken_back(void **unused)
{
	bh_auto(bh_closep) int call_fd = eventfd(0, EFD_NONBLOCK);
	const uint16_t avail[] = { 0, 1, 0 };
	eventfd_t calls;

	front_end_send_number(&front, VHOST_USER_SET_VRING_CALL, 1, call_fd);
	front_end_start(&front);
	assert_true(front.device->active);
	assert_int_equal(pwrite(front.ram_fd, avail, sizeof(avail), 0x1100), sizeof(avail));
	eventfd_write(front.kick_fds[1], 1);
	bh_loop_run_once(front.loop, 0);
	assert_int_equal(eventfd_read(call_fd, &calls), 0);

	front_end_send_number(&front, VHOST_USER_GET_VRING_BASE, 1, -1);
	assert_int_equal(take_reply(VHOST_USER_GET_VRING_BASE).state.num, 1);
	assert_false(front.device->active);
	front_end_start(&front);
	assert_true(front.device->active);
}

static void a_device_that_was_paused_repeats_its_last_interrupt(void **unused)
{
	bh_auto(bh_closep) int call_fd = eventfd(0, EFD_NONBLOCK);
	struct bh_err err;
	eventfd_t calls;

	front_end_send_number(&front, VHOST_USER_SET_VRING_CALL, 1, call_fd);
	front_end_start(&front);
	assert_int_equal(vhost_user_pause(front.back_end, &err), 0);
	front_end_send_number(&front, VHOST_USER_GET_VRING_BASE, 1, -1);
	take_reply(VHOST_USER_GET_VRING_BASE);
	assert_int_equal(eventfd_read(call_fd, &calls), -1);
	front_end_start(&front);
	assert_int_equal(eventfd_read(call_fd, &calls), 0);
}

static void memory_under_a_running_device_can_grow_but_not_move(void **unused)
{
	front_end_start(&front);
	front_end_share(&front, (struct vhost_user_region){ 0, FRONT_RAM_BYTES, FRONT_ADDRESS });
	front_end_share(&front, (struct vhost_user_region){ BH_GIB, 0x1000, 0x1000 });
	assert_true(front.device->active);
	front_end_share(&front, (struct vhost_user_region){ 0, 0x1000, 0x2000 });
	assert_true(is_disconnected());
}

static void a_region_must_lie_within_its_file(void **unused)
{
	static const struct vhost_user_region regions[] = {
		{ 0, FRONT_RAM_BYTES + 1 },
		{ 0, 0x1000, 0, FRONT_RAM_BYTES },
		{ 0, 0x2000, 0, UINT64_MAX - 0xfff },
		{ UINT64_MAX - 0xfff, 0x2000 },
		{ 0, 0 },
	};

	for (size_t i = 0; i < bh_countof(regions); i++) {
		front_end_share(&front, regions[i]);
		assert_true(is_disconnected());
		front_end_close(&front);
		front_end_open(&front);
	}
}

static void a_message_that_makes_no_sense_ends_the_connection(void **unused)
{
	static const struct {
		struct vhost_user_header header;
		uint32_t words[10];
	} cases[] = {
		{ { 0, 1 } },
		{ { 1000, 1 } },
		{ { VHOST_USER_GET_FEATURES, 2 } },
		{ { VHOST_USER_GET_FEATURES, 1, UINT32_MAX } },
		{ { VHOST_USER_SET_FEATURES, 1, 4 } },
		{ { VHOST_USER_SET_MEM_TABLE, 1, 40 }, { 1 } },
		{ { VHOST_USER_SET_MEM_TABLE, 1, 40 }, { UINT32_MAX } },
		{ { VHOST_USER_SET_VRING_NUM, 1, 8 }, { VSOCK_DATA_QUEUES, 8 } },
		{ { VHOST_USER_SET_VRING_NUM, 1, 8 }, { 0, 0x10008 } },
		{ { VHOST_USER_SET_VRING_ADDR, 1, 40 } },
		{ { VHOST_USER_SET_VRING_KICK, 1, 8 } },
		{ { VHOST_USER_GET_CONFIG, 1, 12 }, { UINT32_MAX, 2 } },
		{ { VHOST_USER_GET_CONFIG, 1, 12 }, { 0, VHOST_USER_CONFIG_MAX + 1 } },
	};

	for (size_t i = 0; i < bh_countof(cases); i++) {
		front_end_start(&front);
		front_end_write(&front, &cases[i].header, sizeof(cases[i].header), -1);
		front_end_write(&front, cases[i].words,
				bh_min(cases[i].header.size, sizeof(cases[i].words)), -1);
		if (!is_disconnected())
			fail_msg("case %zu was accepted", i);
		front_end_close(&front);
		front_end_open(&front);
	}
}

static void a_front_end_that_reads_no_reply_cannot_block_us(void **unused)
{
	for (int i = 0; !is_disconnected(); i++) {
		assert_in_range(i, 0, 100000);
		front_end_send(&front, VHOST_USER_GET_FEATURES, "", 0, -1);
	}
}

static void a_ring_may_be_larger_than_the_device_would_offer(void **unused)
{
	front_end_start(&front);
	front_end_send_number(&front, VHOST_USER_GET_VRING_BASE, 0, -1);
	front_end_send_number(&front, VHOST_USER_SET_VRING_NUM, (uint64_t)VIRTQUEUE_SIZE_MAX << 32,
			      -1);
	for (uint64_t i = 0; i < VSOCK_DATA_QUEUES; i++)
		front_end_send_number(&front, VHOST_USER_SET_VRING_KICK, i, front.kick_fds[i]);
	assert_true(front.device->active);
}

static int failures;

static void count_failure(void)
{
	failures++;
}

static void the_owner_hears_of_a_device_that_cannot_start(void **unused)
{
	vhost_user_on_failure(front.back_end, count_failure);
	for (uint64_t i = 0; i < VSOCK_DATA_QUEUES; i++)
		front_end_send_number(&front, VHOST_USER_SET_VRING_KICK, i, front.kick_fds[i]);
	assert_int_equal(failures, 1);
}

#define front_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		front_test(a_message_may_arrive_a_byte_at_a_time),
		front_test(a_device_runs_from_its_last_kick_until_a_ring_is_taken_back),
		front_test(a_device_that_was_paused_repeats_its_last_interrupt),
		front_test(memory_under_a_running_device_can_grow_but_not_move),
		front_test(a_region_must_lie_within_its_file),
		front_test(a_message_that_makes_no_sense_ends_the_connection),
		front_test(a_front_end_that_reads_no_reply_cannot_block_us),
		front_test(a_ring_may_be_larger_than_the_device_would_offer),
		front_test(the_owner_hears_of_a_device_that_cannot_start),
	};

	bh_log_config.fd = -1;
	return cmocka_run_group_tests(tests, NULL, NULL);
}
