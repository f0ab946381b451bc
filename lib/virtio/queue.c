#include "virtio/queue.h"

#include <stdatomic.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/thread.h"

struct virtqueue {
	struct virtqueue_config config;
	const volatile struct vring_desc *desc;
	const volatile struct vring_avail *avail;
	volatile struct vring_used *used;
	const volatile uint16_t *used_event;
	volatile uint16_t *avail_event;

	pthread_mutex_t lock;
	uint16_t next_avail;
	uint16_t next_used;
	uint16_t flushed_used;
	bool broken;
};

/* A table of descriptors: the ring's own, or an indirect one, which may be unaligned. */
struct table {
	const volatile void *entries;
	size_t count;
};

static bool has_feature(const struct virtqueue *queue, unsigned bit)
{
	return queue->config.features >> bit & 1;
}

static void *map_ring(const struct guest_mem *mem, uint64_t gpa, size_t size, size_t alignment)
{
	void *ring = guest_mem_at(mem, gpa, size);

	return (uintptr_t)ring % alignment == 0 ? ring : NULL;
}

static bool map_rings(struct virtqueue *queue)
{
	const struct virtqueue_layout *layout = &queue->config.layout;
	const struct guest_mem *mem = queue->config.mem;
	size_t size = layout->size;

	/* Each ring ends with the other side's event index. */
	queue->desc = map_ring(mem, layout->desc_gpa, size * sizeof(struct vring_desc),
			       VRING_DESC_ALIGN_SIZE);
	queue->avail = map_ring(mem, layout->avail_gpa,
				sizeof(struct vring_avail) + (size + 1) * sizeof(uint16_t),
				VRING_AVAIL_ALIGN_SIZE);
	queue->used = map_ring(mem, layout->used_gpa,
			       sizeof(struct vring_used) + size * sizeof(struct vring_used_elem) +
				       sizeof(uint16_t),
			       VRING_USED_ALIGN_SIZE);
	if (!queue->desc || !queue->avail || !queue->used)
		return false;
	queue->used_event = &queue->avail->ring[size];
	queue->avail_event = (volatile uint16_t *)&queue->used->ring[size];
	return true;
}

int virtqueue_new(const struct virtqueue_config *config, struct virtqueue **out, struct bh_err *err)
{
	bh_auto(virtqueue_freep) struct virtqueue *queue = bh_new(struct virtqueue);
	unsigned size = config->layout.size;

	if (size == 0 || size & (size - 1) || size > bh_min(config->size_max, VIRTQUEUE_SIZE_MAX))
		return bh_refuse(err, EINVAL, "a virtqueue cannot have %u entries", size);
	queue->config = *config;
	if (!map_rings(queue))
		return bh_refuse(err, EFAULT, "a virtqueue is misaligned or outside guest memory");
	pthread_mutex_init(&queue->lock, NULL);
	queue->next_avail = config->resumed ? le16toh(queue->used->idx) : config->layout.next_avail;
	queue->next_used = queue->flushed_used = queue->next_avail;
	*out = bh_take(&queue);
	return 0;
}

void virtqueue_free(struct virtqueue *queue)
{
	free(queue);
}

static bool break_queue(struct virtqueue *queue, const char *why)
{
	bh_warn("the guest broke a virtqueue: %s", why);
	queue->broken = true;
	return false;
}

static uint16_t count_waiting(const struct virtqueue *queue)
{
	uint16_t waiting = le16toh(queue->avail->idx) - queue->next_avail;

	atomic_thread_fence(memory_order_acquire);
	return waiting;
}

static bool has_chain(struct virtqueue *queue)
{
	uint16_t waiting;

	if (queue->broken)
		return false;
	waiting = count_waiting(queue);
	if (waiting == 0 && has_feature(queue, VIRTIO_RING_F_EVENT_IDX)) {
		/* Look again: the driver may have added one before it saw the request. */
		*queue->avail_event = htole16(queue->next_avail);
		atomic_thread_fence(memory_order_seq_cst);
		waiting = count_waiting(queue);
	}
	if (waiting > queue->config.layout.size)
		return break_queue(queue, "it offers more chains than it has entries");
	return waiting > 0;
}

static struct vring_desc copy_descriptor(struct table table, size_t index)
{
	struct vring_desc raw;

	memcpy(&raw, (const uint8_t *)table.entries + index * sizeof(raw), sizeof(raw));
	atomic_signal_fence(
		memory_order_seq_cst); /* or the compiler might read the original again */
	return (struct vring_desc){ le64toh(raw.addr), le32toh(raw.len), le16toh(raw.flags),
				    le16toh(raw.next) };
}

/* These three return what is wrong with the chain, or NULL. */

static const char *enter_indirect(const struct virtqueue *queue, const struct vring_desc *desc,
				  struct table *table)
{
	if (!has_feature(queue, VIRTIO_RING_F_INDIRECT_DESC) || desc->flags & VRING_DESC_F_NEXT)
		return "a misplaced indirect descriptor";
	if (desc->len % sizeof(*desc) || desc->len > VIRTQUEUE_SIZE_MAX * sizeof(*desc))
		return "an indirect table of a bad size";
	table->entries = guest_mem_at(queue->config.mem, desc->addr, desc->len);
	table->count = desc->len / sizeof(*desc);
	return table->entries ? NULL : "an indirect table outside guest memory";
}

