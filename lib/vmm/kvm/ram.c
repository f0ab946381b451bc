#include "vmm/kvm/ram.h"

#include <inttypes.h>
#include <sys/mman.h>

#include "virtio/mem.h"
#include "vmm/kvm/arch.h"

#define HUGE_PAGE_SIZE (2 * BH_MIB)

/* Maps memory that is aligned like the guest's addresses, or KVM could not use huge pages. */
static uint8_t *map_aligned(uint64_t size, int protection, struct bh_err *err)
{
	uint8_t *start = mmap(NULL, size + HUGE_PAGE_SIZE, protection,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (start == MAP_FAILED) {
		bh_err_set(err, errno, true, "reserve %" PRIu64 " MiB for the guest",
			   size / BH_MIB);
		return NULL;
	}
	return start + -(uintptr_t)start % HUGE_PAGE_SIZE;
}

int ram_set_memslot(const struct ram *ram, unsigned slot, uint32_t flags,
		    struct guest_mem_region region, struct bh_err *err)
{
	struct kvm_userspace_memory_region memslot = {
		.slot = slot,
		.flags = flags,
		.guest_phys_addr = region.gpa,
		.memory_size = region.size,
		.userspace_addr = (uintptr_t)region.host,
	};

	return kvm_call(ram->vm_fd, KVM_SET_USER_MEMORY_REGION, &memslot, err);
}

static int expose(struct ram *ram, uint64_t gpa, uint64_t size, void *host, struct bh_err *err)
{
	if (ram_set_memslot(ram, ram->memslot_count, 0,
			    (struct guest_mem_region){ gpa, size, host }, err) < 0)
		return bh_err_result(err);
	ram->memslot_count++;
	return 0;
}

static int add_boot_region(struct ram *ram, uint64_t gpa, uint64_t offset, uint64_t size,
			   struct bh_err *err)
{
	if (size == 0)
		return 0;
	if (guest_mem_add(&ram->mem, gpa, size, ram->base + offset, err) < 0)
		return bh_err_result(err);
	return expose(ram, gpa, size, ram->base + offset, err);
}

/*
 * Reserves the spare region. A host that does not overcommit charges for all that is writable, so
 * none of this is yet.
 */
static int add_spare(struct ram *ram, uint64_t gpa, uint64_t size, uint64_t address_limit,
		     struct bh_err *err)
{
	if (size == 0 || gpa >= address_limit)
		return 0;
	size = bh_min(bh_round_up(size, VIRTIO_MEM_SECTION_BYTES), address_limit - gpa);
	ram->spare = (struct guest_mem_region){ gpa, size, map_aligned(size, PROT_NONE, err) };
	return ram->spare.host ? 0 : bh_err_result(err);
}

int ram_init(struct ram *ram, int vm_fd, uint64_t size, uint64_t spare_size, uint64_t address_limit,
	     struct bh_err *err)
{
	struct guest_mem_region parts[2];
	uint64_t spare_gpa = arch_place_ram(size, parts);

	if (size == 0 || size % HUGE_PAGE_SIZE)
		return bh_refuse(err, EINVAL, "a guest's memory has to be a multiple of 2 MiB");
	if (parts[1].size > address_limit - parts[1].gpa)
		return bh_refuse(err, EINVAL, "this CPU cannot address %" PRIu64 " MiB of memory",
				 size / BH_MIB);
	*ram = (struct ram){ .vm_fd = vm_fd, .size = size };
	ram->base = map_aligned(size, PROT_READ | PROT_WRITE, err);
	if (!ram->base || add_boot_region(ram, parts[0].gpa, 0, parts[0].size, err) < 0 ||
	    add_boot_region(ram, parts[1].gpa, parts[0].size, parts[1].size, err) < 0)
		return bh_err_result(err);
	ram->boot_memslots = ram->memslot_count;
	return add_spare(ram, spare_gpa, spare_size, address_limit, err);
}

int ram_log_pages(struct ram *ram, struct bh_err *err)
{
	for (unsigned slot = 0; slot < ram->boot_memslots; slot++)
		if (ram_set_memslot(ram, slot, KVM_MEM_LOG_DIRTY_PAGES, ram->mem.regions[slot],
				    err) < 0)
			return bh_err_result(err);
	return 0;
}

/*
 * Shows the devices the spare RAM as one region that grows, so that a buffer may lie across the
 * parts.
 */
static int show_spare_to_devices(struct ram *ram, uint64_t size, struct bh_err *err)
{
	if (ram->mem.count == ram->boot_memslots)
		return guest_mem_add(&ram->mem, ram->spare.gpa, size, ram->spare.host, err);
	__atomic_store_n(&ram->mem.regions[ram->boot_memslots].size, size, __ATOMIC_RELEASE);
	return 0;
}

int ram_expose_spare(struct ram *ram, uint64_t size, struct bh_err *err)
{
	uint64_t start = ram->spare_exposed, end = bh_round_up(size, VIRTIO_MEM_SECTION_BYTES);

	if (end <= start)
		return 0;
	if (mprotect(ram->spare.host + start, end - start, PROT_READ | PROT_WRITE) < 0)
		return bh_fail(err, errno, "reserve %" PRIu64 " MiB more for the guest",
			       (end - start) / BH_MIB);
	if (show_spare_to_devices(ram, end, err) < 0 ||
	    expose(ram, ram->spare.gpa + start, end - start, ram->spare.host + start, err) < 0)
		return bh_err_result(err);
	ram->spare_exposed = end;
	return 0;
}

void ram_use_huge_pages(struct ram *ram, bool huge)
{
	ram->huge = huge;
	madvise(ram->base, ram->size, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
	madvise(ram->spare.host, ram->spare.size, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}
