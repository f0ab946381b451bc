#include "base/log.h"
#include "ring.h"
#include "unit.h"

#define NEXT VRING_DESC_F_NEXT
#define WRITE VRING_DESC_F_WRITE
#define INDIRECT VRING_DESC_F_INDIRECT
#define DATA GUEST_BUFFERS_GPA
#define TABLE (DATA + 0x1001) /* an indirect table need not be aligned */
#define END (GUEST_GPA + GUEST_BYTES)

static struct guest *guest;
static struct ring *ring;
static struct virtqueue *queue;
static struct iovec iov[8];
static struct virtqueue_chain chain;
static struct bh_err err;

static int set_up(void **unused)
{
	guest = guest_new();
	ring = &guest->rings[0];
	return virtqueue_new(&ring->config, &queue, &err);
}

static int tear_down(void **unused)
{
	virtqueue_free(queue);
	guest_free(guest);
	return 0;
}

static void remake_queue(void)
{
	virtqueue_free(queue);
	assert_int_equal(virtqueue_new(&ring->config, &queue, &err), 0);
}

static bool pop(void)
{
	return virtqueue_pop(queue, iov, bh_countof(iov), &chain);
}

static void memory_is_reached_only_within_one_region(void **unused)
{
	struct guest_mem *mem = &guest->mem;
	uint8_t next[16];

	assert_int_equal(guest_mem_add(mem, END, sizeof(next), next, &err), 0);
	assert_ptr_equal(guest_mem_at(mem, END - 1, 1), guest->ram + GUEST_BYTES - 1);
	assert_ptr_equal(guest_mem_at(mem, END, 16), next);
	assert_null(guest_mem_at(mem, END - 1, 2));
	assert_null(guest_mem_at(mem, GUEST_GPA - 1, 2));
	assert_null(guest_mem_at(mem, GUEST_GPA + 1, UINT64_MAX));
	assert_null(guest_mem_at(mem, UINT64_MAX, 2));
	assert_int_equal(guest_mem_add(mem, END + 15, 16, next, &err), -EINVAL);
	assert_int_equal(guest_mem_add(mem, UINT64_MAX - 3, 16, next, &err), -EINVAL);
	assert_int_equal(guest_mem_add(mem, 0, 0, next, &err), -EINVAL);
}

static void bad_layouts_are_refused(void **unused)
{
	static const struct virtqueue_layout layouts[] = {
		{ DATA, DATA, DATA, 0 },       { DATA, DATA, DATA, 12 },
		{ DATA, DATA, DATA, 32 },      { DATA + 8, DATA, DATA, 16 },
		{ DATA, DATA + 1, DATA, 16 },  { DATA, DATA, DATA + 2, 16 },
		{ END - 240, DATA, DATA, 16 }, { DATA, END - 36, DATA, 16 },
		{ DATA, DATA, END - 132, 16 }, { UINT64_MAX - 15, DATA, DATA, 16 },
	};

	for (size_t i = 0; i < bh_countof(layouts); i++) {
		struct virtqueue *refused = NULL;

		ring->config.layout = layouts[i];
		assert_true(virtqueue_new(&ring->config, &refused, &err) < 0);
		assert_null(refused);
	}
}

static void a_chain_may_end_in_an_indirect_table(void **unused)
{
	const struct vring_desc table[] = {
		{ DATA + 3, 2, NEXT, 2 },
		{ DATA + 100, 50, WRITE },
		{ 0, 0, NEXT, 1 },
	};
	char text[8] = "";

	memcpy(guest_at(guest, DATA), "hello", 5);
	memcpy(guest_at(guest, TABLE), table, sizeof(table));
	ring->desc[5] = (struct vring_desc){ DATA, 3, NEXT, 9 };
	ring->desc[9] = (struct vring_desc){ TABLE, sizeof(table), INDIRECT };
	ring_offer_head(ring, 5);

	assert_true(pop());
	assert_int_equal(chain.head, 5);
	assert_int_equal(iov_read(&chain.readable, text, sizeof(text)), 5);
	assert_string_equal(text, "hello");
	assert_int_equal(chain.writable.size, 50);
	assert_ptr_equal(chain.writable.iov->iov_base, guest_at(guest, DATA + 100));
	assert_false(pop());
}

static void a_malformed_chain_breaks_the_queue_for_good(void **unused)
{
	static const struct {
		struct vring_desc direct[2], table[2];
	} cases[] = {
		{ { { END - 1, 2 } } },
		{ { { UINT64_MAX, 2 } } },
		{ { { DATA, 1, NEXT, GUEST_RING_SIZE } } },
		{ { { DATA, 1, NEXT, 0 } } },
		{ { { DATA, 0, NEXT, 1 }, { DATA, 0, NEXT, 0 } } },
		{ { { DATA, 1, WRITE | NEXT, 1 }, { DATA, 1 } } },
		{ { { TABLE, 0, INDIRECT } } },
		{ { { TABLE, 17, INDIRECT } } },
		{ { { TABLE, 16 * (VIRTQUEUE_SIZE_MAX + 1), INDIRECT } } },
		{ { { END - 16, 32, INDIRECT } } },
		{ { { TABLE, 16, INDIRECT | NEXT, 1 } } },
		{ { { TABLE, 16, INDIRECT } }, { { TABLE, 16, INDIRECT } } },
		{ { { TABLE, 16, INDIRECT } }, { { DATA, 1, NEXT, 1 } } },
		{ { { TABLE, 32, INDIRECT } }, { { DATA, 0, NEXT, 1 }, { DATA, 0, NEXT, 0 } } },
	};

	ring_offer_head(ring, 0);
	for (size_t i = 0; i < bh_countof(cases); i++) {
		remake_queue();
		memcpy(ring->desc, cases[i].direct, sizeof(cases[i].direct));
		memcpy(guest_at(guest, TABLE), cases[i].table, sizeof(cases[i].table));
		if (pop())
			fail_msg("case %zu was accepted", i);
		ring->desc[0] = (struct vring_desc){ DATA, 1 };
		assert_false(pop());
	}
}

