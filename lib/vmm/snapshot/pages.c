#include "vmm/snapshot/pages.h"

#include <sys/mman.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/file_io.h"

#define WORD_BITS 64
#define PAGEMAP_BATCH 8192
#define PAGEMAP_IN_FILE (UINT64_C(1) << 61)
#define PAGEMAP_SWAPPED (UINT64_C(1) << 62)
#define PAGEMAP_PRESENT (UINT64_C(1) << 63)

uint64_t pages_count(const struct page_areas *ram)
{
	return ram->parts[0].pages + ram->parts[1].pages;
}

/* Returns the rest of the area that holds a page, from that page on. */
static struct page_area locate(const struct page_areas *ram, uint64_t page)
{
	const struct page_area *area = ram->parts;

	if (page >= area->pages)
		page -= area++->pages;
	return (struct page_area){ area->host + page * VM_PAGE_BYTES, area->pages - page };
}

static void set_bit(uint64_t *bits, uint64_t index)
{
	bits[index / WORD_BITS] |= UINT64_C(1) << index % WORD_BITS;
}

/* Returns the first bit that is set from start on, or else end. */
static uint64_t next_bit(const uint64_t *bits, uint64_t start, uint64_t end)
{
	while (start < end) {
		uint64_t rest = bits[start / WORD_BITS] >> start % WORD_BITS;

		if (rest)
			return bh_min(start + __builtin_ctzll(rest), end);
		start += WORD_BITS - start % WORD_BITS;
	}
	return end;
}

/* Sets the bits of the private pages, and in used, if that is given, of all that are mapped. */
static int scan_pagemap(int pagemap_fd, struct page_area area, uint64_t *changed, uint64_t *used,
			uint64_t first, struct bh_err *err)
{
	bh_auto(bh_freep) uint64_t *entries = bh_alloc(PAGEMAP_BATCH, sizeof(*entries));

	for (uint64_t done = 0; done < area.pages; done += PAGEMAP_BATCH) {
		uint64_t count = bh_min(PAGEMAP_BATCH, area.pages - done);
		uint64_t host_page = (uintptr_t)area.host / VM_PAGE_BYTES + done;

		if (bh_read_at(pagemap_fd, entries, count * sizeof(*entries),
			       host_page * sizeof(*entries), err) < 0)
			return bh_wrap(err, "find the pages that the guest has changed");
		for (uint64_t i = 0; i < count; i++) {
			if (!(entries[i] & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED)))
				continue;
			if (!(entries[i] & PAGEMAP_IN_FILE))
				set_bit(changed, first + done + i);
			if (used)
				set_bit(used, first + done + i);
		}
	}
	return 0;
}

int pages_find_private(int pagemap_fd, struct page_area area, uint64_t *changed, uint64_t first,
		       struct bh_err *err)
{
	return scan_pagemap(pagemap_fd, area, changed, NULL, first, err);
}

int pages_find_used(int pagemap_fd, struct page_area area, uint64_t *changed, uint64_t *used,
		    struct bh_err *err)
{
	return scan_pagemap(pagemap_fd, area, changed, used, 0, err);
}

int pages_find_present(int file_fd, struct page_area area, uint64_t *changed, uint64_t first,
		       struct bh_err *err)
{
	off_t start, end = 0;

	while ((start = lseek(file_fd, end, SEEK_DATA)) >= 0 &&
	       (end = lseek(file_fd, start, SEEK_HOLE)) >= 0)
		for (uint64_t page = start / VM_PAGE_BYTES;
		     page < area.pages && page * VM_PAGE_BYTES < (uint64_t)end; page++)
			set_bit(changed, first + page);
	return errno == ENXIO ? 0 : bh_fail(err, errno, "find the guest's memory in its file");
}

static struct page_extent classify(const struct page_areas *ram, uint64_t page)
{
	const uint8_t *bytes = locate(ram, page).host;
	bool zero = bytes[0] == 0 && memcmp(bytes, bytes + 1, VM_PAGE_BYTES - 1) == 0;

	return (struct page_extent){ 1, zero ? PAGES_OF_ZEROES : PAGES_UNSAVED };
}

