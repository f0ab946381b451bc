#include <linux/virtio_mem.h>

#include "mmio_driver.h"
#include "virtio/balloon.h"
#include "virtio/mem.h"

#define REPORTS 2
#define PAGE ((size_t)4096)
#define REGION_GPA (4 * BH_GIB)
#define REGION_SIZE (2 * VIRTIO_MEM_SECTION_BYTES)
#define BLOCK(n) (REGION_GPA + (n)*VIRTIO_MEM_BLOCK_BYTES)

static uint8_t *region;

static void report(struct driver *d, uint64_t gpa, uint32_t size)
{
	driver_submit(d, REPORTS, &(struct vring_desc){ gpa, size, VRING_DESC_F_WRITE }, 1);
}

static void reported_pages_go_back_to_the_host_and_no_others(void **state)
{
	struct driver *d = *state;
	unsigned char resident[3];

	driver_start(d, virtio_balloon_new(d->loop));
	memset(d->ram + BH_MIB, 1, 3 * PAGE);
	report(d, BH_MIB + PAGE, PAGE);
	assert_int_equal(mincore(d->ram + BH_MIB, 3 * PAGE, resident), 0);
	assert_memory_equal(resident, "\1\0\1", 3);
}

static void a_report_of_part_of_a_page_or_past_ram_frees_nothing(void **state)
{
	struct driver *d = *state;

	driver_start(d, virtio_balloon_new(d->loop));
	memset(d->ram + RAM_SIZE - 2 * PAGE, 1, 2 * PAGE);
	report(d, RAM_SIZE - 2 * PAGE, 1);
	report(d, RAM_SIZE - 2 * PAGE + 1, PAGE);
	report(d, RAM_SIZE - PAGE, 2 * PAGE);
	assert_null(memchr(d->ram + RAM_SIZE - 2 * PAGE, 0, 2 * PAGE));
}

static void start_mem(struct driver *d, unsigned offered_blocks)
{
	region = region ?: map_private(REGION_SIZE);
	driver_start(d, virtio_mem_new(d->loop, &(struct guest_mem_region){ REGION_GPA, REGION_SIZE,
									    region }));
	virtio_mem_offer(d->mmio.device, offered_blocks * VIRTIO_MEM_BLOCK_BYTES);
}

static struct virtio_mem_resp send_request(struct driver *d, struct virtio_mem_req request,
					   uint32_t size)
{
	struct virtio_mem_resp *response = (void *)(d->ram + BUFFERS_GPA + PAGE);
	const struct vring_desc chain[] = {
		{ BUFFERS_GPA, size, VRING_DESC_F_NEXT, 1 },
		{ BUFFERS_GPA + PAGE, sizeof(*response), VRING_DESC_F_WRITE },
	};

	memcpy(d->ram + BUFFERS_GPA, &request, sizeof(request));
	memset(response, 0xff, sizeof(*response));
	driver_submit(d, 0, chain, 2);
	return *response;
}

static struct virtio_mem_resp ask(struct driver *d, uint16_t type, uint64_t gpa, uint16_t count)
{
	struct virtio_mem_req request = { type, .u.plug = { gpa, count } };

	return send_request(d, request, sizeof(request));
}

#define config(d, field) \
	load_sized(d, VIRTIO_MMIO_CONFIG + offsetof(struct virtio_mem_config, field), 8)

static void the_guest_takes_what_is_offered_and_no_more(void **state)
{
	struct driver *d = *state;

	start_mem(d, 3);
	assert_true(load(d, VIRTIO_MMIO_INTERRUPT_STATUS) & VIRTIO_MMIO_INT_CONFIG);
	assert_int_equal(config(d, requested_size), 3 * VIRTIO_MEM_BLOCK_BYTES);
	assert_int_equal(config(d, usable_region_size), VIRTIO_MEM_SECTION_BYTES);
	assert_int_equal(ask(d, VIRTIO_MEM_REQ_PLUG, BLOCK(0), 2).type, VIRTIO_MEM_RESP_ACK);
	assert_int_equal(ask(d, VIRTIO_MEM_REQ_PLUG, BLOCK(2), 2).type, VIRTIO_MEM_RESP_NACK);
	assert_int_equal(ask(d, VIRTIO_MEM_REQ_PLUG, BLOCK(1), 1).type, VIRTIO_MEM_RESP_ERROR);
	assert_int_equal(config(d, plugged_size), 2 * VIRTIO_MEM_BLOCK_BYTES);
	assert_int_equal(ask(d, VIRTIO_MEM_REQ_STATE, BLOCK(0), 2).u.state.state,
			 VIRTIO_MEM_STATE_PLUGGED);
	assert_int_equal(ask(d, VIRTIO_MEM_REQ_STATE, BLOCK(1), 2).u.state.state,
			 VIRTIO_MEM_STATE_MIXED);
	assert_int_equal(ask(d, VIRTIO_MEM_REQ_STATE, BLOCK(2), 2).u.state.state,
			 VIRTIO_MEM_STATE_UNPLUGGED);
}

