#include <sys/file.h>

#include "base/checksum.h"
#include "base/thread.h"
#include "disk/folder.h"

static void fill(struct folder *folder, struct disk *disk, uint64_t offset, size_t size, int byte)
{
	memset(folder->expected + offset, byte, size);
	if (byte == 0)
		assert_works(disk_zero(disk, offset, size, &err));
	else
		assert_works(
			disk_write(disk, offset, SPAN_OF(folder->expected + offset, size), &err));
}

static void fill_and_flush(struct folder *folder, uint64_t offset, size_t size, int byte)
{
	bh_auto(disk_freep) struct disk *disk = folder_open(folder);

	fill(folder, disk, offset, size, byte);
	assert_works(disk_flush(disk, &err));
}

static void check_reopened(const struct folder *folder)
{
	bh_auto(disk_freep) struct disk *disk = folder_open(folder);

	folder_check(folder, disk);
}

static void merge_if_due(struct folder *folder)
{
	struct disk_stack *stack = &folder->stack;
	bh_auto(bh_closep) int fd = -1;
	struct disk_run run;
	char *name;

	assert_works(disk_stack_plan_merge(stack, &run, &err));
	if (run.count == 0)
		return;
	assert_in_range(run.first, 1, stack->count - 1 - run.count);
	fd = folder_new_file(folder, &name);
	assert_works(disk_stack_merge(stack, run, fd, &err));
	for (size_t i = 0; i < run.count; i++)
		free(stack->names[run.first + i]);
	stack->names[run.first] = name;
	memmove(stack->names + run.first + 1, stack->names + run.first + run.count,
		(stack->count - run.first - run.count) * sizeof(name));
	stack->count -= run.count - 1;
}

static void a_long_chain_of_layers_reads_as_what_was_written(void **state)
{
	struct folder *folder = *state;
	unsigned seed = 1;

	for (int round = 0; round < 150; round++) {
		bh_auto(disk_freep) struct disk *disk = folder_open(folder);

		for (int i = 0; i < 4; i++) {
			uint64_t sectors = 1 + rand_r(&seed) % 100;
			uint64_t first = rand_r(&seed) % (DISK_BYTES / 512 - sectors + 1);

			fill(folder, disk, first * 512, sectors * 512, i ? rand_r(&seed) % 256 : 0);
		}
		folder_check(folder, disk);
		assert_works(disk_flush(disk, &err));
		merge_if_due(folder);
		folder_add_top(folder, DISK_BYTES);
		assert_in_range(folder->stack.count, 3, 11);
	}
	check_reopened(folder);
	assert_works(disk_stack_check(&folder->stack, &err));
}

static void merges_leave_a_large_layer_alone(void **state)
{
	struct folder *folder = *state;

	fill_and_flush(folder, 0, DISK_BYTES, 'a');
	for (size_t i = 0; i < 30; i++) {
		merge_if_due(folder);
		folder_add_top(folder, DISK_BYTES);
		fill_and_flush(folder, i * 4096, 4096, 'b');
	}
	assert_string_equal(folder->stack.names[1], "layer1");
}

static void zeroing_hides_lower_layers_and_takes_no_space_even_after_a_merge(void **state)
{
	struct folder *folder = *state;

	fill_and_flush(folder, 0, DISK_BYTES, 'a');
	assert_true(folder_layer_bytes(folder, 1) >= DISK_BYTES);
	fill_and_flush(folder, 0, DISK_BYTES, 0);
	assert_true(folder_layer_bytes(folder, 1) < 32 * BH_KIB);
	while (folder->stack.count < 11) {
		folder_add_top(folder, DISK_BYTES);
		fill_and_flush(folder, 0, 4096, 'b');
	}
	merge_if_due(folder);
	assert_string_not_equal(folder->stack.names[1], "layer1");
	assert_true(folder_layer_bytes(folder, 1) < 32 * BH_KIB);
	check_reopened(folder);
}

