/* The guest's RAM: private mappings that take host memory only once they are written. */
#pragma once

#include "virtio/memory.h"

struct ram {
	int vm_fd;
	unsigned memslot_count;
	unsigned boot_memslots; /* the first ones, numbered like the regions of mem */
	struct guest_mem mem;

	/* What the guest boots with. It is one mapping, though the guest sees a gap in it. */
	uint8_t *base;
	uint64_t size;

	/* What it can be given later; perhaps empty. Only the exposed part can be touched. */
	struct guest_mem_region spare;
	uint64_t spare_exposed;

	bool huge; /* as ram_use_huge_pages last chose */
};

/*
 * Maps the RAM and gives it to KVM. The spare region is cut short if it would pass address_limit.
 */
int ram_init(struct ram *ram, int vm_fd, uint64_t size, uint64_t spare_size, uint64_t address_limit,
	     struct bh_err *err);

/* Has KVM log the pages of the boot memory that it lets the guest write to. */
int ram_log_pages(struct ram *ram, struct bh_err *err);

/* Fills one of KVM's slots, or empties it if the region has no size. */
int ram_set_memslot(const struct ram *ram, unsigned slot, uint32_t flags,
		    struct guest_mem_region region, struct bh_err *err);

/* Lets the guest reach at least the first size bytes of the spare region. */
int ram_expose_spare(struct ram *ram, uint64_t size, struct bh_err *err);

/* Asks for transparent huge pages, or for none. A host that lacks them ignores it. */
void ram_use_huge_pages(struct ram *ram, bool huge);
