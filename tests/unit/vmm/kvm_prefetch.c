#include <sys/mman.h>

#include "base/alloc.h"
#include "base/file.h"
#include "unit.h"
#include "vmm/kvm/prefetch.h"

#define PAGE UINT64_C(4096)
#define PAGES (2 * PREFETCH_COPIED_MAX)
#define GPA (4 * BH_GIB)

static struct guest_mem mem;
static uint64_t bitmap[PAGES / 64];
static struct bh_buf lists;
static uint8_t *ram;

static int set_up(void **unused)
{
	struct bh_err err;

	ram = mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	madvise(ram, PAGES * PAGE, MADV_NOHUGEPAGE);
	mem = (struct guest_mem){ 0 };
	memset(bitmap, 0, sizeof(bitmap));
	return guest_mem_add(&mem, GPA, PAGES * PAGE, ram, &err);
}

static int tear_down(void **unused)
{
	bh_buf_free(&lists);
	return munmap(ram, PAGES * PAGE);
}

static void mark(size_t page)
{
	bitmap[page / 64] |= UINT64_C(1) << page % 64;
}

static void add_list(uint64_t gpa)
{
	prefetch_add_pages(&lists, gpa, bitmap, PAGES);
	prefetch_end_list(&lists);
}

static bool is_present(size_t page)
{
	unsigned char state = 0;

	assert_int_equal(mincore(ram + page * PAGE, PAGE, &state), 0);
	return state & 1;
}

static size_t count_present(void)
{
	size_t count = 0;

	for (size_t page = 0; page < PAGES; page++)
		count += is_present(page);
	return count;
}

static void only_the_first_list_is_copied(void **unused)
{
	static const size_t written[] = { 0, 2, 63, 64, 65, PAGES - 1 };
	struct bh_reader reader;
	size_t first_size;

	for (size_t i = 0; i < bh_countof(written); i++)
		mark(written[i]);
	add_list(GPA);
	first_size = lists.size;
	mark(1000);
	add_list(GPA);

	reader = (struct bh_reader){ lists.data, lists.size };
	prefetch_copy(&mem, &reader);
	for (size_t i = 0; i < bh_countof(written); i++)
		assert_true(is_present(written[i]));
	assert_int_equal(count_present(), bh_countof(written));
	assert_int_equal(reader.left, lists.size - first_size);
}

static void a_long_list_cannot_make_every_clone_large(void **unused)
{
	memset(bitmap, 0xf7, sizeof(bitmap));
	add_list(GPA);
	prefetch_copy(&mem, &(struct bh_reader){ lists.data, lists.size });
	assert_in_range(count_present(), PREFETCH_COPIED_MAX - 7, PREFETCH_COPIED_MAX);
}

static void pages_outside_ram_and_a_cut_list_are_skipped(void **unused)
{
	mark(1);
	mark(PAGES - 1);
	prefetch_add_pages(&lists, UINT64_MAX - PAGE, bitmap, 2);
	add_list(GPA + PAGE);
	prefetch_copy(&mem, &(struct bh_reader){ lists.data, lists.size - 3 });
	assert_true(is_present(2));
	assert_int_equal(count_present(), 1);
}

static int save_working_set(struct bh_err *err)
{
	bh_auto(bh_closep) int pagemap_fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
	bh_auto(bh_closep) int fd = memfd_create("lists", MFD_CLOEXEC);
	int result = prefetch_save_working_set(&mem, pagemap_fd, fd, err);

	lseek(fd, 0, SEEK_SET);
	return result ?: bh_read_fd(fd, BH_MIB, &lists, err);
}

static void a_working_set_has_written_pages_in_both_lists_and_read_ones_in_the_second(void **unused)
{
	bh_auto(bh_closep) int fd = memfd_create("layer", MFD_CLOEXEC);
	const uint64_t written[] = { GPA + 7 * PAGE, 2 * PAGE },
		       was_read[] = { GPA + 99 * PAGE, PAGE };
	const uint64_t expected[] = { written[0], written[1],  0,	    0, written[0],
				      written[1], was_read[0], was_read[1], 0, 0 };
	struct bh_err err;

	assert_int_equal(ftruncate(fd, PAGE), 0);
	assert_ptr_equal(mmap(ram + 99 * PAGE, PAGE, PROT_READ, MAP_PRIVATE | MAP_FIXED, fd, 0),
			 ram + 99 * PAGE);
	ram[7 * PAGE] = ram[8 * PAGE] = ram[99 * PAGE] + 1;

	assert_int_equal(save_working_set(&err), 0);
	assert_int_equal(lists.size, sizeof(expected));
	assert_memory_equal(lists.data, expected, sizeof(expected));
}

static void a_guest_that_has_got_to_work_lists_nothing(void **unused)
{
	struct bh_err err;

	memset(ram, 1, (PREFETCH_WORKING_SET_COPIED_MAX + 1) * PAGE);
	assert_int_equal(save_working_set(&err), -E2BIG);
}

#define prefetch_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

static void only_listed_copies_that_equal_the_original_are_dropped(void **unused)
{
	bh_auto(bh_freep) uint8_t *original = bh_alloc(PAGES, PAGE);
	const struct ram machine = { .mem = mem, .base = ram, .size = PAGES * PAGE };

	for (size_t page = 0; page < 4; page++)
		ram[page * PAGE] = 0;
	ram[2 * PAGE - 1] = 1;
	for (size_t page = 0; page < 3; page++)
		mark(page);
	add_list(GPA);
	prefetch_drop_unchanged(&machine, original, &(struct bh_reader){ lists.data, lists.size });
	assert_int_equal(count_present(), 2);
	assert_true(is_present(1) && is_present(3));
	assert_int_equal(ram[2 * PAGE - 1], 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		prefetch_test(only_the_first_list_is_copied),
		cmocka_unit_test_setup_teardown(
			only_listed_copies_that_equal_the_original_are_dropped, set_up, tear_down),
		prefetch_test(a_long_list_cannot_make_every_clone_large),
		prefetch_test(pages_outside_ram_and_a_cut_list_are_skipped),
		prefetch_test(
			a_working_set_has_written_pages_in_both_lists_and_read_ones_in_the_second),
		prefetch_test(a_guest_that_has_got_to_work_lists_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
