/* Files that the guest may have mapped: what it writes back, and what it is told meanwhile. */
#include <fcntl.h>

#include "kernel.h"
#include "protocol/fs_locate.h"
#include "unit.h"

#define PAGE UINT64_C(4096)

struct file {
	uint64_t node, handle;
};

static struct file open_to_map(const char *path)
{
	struct file file = { walk(path) };

	assert_int_equal(open_node(file.node, O_RDWR, &file.handle), 0);
	return file;
}

/* Reads a page into the guest's cache, as a fault does. */
static void fault(struct file file, uint64_t offset, char page[static PAGE])
{
	struct reply *reply = ask(FUSE_READ, file.node, ARGS(read, file.handle, offset, PAGE));

	assert_int_equal(reply->error, 0);
	memset(page, 0, PAGE);
	memcpy(page, reply->text, reply->size);
}

static int write_back(struct file file, uint64_t offset, const char *page, uint32_t size)
{
	return ask(FUSE_WRITE, file.node, ARGS(write, file.handle, offset, size, FUSE_WRITE_CACHE),
		   .data = page, .data_size = size)
		->error;
}

static int64_t seek(struct file file, uint64_t offset, uint32_t whence)
{
	struct reply *reply = ask(FUSE_LSEEK, file.node, ARGS(lseek, file.handle, offset, whence));

	return reply->error ?: (int64_t)((struct fuse_lseek_out *)reply->text)->offset;
}

static struct fs_write_back_status status_of(uint32_t container)
{
	struct fs_write_back_status status;

	fs_server_write_back_status(server, container, &status);
	return status;
}

/* Makes and opens the file "f", which holds "abcdef", and reads its page. */
static struct file map_abcdef(char page[static PAGE])
{
	struct file file;

	assert_true(host("printf abcdef >f"));
	file = open_to_map("f");
	fault(file, 0, page);
	return file;
}

static void a_write_back_keeps_what_the_host_wrote_to_the_same_page(void **unused)
{
	char page[PAGE];
	struct file file = map_abcdef(page);

	assert_true(host("printf aHcdef 1<>f"));
	page[0] = page[2] = 'G';
	assert_int_equal(write_back(file, 0, page, 6), 0);
	assert_true(host("test $(cat f) = GHGdef; printf I 1<>f"));
	page[2] = 'c';
	assert_int_equal(write_back(file, 0, page, 6), 0);
	assert_true(host("test $(cat f) = IHcdef"));
}

static void a_store_can_undo_the_guests_own_write(void **unused)
{
	char page[PAGE];
	struct file file = map_abcdef(page);

	assert_int_equal(write_text(file.node, file.handle, "XY"), 0);
	page[1] = 'Y';
	assert_int_equal(write_back(file, 0, page, 6), 0);
	assert_true(host("test $(cat f) = aYcdef"));
}

static void a_store_can_undo_a_truncation(void **unused)
{
	char page[PAGE];
	struct file file = map_abcdef(page);

	for (uint64_t size = 2; size <= 6; size += 4)
		assert_int_equal(
			ask(FUSE_SETATTR, file.node, ARGS(setattr, FATTR_SIZE, .size = size))
				->error,
			0);
	assert_int_equal(write_back(file, 0, page, 6), 0);
	assert_true(host("test $(cat f) = abcdef"));
}

static void a_write_back_does_not_lengthen_a_file_that_the_host_cut(void **unused)
{
	char page[PAGE];
	struct file file = map_abcdef(page);

	assert_true(host("truncate -s 2 f"));
	page[0] = page[5] = 'G';
	assert_int_equal(write_back(file, 0, page, 6), 0);
	assert_true(host("printf Gb | cmp - f"));
}

/* Reads a page of every 64 KiB but the first, which pushes out the oldest copies. */
static void fault_up_to(struct file file, uint64_t end)
{
	char page[PAGE];

	for (uint64_t offset = 16 * PAGE; offset < end; offset += 16 * PAGE)
		fault(file, offset, page);
}

/* Makes and opens a large file "f", and reads its first page, of which the server keeps no copy. */
static struct file map_without_a_copy(char page[static PAGE])
{
	struct file file;

