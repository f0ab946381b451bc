/* Guest RAM as its devices see it. Every address and length given here may come from the guest. */
#pragma once

#include "base/err.h"

#define GUEST_MEM_REGIONS_MAX 16

struct guest_mem_region {
	uint64_t gpa;
	uint64_t size;
	uint8_t *host;
};

/* Starts as { 0 }. It does not own the mappings, which must outlive every active device. */
struct guest_mem {
	_Atomic size_t count;
	struct guest_mem_region regions[GUEST_MEM_REGIONS_MAX];
};

/* Refuses a region that is empty, wraps or overlaps another. Other threads may be reading. */
int guest_mem_add(struct guest_mem *mem, uint64_t gpa, uint64_t size, void *host,
		  struct bh_err *err);

/*
 * Returns where [gpa, gpa + size) is mapped, or NULL unless it lies within one region. The guest
 * can change those bytes at any time, so copy them before checking them. Thread-safe.
 */
void *guest_mem_at(const struct guest_mem *mem, uint64_t gpa, uint64_t size);
