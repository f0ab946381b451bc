#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "unit.h"
#include "vmm/kvm/extents.h"

#define SIZE (16 * BH_MIB)
#define CHUNK (2 * BH_MIB)
#define PAGE UINT64_C(4096)

static uint8_t *original, *clone;
static struct bh_buf list;
static struct bh_err err;
static int fd;

static uint8_t *new_ram(void)
{
	return mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static int set_up(void **unused)
{
	bh_auto(bh_closep) int pagemap_fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);

	original = new_ram();
	clone = new_ram();
	madvise(original, SIZE, MADV_NOHUGEPAGE);
	original[0] = original[3 * PAGE - 1] = original[8 * BH_MIB + 77] = original[SIZE - 1] = 1;
	fd = memfd_create("memory", MFD_CLOEXEC);
	return extents_save(original, SIZE, pagemap_fd, fd, &list, &err);
}

static int tear_down(void **unused)
{
	bh_buf_free(&list);
	return munmap(original, SIZE) | munmap(clone, SIZE) | close(fd);
}

static int restore(bool share)
{
	return extents_restore(clone, SIZE, fd, share, &(struct bh_reader){ list.data, list.size },
			       &err);
}

static void a_clone_equals_the_original_and_never_changes_the_file(void **unused)
{
	struct stat before, after;

	fstat(fd, &before);
	assert_int_equal(restore(true), 0);
	assert_int_equal(memcmp(clone, original, SIZE), 0);
	memset(clone, 2, SIZE);
	fstat(fd, &after);
	assert_int_equal(after.st_blocks, before.st_blocks);
	assert_int_equal(lseek(fd, 4 * BH_MIB, SEEK_DATA), 8 * BH_MIB);
	assert_int_equal(pread(fd, clone, SIZE, 0), SIZE);
	assert_int_equal(memcmp(clone, original, SIZE), 0);
}

static void without_sharing_no_page_is_the_files(void **unused)
{
	assert_int_equal(restore(false), 0);
	assert_int_equal(memcmp(clone, original, SIZE), 0);
	assert_int_equal(ftruncate(fd, 0), 0);
	assert_int_equal(clone[SIZE - 1], 1);
}

static void memory_that_was_never_touched_is_not_read(void **unused)
{
	unsigned char resident[2 * CHUNK / PAGE];

	assert_int_equal(mincore(original + 2 * CHUNK, 2 * CHUNK, resident), 0);
	assert_null(memchr(resident, 1, sizeof(resident)));
}

static void a_short_file_is_refused(void **unused)
{
	assert_int_equal(ftruncate(fd, SIZE - PAGE), 0);
	assert_int_equal(restore(true), -EBADMSG);
}

static void extents_outside_ram_are_refused(void **unused)
{
	static const uint64_t bad[][2] = {
		{ SIZE, CHUNK },   { CHUNK, SIZE }, { -CHUNK, 2 * CHUNK },
		{ CHUNK, -CHUNK }, { 1, CHUNK },    { 0, 1 },
	};

	list.size--;
	assert_int_equal(restore(true), -EBADMSG);
	list.size++;
	for (size_t i = 0; i < bh_countof(bad); i++) {
		memcpy(list.data, bad[i], sizeof(bad[i]));
		assert_int_equal(restore(true), -EBADMSG);
	}
}

#define extents_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		extents_test(a_clone_equals_the_original_and_never_changes_the_file),
		extents_test(without_sharing_no_page_is_the_files),
		extents_test(memory_that_was_never_touched_is_not_read),
		extents_test(a_short_file_is_refused),
		extents_test(extents_outside_ram_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
