#include "vmm/qemu/ram.h"

#include <sys/mman.h>

#define PAGE_BYTES 4096

static bool is_zero_page(const uint8_t *page)
{
	return page[0] == 0 && memcmp(page, page + 1, PAGE_BYTES - 1) == 0;
}

static int copy_extent(const uint8_t *from, int to_fd, off_t start, off_t end, struct bh_err *err)
{
	while (start < end) {
		off_t stop = start;
		ssize_t written;

		while (stop < end && !is_zero_page(from + stop))
			stop += PAGE_BYTES;
		written = stop > start ? pwrite(to_fd, from + start, stop - start, start)
				       : PAGE_BYTES;
		if (written <= 0 || written % PAGE_BYTES)
			return bh_fail(err, written < 0 ? errno : ENOSPC,
				       "copy the guest's memory");
		start += written;
	}
	return 0;
}

int qemu_ram_copy(int from_fd, int to_fd, uint64_t size, struct bh_err *err)
{
	off_t start, end = 0;
	int result = 0;
	uint8_t *from;

	if (lseek(from_fd, 0, SEEK_END) != (off_t)size || size % PAGE_BYTES)
		return bh_refuse(err, EINVAL, "the guest's memory has the wrong size");
	from = mmap(NULL, size, PROT_READ, MAP_SHARED, from_fd, 0);
	if (from == MAP_FAILED)
		return bh_fail(err, errno, "map the guest's memory");
	while (result == 0 && (start = lseek(from_fd, end, SEEK_DATA)) >= 0) {
		end = bh_round_up(lseek(from_fd, start, SEEK_HOLE), PAGE_BYTES);
		result = copy_extent(from, to_fd, start - start % PAGE_BYTES, end, err);
	}
	if (result == 0 && errno != ENXIO)
		result = bh_fail(err, errno, "find the guest's memory in its file");
	munmap(from, size);
	return result;
}
