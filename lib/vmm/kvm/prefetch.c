#include "vmm/kvm/prefetch.h"

#include <sys/mman.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "vmm/kvm/arch.h"
#include "vmm/snapshot/pages.h"

#define WORD_BITS 64

/* An empty one ends its list. */
struct run {
	uint64_t gpa;
	uint64_t size;
};

static bool is_set(const uint64_t *bitmap, size_t page)
{
	return bitmap[page / WORD_BITS] >> page % WORD_BITS & 1;
}

void prefetch_add_pages(struct bh_buf *list, uint64_t gpa, const uint64_t *bitmap, size_t pages)
{
	for (size_t page = 0; page < pages; page++) {
		struct run run = { gpa + page * LAYOUT_PAGE_SIZE };

		for (; page < pages && is_set(bitmap, page); page++)
			run.size += LAYOUT_PAGE_SIZE;
		if (run.size > 0)
			bh_buf_append(list, &run, sizeof(run));
	}
}

void prefetch_end_list(struct bh_buf *list)
{
	bh_buf_append(list, &(struct run){ 0 }, sizeof(struct run));
}

static int write_list(struct bh_buf *list, int fd, struct bh_err *err)
{
	int result;

	prefetch_end_list(list);
	result = bh_write_all(fd, list->data, list->size);
	return result < 0 ? bh_fail(err, -result, "write a list of pages") : 0;
}

int prefetch_save_list(const struct ram *ram, int fd, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf list = { 0 };

	for (unsigned slot = 0; slot < ram->boot_memslots; slot++) {
		const struct guest_mem_region *region = &ram->mem.regions[slot];
		size_t pages = region->size / LAYOUT_PAGE_SIZE;
		bh_auto(bh_freep) uint64_t *bitmap =
			bh_alloc(pages / WORD_BITS + 1, sizeof(*bitmap));
		struct kvm_dirty_log log = { .slot = slot, .dirty_bitmap = bitmap };

		if (kvm_call(ram->vm_fd, KVM_GET_DIRTY_LOG, &log, err) < 0)
			return bh_err_result(err);
		prefetch_add_pages(&list, region->gpa, bitmap, pages);
	}
	return write_list(&list, fd, err);
}

static uint64_t count_pages(const struct bh_buf *list)
{
	const struct run *runs = (const struct run *)list->data;
	uint64_t bytes = 0;

	for (size_t i = 0; i < list->size / sizeof(*runs); i++)
		bytes += runs[i].size;
	return bytes / LAYOUT_PAGE_SIZE;
}

int prefetch_save_working_set(const struct guest_mem *mem, int pagemap_fd, int fd,
			      struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf written = { 0 }, used = { 0 };

	for (size_t i = 0; i < mem->count; i++) {
		const struct guest_mem_region *region = &mem->regions[i];
		struct page_area area = { region->host, region->size / LAYOUT_PAGE_SIZE };
		size_t words = area.pages / WORD_BITS + 1;
		bh_auto(bh_freep) uint64_t *bitmaps = bh_alloc(2 * words, sizeof(*bitmaps));

		if (pages_find_used(pagemap_fd, area, bitmaps, bitmaps + words, err) < 0)
			return bh_err_result(err);
		prefetch_add_pages(&written, region->gpa, bitmaps, area.pages);
		prefetch_add_pages(&used, region->gpa, bitmaps + words, area.pages);
	}
	if (count_pages(&written) > PREFETCH_WORKING_SET_COPIED_MAX ||
	    count_pages(&used) > PREFETCH_MAPPED_MAX)
		return bh_refuse(err, E2BIG, "the guest has used too many pages to list");
	return write_list(&written, fd, err) ?: write_list(&used, fd, err);
}

/*
 * Returns where the list's next run is mapped, or NULL at its end. It skips what is over the
 * budget.
 */
static void *next_run(const struct guest_mem *mem, struct bh_reader *list, uint64_t *budget,
		      struct run *run)
{
	for (bh_read(list, run, sizeof(*run)); run->size > 0; bh_read(list, run, sizeof(*run))) {
		void *host = guest_mem_at(mem, run->gpa, run->size);

		if (host && run->size <= *budget) {
			*budget -= run->size;
			return host;
		}
	}
	return NULL;
}

void prefetch_copy(const struct guest_mem *mem, struct bh_reader *lists)
{
	uint64_t budget = PREFETCH_COPIED_MAX * LAYOUT_PAGE_SIZE;
	struct run run;
	void *host;

	while ((host = next_run(mem, lists, &budget, &run)))
		madvise(host, run.size, MADV_POPULATE_WRITE);
}

void prefetch_drop_unchanged(const struct ram *ram, const uint8_t *original,
			     struct bh_reader *lists)
{
	uint64_t budget = PREFETCH_COPIED_MAX * LAYOUT_PAGE_SIZE;
	struct run run;
	uint8_t *host;

	while ((host = next_run(&ram->mem, lists, &budget, &run))) {
		size_t start = (uintptr_t)host - (uintptr_t)ram->base;

		if (start >= ram->size || (start | run.size) % LAYOUT_PAGE_SIZE)
			continue;
		for (size_t at = start; at < start + run.size; at += LAYOUT_PAGE_SIZE)
			if (memcmp(ram->base + at, original + at, LAYOUT_PAGE_SIZE) == 0)
				madvise(ram->base + at, LAYOUT_PAGE_SIZE, MADV_DONTNEED);
	}
}

void prefetch_map(const struct guest_mem *mem, int vcpu_fd, struct bh_reader *lists)
{
	uint64_t budget = PREFETCH_MAPPED_MAX * LAYOUT_PAGE_SIZE;
	struct run run;

	while (next_run(mem, lists, &budget, &run)) {
		struct kvm_pre_fault_memory range = { .gpa = run.gpa, .size = run.size };

		if (ioctl(vcpu_fd, KVM_PRE_FAULT_MEMORY, &range) < 0 && errno != EINTR)
			return;
	}
}