static void a_bad_head_or_index_yields_nothing(void **unused)
{
	ring_offer_head(ring, GUEST_RING_SIZE);
	assert_false(pop());

	remake_queue();
	ring->avail->ring[0] = 0;
	ring->avail->idx = GUEST_RING_SIZE + 1;
	assert_false(virtqueue_pending(queue));
}

static void indirect_tables_must_be_negotiated(void **unused)
{
	ring->config.features &= ~(UINT64_C(1) << VIRTIO_RING_F_INDIRECT_DESC);
	remake_queue();
	ring->desc[0] = (struct vring_desc){ TABLE, 16, INDIRECT };
	ring_offer_head(ring, 0);
	assert_false(pop());
}

static void chains_appear_together_at_the_flush(void **unused)
{
	for (int i = 0; i < 2; i++) {
		ring_offer(guest, ring, NULL, 10);
		assert_true(pop());
		virtqueue_push(queue, chain.head, 7);
	}
	assert_null(ring_take(ring));
	virtqueue_flush(queue);
	assert_int_equal(ring_take(ring)->len, 7);
	assert_int_equal(ring_take(ring)->id, 1);
	assert_int_equal(ring->interrupts, 1);
}

static void round_trip(void)
{
	ring_offer(guest, ring, "x", 1);
	assert_true(pop());
	virtqueue_push(queue, chain.head, 0);
	virtqueue_flush(queue);
}

static void event_indexes_are_honoured_across_their_wrap(void **unused)
{
	ring->config.layout.next_avail = ring->avail->idx = UINT16_MAX - 1;
	remake_queue();
	ring->avail->ring[GUEST_RING_SIZE] = 0; /* interrupt when entry 0 is used */
	round_trip();
	round_trip();
	assert_int_equal(ring->interrupts, 0);
	round_trip();
	round_trip();
	assert_int_equal(ring->interrupts, 1);
	assert_false(pop());
	assert_int_equal(ring->used->ring[GUEST_RING_SIZE].id, 2); /* kick for entry 2 */
}

static void without_event_indexes_a_flag_stops_interrupts(void **unused)
{
	ring->config.features &= ~(UINT64_C(1) << VIRTIO_RING_F_EVENT_IDX);
	remake_queue();
	round_trip();
	round_trip();
	ring->avail->flags = VRING_AVAIL_F_NO_INTERRUPT;
	round_trip();
	assert_int_equal(ring->interrupts, 2);
}

static void a_saved_queue_resumes_where_it_stopped(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf saved = { 0 };
	struct virtqueue_layout layout;
	struct bh_reader reader;

	round_trip();
	ring_offer(guest, ring, "y", 1);
	assert_true(pop());
	virtqueue_unpop(queue, 1);
	layout = virtqueue_layout(queue);
	virtqueue_layout_save(&layout, &saved);

	reader = (struct bh_reader){ saved.data, saved.size };
	virtqueue_layout_load(&ring->config.layout, &reader);
	assert_false(reader.overrun);
	remake_queue();
	assert_true(pop());
	assert_int_equal(chain.head, 1);
}

static void spans_are_cut_across_their_pieces(void **unused)
{
	char text[] = "abc|def|ghi";
	struct iovec pieces[] = { { text, 3 }, { text + 4, 3 }, { text + 8, 3 } };
	struct iov_span span = { pieces, 3, 9 };

	assert_int_equal(iov_skip(&span, 2), 2);
	iov_truncate(&span, 3);
	assert_int_equal(iov_write(&span, "12345", 5), 3);
	assert_string_equal(text, "ab1|23f|ghi");
	assert_int_equal(span.size + span.count, 0);
}

#define queue_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		queue_test(memory_is_reached_only_within_one_region),
		queue_test(bad_layouts_are_refused),
		queue_test(a_chain_may_end_in_an_indirect_table),
		queue_test(a_malformed_chain_breaks_the_queue_for_good),
		queue_test(a_bad_head_or_index_yields_nothing),
		queue_test(indirect_tables_must_be_negotiated),
		queue_test(chains_appear_together_at_the_flush),
		queue_test(event_indexes_are_honoured_across_their_wrap),
		queue_test(without_event_indexes_a_flag_stops_interrupts),
		queue_test(a_saved_queue_resumes_where_it_stopped),
		cmocka_unit_test(spans_are_cut_across_their_pieces),
	};

	bh_log_config.fd = -1;
	return cmocka_run_group_tests(tests, NULL, NULL);
}