static void unplugged_blocks_go_back_to_the_host(void **state)
{
	struct driver *d = *state;

	start_mem(d, 2);
	ask(d, VIRTIO_MEM_REQ_PLUG, BLOCK(0), 2);
	region[0] = region[VIRTIO_MEM_BLOCK_BYTES] = 1;
	assert_int_equal(ask(d, VIRTIO_MEM_REQ_UNPLUG, BLOCK(0), 3).type, VIRTIO_MEM_RESP_ERROR);
	assert_int_equal(ask(d, VIRTIO_MEM_REQ_UNPLUG, BLOCK(0), 1).type, VIRTIO_MEM_RESP_ACK);
	assert_true(region[0] == 0 && region[VIRTIO_MEM_BLOCK_BYTES] == 1);
	assert_int_equal(ask(d, VIRTIO_MEM_REQ_UNPLUG_ALL, 0, 0).type, VIRTIO_MEM_RESP_ACK);
	assert_int_equal(region[VIRTIO_MEM_BLOCK_BYTES], 0);
	assert_int_equal(config(d, plugged_size), 0);
}

static void malformed_requests_are_errors(void **state)
{
	static const struct virtio_mem_req_plug ranges[] = {
		{ BLOCK(0), 0 },
		{ BLOCK(0) + 1, 1 },
		{ BLOCK(-1), 2 },
		{ BLOCK(63), 2 },
		{ BLOCK(64), 1 },
		{ 0, UINT16_MAX },
		{ -VIRTIO_MEM_BLOCK_BYTES, 2 },
	};
	struct driver *d = *state;

	start_mem(d, 64);
	for (size_t i = 0; i < bh_countof(ranges); i++)
		assert_int_equal(
			ask(d, VIRTIO_MEM_REQ_PLUG, ranges[i].addr, ranges[i].nb_blocks).type,
			VIRTIO_MEM_RESP_ERROR);
	assert_int_equal(ask(d, 99, BLOCK(0), 1).type, VIRTIO_MEM_RESP_ERROR);
	assert_int_equal(
		send_request(d, (struct virtio_mem_req){ .u.plug = { BLOCK(0), 1 } }, 20).type,
		VIRTIO_MEM_RESP_ERROR);
	assert_int_equal(config(d, plugged_size), 0);
}

static void plugged_blocks_stay_so_in_a_restored_machine(void **state)
{
	bh_auto(bh_buf_free) struct bh_buf saved = { 0 };
	struct driver *d = *state;
	struct bh_err err;

	start_mem(d, 3);
	assert_int_equal(ask(d, VIRTIO_MEM_REQ_PLUG, BLOCK(1), 2).type, VIRTIO_MEM_RESP_ACK);
	assert_int_equal(virtio_mmio_pause(&d->mmio, &err), 0);
	virtio_mmio_save(&d->mmio, &saved);
	driver_unplug(d);
	driver_plug(d, virtio_mem_new(d->loop, &(struct guest_mem_region){ REGION_GPA, REGION_SIZE,
									   region }));
	virtio_mem_offer(d->mmio.device, 3 * VIRTIO_MEM_BLOCK_BYTES);
	assert_int_equal(
		virtio_mmio_restore(&d->mmio, &(struct bh_reader){ saved.data, saved.size }, &err),
		0);
	assert_int_equal(config(d, plugged_size), 2 * VIRTIO_MEM_BLOCK_BYTES);
	assert_int_equal(ask(d, VIRTIO_MEM_REQ_STATE, BLOCK(1), 2).u.state.state,
			 VIRTIO_MEM_STATE_PLUGGED);
	assert_int_equal(ask(d, VIRTIO_MEM_REQ_PLUG, BLOCK(0), 1).type, VIRTIO_MEM_RESP_ACK);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		driver_test(reported_pages_go_back_to_the_host_and_no_others),
		driver_test(a_report_of_part_of_a_page_or_past_ram_frees_nothing),
		driver_test(the_guest_takes_what_is_offered_and_no_more),
		driver_test(unplugged_blocks_go_back_to_the_host),
		driver_test(malformed_requests_are_errors),
		driver_test(plugged_blocks_stay_so_in_a_restored_machine),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
