/* The input is a queue's settings, then the guest memory that holds its rings. */
#include "base/alloc.h"
#include "base/log.h"
#include "fuzz.h"
#include "virtio/queue.h"

#define RAM_BYTES 512
#define CHAIN_MAX 6

static void ignore_interrupt(void *context)
{
}

/* The device's writes may land on the rings, as a driver's own could at any time. */
static void echo(struct virtqueue *queue)
{
	struct iovec iov[CHAIN_MAX];
	struct virtqueue_chain chain;
	uint8_t bytes[CHAIN_MAX * RAM_BYTES];

	for (int i = 0; i < 64 && virtqueue_pop(queue, iov, CHAIN_MAX, &chain); i++) {
		size_t size = chain.readable.size;

		if (iov_read(&chain.readable, bytes, sizeof(bytes)) != size)
			abort();
		iov_truncate(&chain.writable, size);
		virtqueue_push(queue, chain.head, iov_write(&chain.writable, bytes, size));
		virtqueue_flush(queue);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	bh_auto(bh_freep) uint8_t *ram = bh_alloc(1, RAM_BYTES);
	bh_auto(virtqueue_freep) struct virtqueue *queue = NULL;
	struct bh_reader in = { data, size };
	struct guest_mem mem = { 0 };
	struct virtqueue_config config = { .mem = &mem,
					   .size_max = 16,
					   .interrupt = ignore_interrupt };
	struct bh_err err;

	bh_log_config.fd = -1;
	config.features = (uint64_t)bh_read_u8(&in) << VIRTIO_RING_F_INDIRECT_DESC;
	virtqueue_layout_load(&config.layout, &in);
	bh_read(&in, ram, bh_min(in.left, RAM_BYTES));
	if (guest_mem_add(&mem, 0, RAM_BYTES, ram, &err) == 0 &&
	    virtqueue_new(&config, &queue, &err) == 0)
		echo(queue);
	return 0;
}
