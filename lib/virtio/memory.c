#include "virtio/memory.h"

#include <inttypes.h>

int guest_mem_add(struct guest_mem *mem, uint64_t gpa, uint64_t size, void *host,
		  struct bh_err *err)
{
	size_t count = mem->count;

	if (count == GUEST_MEM_REGIONS_MAX)
		return bh_refuse(err, ENOSPC, "guest memory has too many regions");
	if (size == 0 || size > UINT64_MAX - gpa)
		return bh_refuse(err, EINVAL, "guest memory at %#" PRIx64 " has a bad size", gpa);
	for (const struct guest_mem_region *r = mem->regions; r < mem->regions + count; r++)
		if (gpa < r->gpa + r->size && r->gpa < gpa + size)
			return bh_refuse(err, EINVAL, "guest memory overlaps at %#" PRIx64, gpa);
	mem->regions[count] = (struct guest_mem_region){ gpa, size, host };
	mem->count = count + 1;
	return 0;
}

void *guest_mem_at(const struct guest_mem *mem, uint64_t gpa, uint64_t size)
{
	const struct guest_mem_region *end = mem->regions + mem->count;

	for (const struct guest_mem_region *r = mem->regions; r < end; r++) {
		uint64_t offset = gpa - r->gpa;

		if (gpa >= r->gpa && offset < r->size && size <= r->size - offset)
			return r->host + offset;
	}
	return NULL;
}
