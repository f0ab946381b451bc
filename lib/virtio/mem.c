#include "virtio/mem.h"

#include <linux/virtio_ids.h>
#include <linux/virtio_mem.h>
#include <sys/mman.h>

#include "base/alloc.h"

#define QUEUE_SIZE 16

struct virtio_mem {
	struct virtio_device device;
	struct guest_mem_region region;
	_Atomic uint64_t offered_bytes;
	_Atomic uint64_t plugged_bytes;
	bool *plugged; /* one for each block */
};

struct blocks {
	size_t first, count;
};

static struct virtio_mem *mem_of(struct virtio_device *device)
{
	return bh_container_of(device, struct virtio_mem, device);
}

static uint64_t usable_bytes(const struct virtio_mem *mem)
{
	return bh_round_up(mem->offered_bytes, VIRTIO_MEM_SECTION_BYTES);
}

static void read_config(struct virtio_device *device, void *out)
{
	const struct virtio_mem *mem = mem_of(device);
	struct virtio_mem_config config = {
		.block_size = htole64(VIRTIO_MEM_BLOCK_BYTES),
		.addr = htole64(mem->region.gpa),
		.region_size = htole64(mem->region.size),
		.usable_region_size = htole64(usable_bytes(mem)),
		.plugged_size = htole64(mem->plugged_bytes),
		.requested_size = htole64(mem->offered_bytes),
	};

	memcpy(out, &config, sizeof(config));
}

/* Finds the blocks that a request of any type names, and checks that they can be used. */
static bool find_blocks(const struct virtio_mem *mem, const struct virtio_mem_req_plug *range,
			struct blocks *out)
{
	uint64_t offset = le64toh(range->addr) - mem->region.gpa;
	uint64_t usable = usable_bytes(mem) / VIRTIO_MEM_BLOCK_BYTES;

	*out = (struct blocks){ offset / VIRTIO_MEM_BLOCK_BYTES, le16toh(range->nb_blocks) };
	return offset % VIRTIO_MEM_BLOCK_BYTES == 0 && out->count > 0 && out->first < usable &&
	       out->count <= usable - out->first;
}

static uint16_t state_of(const struct virtio_mem *mem, struct blocks blocks)
{
	const bool *plugged = mem->plugged + blocks.first;

	if (memchr(plugged, !plugged[0], blocks.count))
		return VIRTIO_MEM_STATE_MIXED;
	return plugged[0] ? VIRTIO_MEM_STATE_PLUGGED : VIRTIO_MEM_STATE_UNPLUGGED;
}

static uint16_t plug(struct virtio_mem *mem, struct blocks blocks)
{
	uint64_t size = blocks.count * VIRTIO_MEM_BLOCK_BYTES;

	if (state_of(mem, blocks) != VIRTIO_MEM_STATE_UNPLUGGED)
		return VIRTIO_MEM_RESP_ERROR;
	if (mem->plugged_bytes + size > mem->offered_bytes)
		return VIRTIO_MEM_RESP_NACK;
	memset(mem->plugged + blocks.first, true, blocks.count);
	mem->plugged_bytes += size;
	return VIRTIO_MEM_RESP_ACK;
}

static void release(struct virtio_mem *mem, struct blocks blocks)
{
	memset(mem->plugged + blocks.first, false, blocks.count);
	madvise(mem->region.host + blocks.first * VIRTIO_MEM_BLOCK_BYTES,
		blocks.count * VIRTIO_MEM_BLOCK_BYTES, MADV_DONTNEED);
}

static uint16_t unplug(struct virtio_mem *mem, struct blocks blocks)
{
	if (state_of(mem, blocks) != VIRTIO_MEM_STATE_PLUGGED)
		return VIRTIO_MEM_RESP_ERROR;
	release(mem, blocks);
	mem->plugged_bytes -= blocks.count * VIRTIO_MEM_BLOCK_BYTES;
	return VIRTIO_MEM_RESP_ACK;
}

/* Returns the response's type. */
static uint16_t answer(struct virtio_mem *mem, const struct virtio_mem_req *request,
		       struct virtio_mem_resp *response)
{
	uint16_t type = le16toh(request->type);
	struct blocks blocks;