static const char *add_buffer(const struct virtqueue *queue, const struct vring_desc *desc,
			      size_t capacity, struct virtqueue_chain *chain)
{
	bool writable = desc->flags & VRING_DESC_F_WRITE;
	struct iov_span *span = writable ? &chain->writable : &chain->readable;
	void *data = guest_mem_at(queue->config.mem, desc->addr, desc->len);

	if (desc->len == 0)
		return NULL;
	if (!data)
		return "a buffer outside guest memory";
	if (!writable && chain->writable.count > 0)
		return "a readable buffer after a writable one";
	if (chain->readable.count + chain->writable.count == capacity ||
	    desc->len > UINT32_MAX - span->size)
		return "a chain that is too long";
	span->iov[span->count++] = (struct iovec){ data, desc->len };
	span->size += desc->len;
	if (!writable)
		chain->writable.iov++;
	return NULL;
}

static const char *walk_chain(const struct virtqueue *queue, size_t capacity,
			      struct virtqueue_chain *chain)
{
	struct table table = { queue->desc, queue->config.layout.size };
	size_t index = chain->head, steps_left = table.count;
	bool indirect = false;

	for (;;) {
		struct vring_desc desc;
		const char *fault;

		if (index >= table.count)
			return "a descriptor outside its table";
		if (steps_left-- == 0)
			return "a chain that loops";
		desc = copy_descriptor(table, index);
		if (desc.flags & VRING_DESC_F_INDIRECT) {
			fault = indirect ? "nested indirect tables"
					 : enter_indirect(queue, &desc, &table);
			indirect = true;
			index = 0;
			steps_left = table.count;
		} else {
			fault = add_buffer(queue, &desc, capacity, chain);
			index = desc.next;
		}
		if (fault || !(desc.flags & (VRING_DESC_F_NEXT | VRING_DESC_F_INDIRECT)))
			return fault;
	}
}

bool virtqueue_pop(struct virtqueue *queue, struct iovec *iov, size_t capacity,
		   struct virtqueue_chain *out)
{
	bh_guard(&queue->lock);
	const char *fault;

	if (!has_chain(queue))
		return false;
	*out = (struct virtqueue_chain){
		.head = le16toh(queue->avail->ring[queue->next_avail % queue->config.layout.size]),
		.readable.iov = iov,
		.writable.iov = iov,
	};
	fault = walk_chain(queue, capacity, out);
	if (fault)
		return break_queue(queue, fault);
	queue->next_avail++;
	return true;
}

void virtqueue_unpop(struct virtqueue *queue, unsigned count)
{
	bh_guard(&queue->lock);

	queue->next_avail -= count;
}

bool virtqueue_pending(struct virtqueue *queue)
{
	bh_guard(&queue->lock);

	return has_chain(queue);
}

void virtqueue_push(struct virtqueue *queue, uint16_t head, size_t written)
{
	bh_guard(&queue->lock);
	size_t slot = queue->next_used++ % queue->config.layout.size;

	queue->used->ring[slot].id = htole32(head);
	queue->used->ring[slot].len = htole32(written);
}

void virtqueue_flush(struct virtqueue *queue)
{
	bh_guard(&queue->lock);
	uint16_t before = queue->flushed_used, after = queue->next_used;
	bool wanted;

	if (before == after)
		return;
	queue->flushed_used = after;
	atomic_thread_fence(memory_order_release);
	queue->used->idx = htole16(after);
	atomic_thread_fence(memory_order_seq_cst);
	if (has_feature(queue, VIRTIO_RING_F_EVENT_IDX))
		wanted = vring_need_event(le16toh(*queue->used_event), after, before);
	else
		wanted = !(le16toh(queue->avail->flags) & VRING_AVAIL_F_NO_INTERRUPT);
	if (wanted)
		queue->config.interrupt(queue->config.context);
}

int virtqueue_kick_fd(const struct virtqueue *queue)
{
	return queue->config.kick_fd;
}

struct virtqueue_layout virtqueue_layout(struct virtqueue *queue)
{
	bh_guard(&queue->lock);
	struct virtqueue_layout layout = queue->config.layout;

	layout.next_avail = queue->next_avail;
	return layout;
}

void virtqueue_layout_save(const struct virtqueue_layout *layout, struct bh_buf *out)
{
	const uint64_t rings[] = { htole64(layout->desc_gpa), htole64(layout->avail_gpa),
				   htole64(layout->used_gpa) };
	const uint16_t counts[] = { htole16(layout->size), htole16(layout->next_avail) };

	bh_buf_append(out, rings, sizeof(rings));
	bh_buf_append(out, counts, sizeof(counts));
}

void virtqueue_layout_load(struct virtqueue_layout *layout, struct bh_reader *in)
{
	layout->desc_gpa = bh_read_le64(in);
	layout->avail_gpa = bh_read_le64(in);
	layout->used_gpa = bh_read_le64(in);
	layout->size = bh_read_le16(in);
	layout->next_avail = bh_read_le16(in);
}
