/* The input is a series of requests: two bytes that split each into buffers, then what it sends. */
#include "virtio/blk.h"

#include <linux/virtio_blk.h>
#include <sched.h>
#include <sys/mman.h>

#include "base/log.h"
#include "fuzz.h"
#include "unit/virtio/ring.h"

#define BASE_BYTES (64 * BH_KIB)
#define DISK_BYTES (64 * BH_MIB)
#define SENT_BYTES 48 /* a header and two ranges */

/* Files in memory cannot fail, and a driver's mistakes are not worth a notice. */
static void refuse_notice(const char *text)
{
	abort();
}

static void run_request(struct guest *guest, struct bh_reader *in)
{
	struct ring *ring = &guest->rings[0];
	uint32_t first = bh_read_u8(in) % (SENT_BYTES + 1), shape = bh_read_u8(in);
	const uint32_t sizes[] = { first, shape & 1 ? 0 : (shape & 14) * 256, (shape >> 4) * 256,
				   shape != 1 };

	bh_read(in, guest_at(guest, ring_buffer_gpa(ring, 0)), first);
	for (unsigned i = 0; i < bh_countof(sizes); i++)
		ring->desc[i] = (struct vring_desc){ ring_buffer_gpa(ring, i), sizes[i],
						     (i < 3 ? VRING_DESC_F_NEXT : 0) |
							     (i >= 2 ? VRING_DESC_F_WRITE : 0),
						     i + 1 };
	ring_offer_head(ring, 0);
	while (!ring_take(ring))
		sched_yield();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct bh_fds files = { 2, { memfd_create("base", 0), memfd_create("top", 0) } };
	struct bh_reader in = { data, size };
	struct guest *guest = guest_new();
	struct virtio_device *device;
	struct bh_err err;

	bh_log_config.fd = -1;
	if (ftruncate(files.fd[0], BASE_BYTES) ||
	    layer_create(files.fd[1], &(struct layer_shape){ DISK_BYTES, BASE_BYTES }, &err) ||
	    virtio_blk_new(guest->loop, &files, refuse_notice, &device, &err))
		abort();
	guest_start(guest, device);
	if (size % 2)
		device->features |= 1 << VIRTIO_BLK_F_FLUSH;
	for (int i = 0; i < 32 && in.left > 0 && !in.overrun; i++)
		run_request(guest, &in);
	virtio_device_free(device);
	guest_free(guest);
	return 0;
}