	assert_true(host("yes | head -c 20M >f"));
	file = open_to_map("f");
	fault(file, 0, page);
	fault_up_to(file, 20 * BH_MIB);
	return file;
}

static void without_a_copy_a_page_that_both_changed_fails_and_no_other(void **unused)
{
	char first[PAGE], second[PAGE];
	struct file file;

	assert_true(host("mkdir -p 1/root; yes | head -c 20M >1/root/f"));
	file = open_to_map("1/root/f");
	fault(file, 0, first);
	fault(file, PAGE, second);
	fault_up_to(file, 20 * BH_MIB);
	assert_true(host("printf H 1<>1/root/f"));
	first[2] = second[2] = 'G';
	assert_int_equal(write_back(file, PAGE, second, PAGE), 0);
	assert_int_equal(write_back(file, 0, first, PAGE), -EIO);
	assert_true(host("test $(tr -d 'y\\n' <1/root/f) = HG"));
	assert_int_equal(status_of(1).failures.code, ESTALE);
}

static void without_a_copy_a_write_to_part_of_a_page_hides_no_change(void **unused)
{
	char page[PAGE];
	struct file file = map_without_a_copy(page);

	assert_int_equal(write_text(file.node, file.handle, "W"), 0);
	assert_true(host("printf WH 1<>f"));
	page[0] = 'W';
	page[2] = 'G';
	assert_int_equal(write_back(file, 0, page, PAGE), 0);
	assert_true(host("test $(head -c 3 f) = WHG"));

	/* If the host comes first, the page as the guest had it cannot be found again. */
	fault(file, 0, page);
	fault_up_to(file, 20 * BH_MIB);
	assert_true(host("printf WI 1<>f"));
	assert_int_equal(write_text(file.node, file.handle, "X"), 0);
	page[0] = 'X';
	page[2] = 'F';
	assert_int_equal(write_back(file, 0, page, PAGE), -EIO);
	assert_true(host("test $(head -c 3 f) = XIG"));
}

static void without_a_copy_a_truncation_within_a_page_fails_no_store(void **unused)
{
	char page[PAGE];
	struct file file = map_without_a_copy(page);

	assert_int_equal(ask(FUSE_SETATTR, file.node, ARGS(setattr, FATTR_SIZE, .size = 3))->error,
			 0);
	page[1] = 'G';
	assert_int_equal(write_back(file, 0, page, 3), 0);
	assert_true(host("test $(cat f) = yGy"));
}

static void a_page_that_is_not_remembered_fails_once_the_host_has_written(void **unused)
{
	struct file file, small;
	char page[PAGE];

	assert_true(host("truncate -s 9G f; printf abc >small"));
	file = open_to_map("f");
	fault_up_to(file, 8 * BH_GIB + BH_MIB);
	fault(file, 0, page);
	page[0] = 'G';
	assert_int_equal(write_back(file, 0, page, PAGE), 0);
	assert_true(host("printf GH 1<>f"));
	page[0] = 'F';
	assert_int_equal(write_back(file, 0, page, PAGE), -EIO);
	assert_true(host("test $(head -c 2 f) = GH"));

	small = open_to_map("small");
	fault(small, 0, page);
	assert_true(host("printf H 1<>small"));
	page[2] = 'G';
	assert_int_equal(write_back(small, 0, page, 3), 0);
	assert_true(host("test $(cat small) = HbG"));
}

static void a_failed_write_back_is_kept_for_its_container(void **unused)
{
	struct file file;
	char page[PAGE];

	assert_true(host("mkdir -p 2/root/v; mount -t tmpfs -o size=4k none 2/root/v;"
			 "cd 2/root/v; echo >full; truncate -s 8k f"));
	file = open_to_map("2/root/v/f");
	fault(file, 0, page);
	page[0] = 'G';
	assert_int_equal(write_back(file, 0, page, PAGE), -ENOSPC);
	assert_int_equal(status_of(2).mappable, 1);
	release(file.node, file.handle);
	assert_int_equal(status_of(2).mappable, 0);
	assert_int_equal(status_of(2).failures.count, 1);
	assert_int_equal(status_of(2).failures.code, ENOSPC);
	assert_string_equal(status_of(2).failures.path, "/v/f");
	assert_int_equal(status_of(1).failures.count, 0);
}

