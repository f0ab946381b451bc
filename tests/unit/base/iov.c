#include "base/iov.h"

#include "unit.h"

static void every_range_is_copied_and_sliced_as_from_one_buffer(void **unused)
{
	char text[] = "abcdefg";
	const struct iovec iov[] = {
		{ text, 2 }, { text + 2, 0 }, { text + 2, 4 }, { text + 6, 1 }
	};

	for (size_t offset = 0; offset <= 8; offset++) {
		for (size_t size = 0; size <= 8; size++) {
			size_t start = bh_min(offset, 7u), expected = bh_min(size, 7 - start);
			struct iovec slice[3];
			char out[8];

			assert_int_equal(iov_gather(iov, 4, offset, out, size), expected);
			assert_memory_equal(out, text + start, expected);
			assert_int_equal(iov_size(slice, iov_slice(iov, 4, offset, size, slice, 3)),
					 expected);
		}
	}
	assert_int_equal(iov_scatter(iov, 4, 1, "123456789", 9), 6);
	assert_string_equal(text, "a123456");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_range_is_copied_and_sliced_as_from_one_buffer),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