	if (type == VIRTIO_MEM_REQ_UNPLUG_ALL) {
		release(mem, (struct blocks){ 0, usable_bytes(mem) / VIRTIO_MEM_BLOCK_BYTES });
		mem->plugged_bytes = 0;
		return VIRTIO_MEM_RESP_ACK;
	}
	if (!find_blocks(mem, &request->u.plug, &blocks))
		return VIRTIO_MEM_RESP_ERROR;
	switch (type) {
	case VIRTIO_MEM_REQ_PLUG:
		return plug(mem, blocks);
	case VIRTIO_MEM_REQ_UNPLUG:
		return unplug(mem, blocks);
	case VIRTIO_MEM_REQ_STATE:
		response->u.state.state = htole16(state_of(mem, blocks));
		return VIRTIO_MEM_RESP_ACK;
	default:
		return VIRTIO_MEM_RESP_ERROR;
	}
}

static void queue_ready(struct virtio_device *device, unsigned index)
{
	struct virtqueue *queue = device->queues[index];
	struct iovec iov[QUEUE_SIZE];
	struct virtqueue_chain chain;

	while (virtqueue_pop(queue, iov, bh_countof(iov), &chain)) {
		struct virtio_mem_resp response = { .type = htole16(VIRTIO_MEM_RESP_ERROR) };
		struct virtio_mem_req request;

		if (iov_read(&chain.readable, &request, sizeof(request)) == sizeof(request))
			response.type = htole16(answer(mem_of(device), &request, &response));
		virtqueue_push(queue, chain.head,
			       iov_write(&chain.writable, &response, sizeof(response)));
	}
	virtqueue_flush(queue);
}

static int activate(struct virtio_device *device, struct bh_err *err)
{
	return 0;
}

/* Does nothing, since blocks stay plugged across a reset. */
static void reset(struct virtio_device *device)
{
}

static void destroy(struct virtio_device *device)
{
	free(mem_of(device)->plugged);
	free(mem_of(device));
}

static void save(struct virtio_device *device, struct bh_buf *out)
{
	const struct virtio_mem *mem = mem_of(device);

	bh_buf_add_le64(out, mem->offered_bytes);
	for (size_t i = 0; i < usable_bytes(mem) / VIRTIO_MEM_BLOCK_BYTES; i++)
		bh_buf_append(out, &(uint8_t){ mem->plugged[i] }, 1);
}

/* The machine has made its offer again by now, and with that has made the memory reachable. */
static int restore(struct virtio_device *device, struct bh_reader *in, struct bh_err *err)
{
	struct virtio_mem *mem = mem_of(device);
	uint64_t offered_bytes = bh_read_le64(in);

	if (offered_bytes > mem->offered_bytes)
		return bh_refuse(err, EBADMSG, "it had more memory than its machine");
	for (size_t i = 0;
	     i < bh_round_up(offered_bytes, VIRTIO_MEM_SECTION_BYTES) / VIRTIO_MEM_BLOCK_BYTES;
	     i++) {
		mem->plugged[i] = bh_read_u8(in);
		mem->plugged_bytes += mem->plugged[i] * VIRTIO_MEM_BLOCK_BYTES;
	}
	return in->overrun ? bh_refuse(err, EBADMSG, "its state is cut short") : 0;
}

static const struct virtio_device_ops mem_ops = {
	.name = "virtio-mem",
	.id = VIRTIO_ID_MEM,
	.queue_count = 1,
	.queue_size_max = QUEUE_SIZE,
	.features = UINT64_C(1) << VIRTIO_MEM_F_UNPLUGGED_INACCESSIBLE,
	.config_size = sizeof(struct virtio_mem_config),
	.read_config = read_config,
	.activate = activate,
	.queue_ready = queue_ready,
	.reset = reset,
	.destroy = destroy,
	.save = save,
	.restore = restore,
};

struct virtio_device *virtio_mem_new(struct bh_loop *loop, const struct guest_mem_region *region)
{
	struct virtio_mem *mem = bh_new(struct virtio_mem);

	mem->device = (struct virtio_device){ .ops = &mem_ops, .loop = loop };
	mem->region = *region;
	mem->plugged = bh_alloc(region->size / VIRTIO_MEM_BLOCK_BYTES, sizeof(bool));
	return &mem->device;
}

void virtio_mem_offer(struct virtio_device *device, uint64_t total_bytes)
{
	mem_of(device)->offered_bytes = total_bytes;
	device->config_changed(device);
}
