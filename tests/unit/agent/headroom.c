#include "unit.h"

#include "agent/memory/headroom.h"

/* A guest in which containers have room_mib between them. */
static struct memory_sample sample(uint64_t room_mib, uint64_t pinned_mib, uint64_t cache_mib)
{
	return (struct memory_sample){
		.total_bytes = (room_mib + 100) * BH_MIB,
		.available_bytes = (room_mib - pinned_mib) * BH_MIB,
		.used_bytes = (pinned_mib + cache_mib) * BH_MIB,
		.cache_bytes = cache_mib * BH_MIB,
	};
}

static bool lacks_memory(struct memory_sample now)
{
	return headroom_lacks_memory(&now, headroom_high_bytes(&now));
}

static void the_throttle_leaves_a_reserve_whatever_is_in_use(void **unused)
{
	for (uint64_t room_mib = 64; room_mib < 1 << 20; room_mib *= 2) {
		struct memory_sample empty = sample(room_mib, 0, 0);
		struct memory_sample full = sample(room_mib, room_mib / 2, room_mib / 4);
		uint64_t high_mib = headroom_high_bytes(&empty) / BH_MIB;

		assert_in_range(high_mib, room_mib / 4 * 3, room_mib / 8 * 7);
		assert_int_equal(headroom_high_bytes(&full) / BH_MIB, high_mib);
	}
}

static void memory_is_short_before_the_page_cache_is_gone(void **unused)
{
	assert_false(lacks_memory(sample(2000, 10, 1495)));
	assert_false(lacks_memory(sample(2000, 1100, 400)));
	assert_true(lacks_memory(sample(2000, 1150, 350)));
}

static void cache_that_the_kernel_fails_to_drop_is_a_shortage(void **unused)
{
	assert_true(lacks_memory(sample(2000, 900, 700)));
}

static void only_quick_refaults_are_a_shortage_of_cache(void **unused)
{
	struct memory_sample now = sample(2000, 100, 1400), since = now;

	for (int second = 0; second < 100; second++) {
		now.time_ms += 1000;
		now.refaulted_bytes += 10 * BH_MIB;
		assert_false(headroom_lacks_cache(&now, &since));
	}
	now.refaulted_bytes += 200 * BH_MIB;
	assert_true(headroom_lacks_cache(&now, &since));
	assert_false(headroom_lacks_cache(&now, &since));

	/* What was read again while the guest grew does not count against its new size. */
	now.refaulted_bytes += 200 * BH_MIB;
	now.total_bytes += BH_GIB;
	assert_false(headroom_lacks_cache(&now, &since));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_throttle_leaves_a_reserve_whatever_is_in_use),
		cmocka_unit_test(memory_is_short_before_the_page_cache_is_gone),
		cmocka_unit_test(cache_that_the_kernel_fails_to_drop_is_a_shortage),
		cmocka_unit_test(only_quick_refaults_are_a_shortage_of_cache),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