static void survey_extent(const struct page_areas *ram, struct page_extent old,
			  const uint64_t *changed, struct page_map *out)
{
	uint64_t start = out->pages, end = start + old.pages;

	while (out->pages < end) {
		uint64_t page = out->pages;
		uint64_t next = old.layer == PAGES_UNSAVED ? page : next_bit(changed, page, end);

		page_map_append(out, (struct page_extent){ next - page, old.layer,
							   old.layer_page + page - start });
		if (next < end)
			page_map_append(out, classify(ram, next));
	}
}

void pages_survey(const struct page_areas *ram, const struct page_map *old, const uint64_t *changed,
		  struct page_map *out)
{
	out->layer_count = old->layer_count;
	memcpy(out->layer_pages, old->layer_pages, sizeof(out->layer_pages));
	for (size_t i = 0; i < old->count; i++)
		survey_extent(ram, old->extents[i], changed, out);
	survey_extent(ram, (struct page_extent){ pages_count(ram) - old->pages, PAGES_OF_ZEROES },
		      changed, out);
}

/* Goes through a map in pieces, each of which is one extent's part of one area. */
struct walk {
	const struct page_areas *ram;
	const struct page_map *map;
	size_t index;
	uint64_t page, extent_done;

	/* The current piece. */
	unsigned layer;
	uint8_t *host;
	size_t size;
	uint64_t offset;
};

static bool walk_on(struct walk *walk)
{
	const struct page_extent *extent;
	struct page_area rest;
	uint64_t pages;

	if (walk->index == walk->map->count)
		return false;
	extent = &walk->map->extents[walk->index];
	rest = locate(walk->ram, walk->page);
	pages = bh_min(rest.pages, extent->pages - walk->extent_done);
	walk->layer = extent->layer;
	walk->host = rest.host;
	walk->size = pages * VM_PAGE_BYTES;
	walk->offset = (extent->layer_page + walk->extent_done) * VM_PAGE_BYTES;
	walk->page += pages;
	walk->extent_done = (walk->extent_done + pages) % extent->pages;
	walk->index += walk->extent_done == 0;
	return true;
}

int pages_send(const struct page_areas *ram, const struct page_map *map, int fd, struct bh_err *err)
{
	int result = 0;

	for (struct walk walk = { ram, map }; result == 0 && walk_on(&walk);)
		if (walk.layer == map->layer_count - 1)
			result = bh_write_all(fd, walk.host, walk.size);
	return result < 0 ? bh_fail(err, -result, "send the guest's memory") : 0;
}

static int check_size(const struct page_areas *ram, const struct page_map *map, struct bh_err *err)
{
	if (map->pages > pages_count(ram))
		return bh_refuse(err, EBADMSG, "its map of memory is larger than its machine");
	return 0;
}

int pages_copy(const struct page_areas *ram, const struct page_map *map, const int *layer_fds,
	       struct bh_err *err)
{
	if (check_size(ram, map, err) < 0)
		return bh_err_result(err);
	for (struct walk walk = { ram, map }; walk_on(&walk);)
		if (walk.layer < map->layer_count &&
		    bh_read_at(layer_fds[walk.layer], walk.host, walk.size, walk.offset, err) < 0)
			return bh_wrap(err, "copy its memory");
	return 0;
}

int pages_map(const struct page_areas *ram, const struct page_map *map, const int *layer_fds,
	      bool clear, struct bh_err *err)
{
	if (check_size(ram, map, err) < 0)
		return bh_err_result(err);
	for (struct walk walk = { ram, map }; walk_on(&walk);) {
		bool zeroes = walk.layer == PAGES_OF_ZEROES;
		int flags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE | (zeroes ? MAP_ANONYMOUS : 0);
		int fd = zeroes ? -1 : layer_fds[walk.layer];

		if ((zeroes ? clear : fd >= 0) &&
		    mmap(walk.host, walk.size, PROT_READ | PROT_WRITE, flags, fd,
			 zeroes ? 0 : (off_t)walk.offset) == MAP_FAILED)
			return bh_fail(err, errno, "map its memory");
	}
	return 0;
}
