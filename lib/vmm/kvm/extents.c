#include "vmm/kvm/extents.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "base/file_io.h"
#include "vmm/kvm/io.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

/* A huge page. Smaller holes would cost every start more mappings, and more faults. */
#define CHUNK_BYTES (2 * BH_MIB)

#define PAGE_BYTES 4096
#define PAGEMAP_SWAPPED (UINT64_C(1) << 62)
#define PAGEMAP_PRESENT (UINT64_C(1) << 63)

/* An empty one ends the list. */
struct extent {
	uint64_t offset;
	uint64_t size;
};

static bool is_zero_chunk(const uint8_t *chunk)
{
	const uint64_t *words = (const void *)chunk;
	uint64_t bits = 0;

	for (size_t i = 0; i < CHUNK_BYTES / sizeof(*words) && !bits; i += 4)
		bits = words[i] | words[i + 1] | words[i + 2] | words[i + 3];
	return !bits;
}

/* Says whether the host has no page for any of a chunk, in memory or in swap: see pagemap(5). */
static bool is_untouched_chunk(const uint8_t *chunk, int pagemap_fd)
{
	uint64_t entries[CHUNK_BYTES / PAGE_BYTES], bits = 0;
	off_t offset = (off_t)((uintptr_t)chunk / PAGE_BYTES * sizeof(*entries));

	if (pread(pagemap_fd, entries, sizeof(entries), offset) != sizeof(entries))
		return false;
	for (size_t i = 0; i < bh_countof(entries); i++)
		bits |= entries[i];
	return !(bits & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED));
}

static bool is_empty_chunk(const uint8_t *chunk, int pagemap_fd)
{
	return is_untouched_chunk(chunk, pagemap_fd) || is_zero_chunk(chunk);
}

static struct extent next_extent(const uint8_t *ram, uint64_t size, int pagemap_fd, uint64_t start)
{
	uint64_t end;

	while (start < size && is_empty_chunk(ram + start, pagemap_fd))
		start += CHUNK_BYTES;
	for (end = start; end < size && !is_empty_chunk(ram + end, pagemap_fd);)
		end += CHUNK_BYTES;
	return (struct extent){ start, end - start };
}

static int map_extent(uint8_t *ram, int fd, struct extent extent, struct bh_err *err)
{
	if (mmap(ram + extent.offset, extent.size, PROT_READ | PROT_WRITE,
		 MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, fd, (off_t)extent.offset) == MAP_FAILED)
		return bh_fail(err, errno, "map its memory");
	return 0;
}

/*
 * Writes an extent, and maps it back. Where the file is held in huge pages, a clone reaches all of
 * the kernel's code in a few faults. tmpfs does that on request from Linux 6.1 on. Elsewhere the
 * request fails, and does no harm.
 */
static int save_extent(uint8_t *ram, int fd, struct extent extent, struct bh_err *err)
{
	if (bh_write_at(fd, ram + extent.offset, extent.size, extent.offset, err) < 0 ||
	    map_extent(ram, fd, extent, err) < 0)
		return bh_err_result(err);
	madvise(ram + extent.offset, extent.size, MADV_COLLAPSE);
	return 0;
}

int extents_save(uint8_t *ram, uint64_t size, int pagemap_fd, int fd, struct bh_buf *list,
		 struct bh_err *err)
{
	struct extent extent = { 0 };

	if (ftruncate(fd, (off_t)size) < 0)
		return bh_fail(err, errno, "size the file");
	for (;;) {
		extent = next_extent(ram, size, pagemap_fd, extent.offset + extent.size);
		bh_buf_append(list, &extent, sizeof(extent));
		if (extent.size == 0)
			return 0;
		if (save_extent(ram, fd, extent, err) < 0)
			return bh_err_result(err);
	}
}

static int restore_extent(uint8_t *ram, int fd, bool share, struct extent extent,
			  struct bh_err *err)
{
	if (share)
		return map_extent(ram, fd, extent, err);
	return bh_read_at(fd, ram + extent.offset, extent.size, extent.offset, err);
}

int extents_restore(uint8_t *ram, uint64_t size, int fd, bool share, struct bh_reader *list,
		    struct bh_err *err)
{
	struct stat file;

	if (fstat(fd, &file) < 0)
		return bh_fail(err, errno, "inspect its memory");
	if ((uint64_t)file.st_size != size)
		return bh_refuse(err, EBADMSG, "its memory is damaged");
	for (;;) {
		struct extent extent;

		bh_read(list, &extent, sizeof(extent));
		if (list->overrun || extent.offset > size || extent.size > size - extent.offset ||
		    (extent.offset | extent.size) % CHUNK_BYTES)
			return bh_refuse(err, EBADMSG, "its list of extents is damaged");
		if (extent.size == 0)
			return 0;
		if (restore_extent(ram, fd, share, extent, err) < 0)
			return bh_err_result(err);
	}
}

uint8_t *extents_map_again(uint64_t size, int fd, struct bh_reader list)
{
	uint8_t *ram = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct extent extent;

	while (ram != MAP_FAILED) {
		bh_read(&list, &extent, sizeof(extent));
		if (extent.size == 0)
			return ram;
		if (mmap(ram + extent.offset, extent.size, PROT_READ, MAP_PRIVATE | MAP_FIXED, fd,
			 (off_t)extent.offset) == MAP_FAILED)
			break;
	}
	return NULL;
}

void extents_mark_unsaved(struct bh_reader *list, struct page_map *map)
{
	struct extent extent;

	for (bh_read(list, &extent, sizeof(extent)); extent.size > 0;
	     bh_read(list, &extent, sizeof(extent))) {
		uint64_t gap = extent.offset / VM_PAGE_BYTES - map->pages;

		page_map_append(map, (struct page_extent){ gap, PAGES_OF_ZEROES });
		page_map_append(map,
				(struct page_extent){ extent.size / VM_PAGE_BYTES, PAGES_UNSAVED });
	}
}
