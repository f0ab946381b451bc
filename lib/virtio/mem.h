/*
 * virtio-mem (virtio 1.2, section 5.15): a region of RAM that the guest takes block by block, as
 * far as the host offers it. The driver is hostile.
 */
#pragma once

#include "virtio/device.h"

#define VIRTIO_MEM_BLOCK_BYTES (2 * BH_MIB)

/* Linux adds memory in sections of this size, and ignores the rest of a region. */
#define VIRTIO_MEM_SECTION_BYTES (128 * BH_MIB)

/* Makes the device for a region, which is whole sections, and mapped privately. */
struct virtio_device *virtio_mem_new(struct bh_loop *loop, const struct guest_mem_region *region);

/*
 * Asks the guest to take this much in all: whole blocks, within the region, and no fewer than
 * before. It may then touch every section that holds some of the region's first total_bytes.
 */
void virtio_mem_offer(struct virtio_device *device, uint64_t total_bytes);