static void a_failure_in_a_deleted_file_spares_other_containers(void **unused)
{
	static const char locate[] = "\0\0\0\0/2/root";
	struct file file;
	char page[PAGE];

	assert_true(host("mkdir -p 2/root; mount -t tmpfs -o size=4k none 2/root;"
			 "cd 2/root; echo >full; truncate -s 8k f"));
	ask(FUSE_IOCTL, ROOT, ARGS(ioctl, .cmd = FS_LOCATE), .data = locate,
	    .data_size = sizeof(locate));
	file = open_to_map("2/root/f");
	assert_int_equal(ask(FUSE_UNLINK, walk("2/root"), .name = "f")->error, 0);
	fault(file, 0, page);
	page[0] = 'G';
	assert_int_equal(write_back(file, 0, page, PAGE), -ENOSPC);
	assert_string_equal(status_of(2).failures.path, "a deleted file");
	assert_int_equal(status_of(1).failures.count, 0);
}

static void a_page_that_may_hold_stores_is_no_hole(void **unused)
{
	struct file file, reader;
	char page[PAGE];

	assert_true(host("truncate -s 1M f"));
	file = open_to_map("f");
	reader.node = file.node;
	assert_int_equal(open_node(reader.node, O_RDONLY, &reader.handle), 0);
	assert_int_equal(seek(reader, 0, SEEK_DATA), -ENXIO);
	fault(file, 15 * PAGE, page);
	fault(file, 16 * PAGE, page);
	fault(file, BH_MIB - PAGE, page);
	assert_true(host("printf x | dd of=f bs=4k seek=17 conv=notrunc status=none"));
	assert_int_equal(seek(reader, 0, SEEK_HOLE), 0);
	assert_int_equal(seek(reader, 0, SEEK_DATA), 15 * PAGE);
	assert_int_equal(seek(reader, 15 * PAGE + 1, SEEK_DATA), 15 * PAGE + 1);
	assert_int_equal(seek(reader, 15 * PAGE, SEEK_HOLE), 18 * PAGE);
	assert_int_equal(seek(reader, 18 * PAGE, SEEK_DATA), BH_MIB - PAGE);
	assert_int_equal(seek(reader, BH_MIB - PAGE, SEEK_HOLE), BH_MIB);
	assert_int_equal(seek(reader, BH_MIB, SEEK_DATA), -ENXIO);
	release(file.node, file.handle);
	assert_int_equal(seek(reader, 0, SEEK_DATA), 17 * PAGE);
}

static void a_file_that_may_hold_stores_has_blocks(void **unused)
{
	struct file file;
	char page[PAGE];

	assert_true(host("truncate -s 1M f"));
	file = open_to_map("f");
	assert_int_equal(ask(FUSE_GETATTR, file.node)->attr.attr.blocks, 0);
	fault(file, 0, page);
	assert_int_not_equal(ask(FUSE_GETATTR, file.node)->attr.attr.blocks, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		kernel_test(a_write_back_keeps_what_the_host_wrote_to_the_same_page),
		kernel_test(a_store_can_undo_the_guests_own_write),
		kernel_test(a_store_can_undo_a_truncation),
		kernel_test(a_write_back_does_not_lengthen_a_file_that_the_host_cut),
		kernel_test(without_a_copy_a_page_that_both_changed_fails_and_no_other),
		kernel_test(without_a_copy_a_write_to_part_of_a_page_hides_no_change),
		kernel_test(without_a_copy_a_truncation_within_a_page_fails_no_store),
		kernel_test(a_page_that_is_not_remembered_fails_once_the_host_has_written),
		kernel_test(a_failed_write_back_is_kept_for_its_container),
		kernel_test(a_failure_in_a_deleted_file_spares_other_containers),
		kernel_test(a_page_that_may_hold_stores_is_no_hole),
		kernel_test(a_file_that_may_hold_stores_has_blocks),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