static void a_trim_frees_hidden_blocks_but_not_in_a_layer_that_is_shared(void **state)
{
	struct folder *folder = *state;
	const struct disk_stack *stack = &folder->stack;
	int reader_fd;

	fill_and_flush(folder, BASE_BYTES, BH_MIB, 'a');
	folder_add_top(folder, DISK_BYTES);
	fill_and_flush(folder, 4096, DISK_BYTES - 8192, 0);
	assert_int_equal(linkat(stack->dir_fd, stack->names[0], stack->dir_fd, "shared", 0), 0);
	assert_works(disk_stack_trim(stack, &err));
	assert_true(folder_layer_bytes(folder, 0) >= BASE_BYTES);
	assert_true(folder_layer_bytes(folder, 1) < 32 * BH_KIB);

	reader_fd = openat(stack->dir_fd, "shared", O_RDONLY | O_CLOEXEC);
	assert_int_equal(flock(reader_fd, LOCK_SH), 0);
	assert_int_equal(unlinkat(stack->dir_fd, "shared", 0), 0);
	assert_works(disk_stack_trim(stack, &err));
	assert_true(folder_layer_bytes(folder, 0) >= BASE_BYTES);

	close(reader_fd);
	assert_works(disk_stack_trim(stack, &err));
	assert_true(folder_layer_bytes(folder, 0) < 32 * BH_KIB);
	check_reopened(folder);
}

static void a_write_that_was_lost_does_not_show_through_a_later_one(void **state)
{
	struct folder *folder = *state;
	struct disk *disk = folder_open(folder);
	uint8_t lost[4096];

	assert_works(disk_write(disk, 0, SPAN_OF(memset(lost, 'x', 4096), 4096), &err));
	disk_free(disk);
	fill_and_flush(folder, 512, 512, 'y');
	check_reopened(folder);
}

static void a_disk_grows_to_terabytes_at_no_cost_but_never_shrinks(void **state)
{
	struct folder *folder = *state;
	bh_auto(disk_freep) struct disk *disk = NULL;
	uint8_t last[512] = "end", found[512];

	folder_add_top(folder, 1024 * BH_GIB);
	assert_true(folder_layer_bytes(folder, 2) < 16 * BH_KIB);
	disk = folder_open(folder);
	assert_works(disk_write(disk, 1024 * BH_GIB - 512, SPAN_OF(last, 512), &err));
	assert_int_equal(disk_write(disk, 1024 * BH_GIB - 511, SPAN_OF(last, 512), &err), -ERANGE);
	/* It is more of the map than is kept in memory. */
	assert_works(disk_zero(disk, BH_GIB, 40 * BH_GIB, &err));
	assert_works(disk_flush(disk, &err));
	assert_works(disk_read(disk, 1024 * BH_GIB - 512, SPAN_OF(found, 512), &err));
	assert_memory_equal(found, last, 512);
	folder_check(folder, disk);
	assert_works(disk_stack_check(&folder->stack, &err));
	assert_int_equal(disk_stack_new_top(&folder->stack, -1, BH_GIB, &err), -EINVAL);
}

static void assert_refused(const struct folder *folder, int code, const char *reason)
{
	assert_int_equal(disk_stack_check(&folder->stack, &err), -code);
	assert_contains(err.text, reason);
}

static void flip(int fd, off_t offset)
{
	uint8_t byte;

	assert_int_equal(pread(fd, &byte, 1, offset), 1);
	byte ^= 0x10;
	assert_int_equal(pwrite(fd, &byte, 1, offset), 1);
}

static void damage_to_any_byte_of_the_header_or_the_map_is_refused(void **state)
{
	struct folder *folder = *state;
	bh_auto(bh_closep) int fd = folder_open_layer(folder, 1);
	bh_auto(disk_freep) struct disk *disk = NULL;
	uint8_t sector[512] = { 0 };

	fill_and_flush(folder, 0, 4096, 'a');
	for (off_t i = 0; i < 1024; i++) {
		flip(fd, i / 512 * 4096 + i % 512);
		assert_refused(folder, EBADMSG, "layer 1 of the disk");
		flip(fd, i / 512 * 4096 + i % 512);
	}
	assert_int_equal(pwrite(fd, sector, 512, 4096), 512);
	assert_refused(folder, EBADMSG, "its map is damaged");
	disk = folder_open(folder);
	assert_int_equal(disk_read(disk, 0, SPAN_OF(sector, 512), &err), -EBADMSG);
}

