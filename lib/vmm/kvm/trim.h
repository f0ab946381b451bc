/*
 * Gives back a clone's copies of pages that still equal the template's. A start leaves many: it
 * prefetches some in vain, a lock is put back as it was, and KVM takes the processor's walk of a
 * page table for a write.
 */
#pragma once

#include "base/buffer.h"
#include "base/loop.h"

struct trim {
	struct bh_timer timer;
	uint8_t *original;   /* a second mapping of the boot memory, which stays the template's */
	struct bh_buf pages; /* the list of those that were prefetched */
};

struct machine;

/* Trims once, when the start is over. Set original and pages first. */
void trim_soon(struct machine *machine);
