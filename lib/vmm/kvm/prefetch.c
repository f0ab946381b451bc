#include "vmm/kvm/prefetch.h"

#include <sys/mman.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "vmm/kvm/arch.h"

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

int prefetch_save_list(const struct ram *ram, int fd, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf list = { 0 };
	int result;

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
	prefetch_end_list(&list);
	result = bh_write_all(fd, list.data, list.size);
	return result < 0 ? bh_fail(err, -result, "write a list of pages") : 0;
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
	uint64_t budget = PREFETCH_PAGES_MAX * LAYOUT_PAGE_SIZE;
	struct run run;
	void *host;

	while ((host = next_run(mem, lists, &budget, &run)))
		madvise(host, run.size, MADV_POPULATE_WRITE);
}

void prefetch_map(const struct guest_mem *mem, int vcpu_fd, struct bh_reader *lists)
{
	uint64_t budget = PREFETCH_PAGES_MAX * LAYOUT_PAGE_SIZE;
	struct run run;

	while (next_run(mem, lists, &budget, &run)) {
		struct kvm_pre_fault_memory range = { .gpa = run.gpa, .size = run.size };

		if (ioctl(vcpu_fd, KVM_PRE_FAULT_MEMORY, &range) < 0 && errno != EINTR)
			return;
	}
}