static void a_truncated_layer_or_base_is_refused(void **state)
{
	struct folder *folder = *state;
	bh_auto(bh_closep) int base_fd = folder_open_layer(folder, 0);
	bh_auto(bh_closep) int fd = folder_open_layer(folder, 1);

	assert_int_equal(ftruncate(base_fd, BASE_BYTES / 2), 0);
	assert_refused(folder, EBADMSG, "it belongs on a base of");
	assert_int_equal(ftruncate(fd, lseek(fd, 0, SEEK_END) - 1), 0);
	assert_refused(folder, EBADMSG, "it is truncated");
	assert_int_equal(ftruncate(fd, 0), 0);
	assert_refused(folder, EBADMSG, "it is truncated");
}

static void put_sector(int fd, uint64_t *words, off_t offset, uint64_t checksum)
{
	words[63] = htole64(checksum);
	assert_int_equal(pwrite(fd, words, 512, offset), 512);
}

/* The numbers are written out, so that a change to the format or the checksum fails here. */
static void a_layer_of_version_1_opens_and_one_of_version_2_is_refused(void **state)
{
	struct folder *folder = *state;
	bh_auto(bh_closep) int fd = folder_open_layer(folder, 1);
	uint64_t header[64] = { 0, htole64(UINT64_C(4096) << 32 | 1), htole64(DISK_BYTES),
				htole64(BASE_BYTES), htole64(1) };
	uint64_t map[64] = { htole64(1 << 2) };

	memcpy(header, "bhlayer", 8);
	put_sector(fd, header, 0, 0x2ba97823455c7a85);
	put_sector(fd, map, 4096, 0x7b161e54ab5dcac2);
	assert_int_equal(pwrite(fd, memset(folder->expected + 8192, 'v', 4096), 4096, 16384), 4096);
	check_reopened(folder);

	header[1] += htole64(1);
	put_sector(fd, header, 0, bh_checksum(header, 504));
	assert_refused(folder, ENOTSUP, "it is in format 2");
}

struct writer {
	struct folder *folder;
	struct disk *disk;
	unsigned sector;
	int result;
};

static void *write_one_sector_of_each_block(void *argument)
{
	struct writer *writer = argument;

	for (uint64_t at = writer->sector * UINT64_C(512); at < DISK_BYTES; at += 4096) {
		void *data = memset(writer->folder->expected + at, 'a' + (int)writer->sector, 512);

		writer->result |= disk_write(writer->disk, at, SPAN_OF(data, 512), &err);
		if (at / 4096 % 128 == writer->sector)
			writer->result |= disk_flush(writer->disk, &err);
	}
	writer->result |= disk_flush(writer->disk, &err);
	return NULL;
}

static void threads_that_write_parts_of_the_same_blocks_lose_nothing(void **state)
{
	bh_auto(disk_freep) struct disk *disk = folder_open(*state);
	struct writer writers[4];
	pthread_t threads[4];

	for (unsigned i = 0; i < 4; i++) {
		writers[i] = (struct writer){ *state, disk, 2 * i };
		assert_works(bh_thread_start(&threads[i], write_one_sector_of_each_block,
					     &writers[i], &err));
	}
	for (unsigned i = 0; i < 4; i++) {
		pthread_join(threads[i], NULL);
		assert_int_equal(writers[i].result, 0);
	}
	check_reopened(*state);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		folder_test(a_long_chain_of_layers_reads_as_what_was_written),
		folder_test(merges_leave_a_large_layer_alone),
		folder_test(zeroing_hides_lower_layers_and_takes_no_space_even_after_a_merge),
		folder_test(a_trim_frees_hidden_blocks_but_not_in_a_layer_that_is_shared),
		folder_test(a_write_that_was_lost_does_not_show_through_a_later_one),
		folder_test(a_disk_grows_to_terabytes_at_no_cost_but_never_shrinks),
		folder_test(damage_to_any_byte_of_the_header_or_the_map_is_refused),
		folder_test(a_truncated_layer_or_base_is_refused),
		folder_test(a_layer_of_version_1_opens_and_one_of_version_2_is_refused),
		folder_test(threads_that_write_parts_of_the_same_blocks_lose_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
