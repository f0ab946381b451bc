/*
 * Crashes of the host. A second file has what the top had at its last sync. Just before each sync,
 * a crash may leave any mixture of the two files' sectors, and every such disk must read right.
 */
#include <sys/mman.h>

#include "disk/folder.h"

#define SIZE_BYTES (512 * BH_MIB)
#define METADATA_BYTES (UINT64_C(6) * 4096)
#define PLACES 24 /* blocks that are used, spread over the map's groups */
#define BASE_BYTE 0xff

static struct {
	int base_fd, top_fd, synced_fd;
	unsigned seed, crashes;
	int sync_failure;
	uint8_t latest[PLACES];
	bool allowed[PLACES][256]; /* what was there at the last flush, or was written since */
} host;

static uint64_t place_offset(unsigned place)
{
	return place / 2 * 40 * BH_MIB + place % 2 * UINT64_C(4096);
}

static int new_file(uint64_t size)
{
	int fd = memfd_create("disk", MFD_CLOEXEC);

	assert_int_equal(ftruncate(fd, (off_t)size), 0);
	return fd;
}

static struct disk *open_with_top(int top_fd)
{
	struct bh_fds files = { 2, { dup(host.base_fd), dup(top_fd) } };
	struct disk *disk = NULL;

	assert_works(disk_open(&files, &disk, &err));
	return disk;
}

static void mix_sectors(int to_fd, uint64_t offset, uint64_t size, int new_percent)
{
	for (off_t at = (off_t)offset; at < (off_t)(offset + size); at += 512) {
		int from_fd = rand_r(&host.seed) % 100 < new_percent ? host.top_fd : host.synced_fd;
		uint8_t sector[512];

		assert_int_equal(pread(from_fd, sector, 512, at), 512);
		assert_int_equal(pwrite(to_fd, sector, 512, at), 512);
	}
}

static void mix(int to_fd, int new_percent)
{
	mix_sectors(to_fd, 0, METADATA_BYTES, new_percent);
	for (unsigned place = 0; place < PLACES; place++)
		mix_sectors(to_fd, METADATA_BYTES + place_offset(place), 4096, new_percent);
}

static void crash(void)
{
	bh_auto(bh_closep) int fd = new_file(METADATA_BYTES + SIZE_BYTES);
	bh_auto(disk_freep) struct disk *disk = NULL;

	mix(fd, 50);
	disk = open_with_top(fd);
	for (unsigned place = 0; place < PLACES; place++) {
		uint8_t block[4096];

		assert_works(disk_read(disk, place_offset(place), SPAN_OF(block, 4096), &err));
		for (size_t i = 0; i < sizeof(block); i += 512)
			assert_true(host.allowed[place][block[i]]);
	}
	host.crashes++;
}

int __wrap_fdatasync(int fd);
int __wrap_fdatasync(int fd)
{
	errno = host.sync_failure;
	if (host.sync_failure)
		return -1;
	for (int i = 0; i < 4; i++)
		crash();
	mix(host.synced_fd, 100);
	return 0;
}

static void note_flush(void)
{
	memset(host.allowed, false, sizeof(host.allowed));
	for (unsigned place = 0; place < PLACES; place++)
		host.allowed[place][host.latest[place]] = true;
}

static struct disk *start(void)
{
	uint8_t block[4096];

	host.base_fd = new_file(SIZE_BYTES);
	memset(block, BASE_BYTE, sizeof(block));
	for (unsigned place = 0; place < PLACES; place++)
		assert_int_equal(pwrite(host.base_fd, block, 4096, place_offset(place)), 4096);
	memset(host.latest, BASE_BYTE, sizeof(host.latest));
	note_flush();
	host.top_fd = new_file(0);
	assert_works(
		layer_create(host.top_fd, &(struct layer_shape){ SIZE_BYTES, SIZE_BYTES }, &err));
	assert_int_equal(lseek(host.top_fd, 0, SEEK_END), METADATA_BYTES + SIZE_BYTES);
	host.synced_fd = new_file(METADATA_BYTES + SIZE_BYTES);
	mix(host.synced_fd, 100);
	return open_with_top(host.top_fd);
}

static void change_a_block(struct disk *disk)
{
	unsigned place = rand_r(&host.seed) % PLACES;
	uint8_t byte = rand_r(&host.seed) % 4 ? 1 + rand_r(&host.seed) % 200 : 0, block[4096];

	host.latest[place] = byte;
	host.allowed[place][byte] = true;
	memset(block, byte, sizeof(block));
	assert_works(byte ? disk_write(disk, place_offset(place), SPAN_OF(block, 4096), &err)
			  : disk_zero(disk, place_offset(place), 4096, &err));
}

static void a_crash_keeps_what_was_flushed_and_shows_nothing_that_was_never_written(void **unused)
{
	for (int round = 0; round < 4; round++) {
		bh_auto(disk_freep) struct disk *disk = start();

		for (int flush = 0; flush < 10; flush++) {
			for (int i = 0; i < 4; i++)
				change_a_block(disk);
			assert_works(disk_flush(disk, &err));
			note_flush();
			crash();
		}
		bh_fds_close(&(struct bh_fds){ 3, { host.base_fd, host.top_fd, host.synced_fd } });
	}
	assert_true(host.crashes > 200);
}

static void after_a_sync_has_failed_no_flush_succeeds(void **unused)
{
	bh_auto(disk_freep) struct disk *disk = start();

	change_a_block(disk);
	host.sync_failure = ENOSPC;
	assert_int_equal(disk_flush(disk, &err), -EIO);
	host.sync_failure = 0;
	assert_int_equal(disk_flush(disk, &err), -EIO);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(
			a_crash_keeps_what_was_flushed_and_shows_nothing_that_was_never_written),
		cmocka_unit_test(after_a_sync_has_failed_no_flush_succeeds),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
