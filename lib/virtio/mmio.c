#include "virtio/mmio.h"

#include <sys/eventfd.h>

#include "base/alloc.h"
#include "base/log.h"

#define MAGIC 0x74726976 /* "virt" */
#define VERSION 2
#define VENDOR_ID 0x484b4c42 /* "BLKH" */

static void interrupt(struct virtio_mmio *mmio, uint32_t cause)
{
	mmio->interrupt_status |= cause;
	mmio->line.raise(mmio->line.context, mmio->line.number);
}

static void interrupt_for_queue(void *mmio)
{
	interrupt(mmio, VIRTIO_MMIO_INT_VRING);
}

static void config_changed(struct virtio_device *device)
{
	struct virtio_mmio *mmio = device->transport;

	mmio->config_generation++;
	if (mmio->registers.status & VIRTIO_CONFIG_S_DRIVER_OK)
		interrupt(mmio, VIRTIO_MMIO_INT_CONFIG);
}

int virtio_mmio_attach(struct virtio_mmio *mmio, struct virtio_device *device,
		       const struct guest_mem *mem, struct virtio_mmio_line line,
		       struct bh_err *err)
{
	int failure = 0;

	mmio->device = device;
	mmio->mem = mem;
	mmio->line = line;
	device->transport = mmio;
	device->config_changed = config_changed;
	for (unsigned i = 0; i < device->ops->queue_count; i++) {
		mmio->kick_fds[i] = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
		if (mmio->kick_fds[i] < 0)
			failure = errno;
	}
	if (!failure)
		return 0;
	virtio_mmio_detach(mmio);
	return bh_fail(err, failure, "make eventfds for %s", device->ops->name);
}

void virtio_mmio_detach(struct virtio_mmio *mmio)
{
	virtio_device_stop(mmio->device, NULL);
	for (unsigned i = 0; i < mmio->device->ops->queue_count; i++)
		bh_closep(&mmio->kick_fds[i]);
	*mmio = (struct virtio_mmio){ 0 };
}

static uint64_t offered_features(const struct virtio_mmio *mmio)
{
	return mmio->device->ops->features | VIRTQUEUE_FEATURES;
}

static struct virtio_mmio_queue *selected_queue(struct virtio_mmio *mmio)
{
	uint32_t index = mmio->registers.queue_select;

	return index < mmio->device->ops->queue_count ? &mmio->registers.queues[index] : NULL;
}

static uint32_t read_device_register(struct virtio_mmio *mmio, uint64_t offset)
{
	const struct virtio_mmio_queue *queue = selected_queue(mmio);
	uint32_t half = mmio->registers.device_features_select;

	switch (offset) {
	case VIRTIO_MMIO_DEVICE_ID:
		return mmio->device->ops->id;
	case VIRTIO_MMIO_DEVICE_FEATURES:
		return half < 2 ? offered_features(mmio) >> 32 * half : 0;
	case VIRTIO_MMIO_QUEUE_NUM_MAX:
		return queue ? mmio->device->ops->queue_size_max : 0;
	case VIRTIO_MMIO_QUEUE_READY:
		return queue && queue->ready;
	case VIRTIO_MMIO_STATUS:
		return mmio->registers.status;
	case VIRTIO_MMIO_SHM_LEN_LOW:
	case VIRTIO_MMIO_SHM_LEN_HIGH:
		return UINT32_MAX; /* no such region */
	case VIRTIO_MMIO_CONFIG_GENERATION:
		return mmio->config_generation;
	default:
		return 0;
	}
}

static uint32_t read_register(struct virtio_mmio *mmio, uint64_t offset)
{
	switch (offset) {
	case VIRTIO_MMIO_MAGIC_VALUE:
		return MAGIC;
	case VIRTIO_MMIO_VERSION:
		return VERSION;
	case VIRTIO_MMIO_VENDOR_ID:
		return VENDOR_ID;
	case VIRTIO_MMIO_INTERRUPT_STATUS:
		return mmio->interrupt_status;
	default:
		return mmio->device ? read_device_register(mmio, offset) : 0;
	}
}

static int start_device(struct virtio_mmio *mmio, struct bh_err *err)
{
	struct virtqueue_config queues[VIRTIO_QUEUES_MAX] = { 0 };

	for (unsigned i = 0; i < mmio->device->ops->queue_count; i++)
		if (mmio->registers.queues[i].ready)
			queues[i] = (struct virtqueue_config){
				.layout = mmio->registers.queues[i].layout,
				.mem = mmio->mem,
				.kick_fd = mmio->kick_fds[i],
				.interrupt = interrupt_for_queue,
				.context = mmio,
			};
	return virtio_device_start(mmio->device, mmio->registers.driver_features, queues, err);
}

static bool should_be_active(uint32_t status)
{
	const uint32_t ready = VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK;

	return (status & (ready | VIRTIO_CONFIG_S_NEEDS_RESET)) == ready;
}

static void write_status(struct virtio_mmio *mmio, uint32_t status)
{
	struct virtio_mmio_registers *r = &mmio->registers;
	struct bh_err err;

	if (status == 0) {
		virtio_device_stop(mmio->device, NULL);
		*r = (struct virtio_mmio_registers){ 0 };
		mmio->interrupt_status = 0;
		return;
	}
	if (r->driver_features & ~offered_features(mmio))
		status &= ~VIRTIO_CONFIG_S_FEATURES_OK;
	r->status |= status & 0xff; /* only a reset clears a bit */
	if (should_be_active(r->status) && !mmio->device->active && start_device(mmio, &err) < 0) {
		bh_warn("%s", err.text);
		r->status |= VIRTIO_CONFIG_S_NEEDS_RESET;
		interrupt(mmio, VIRTIO_MMIO_INT_CONFIG);
	}
}

static void set_half(uint64_t *whole, bool high, uint32_t value)
{
	*whole = high ? (uint32_t)*whole | (uint64_t)value << 32 : (*whole >> 32 << 32) | value;
}

static void write_queue_register(struct virtio_mmio_queue *queue, uint64_t offset, uint32_t value)
{
	switch (offset) {
	case VIRTIO_MMIO_QUEUE_NUM:
		queue->layout.size = bh_min(value, UINT16_MAX);
		break;
	case VIRTIO_MMIO_QUEUE_READY:
		queue->ready = value == 1;
		break;
	case VIRTIO_MMIO_QUEUE_DESC_LOW:
	case VIRTIO_MMIO_QUEUE_DESC_HIGH:
		set_half(&queue->layout.desc_gpa, offset == VIRTIO_MMIO_QUEUE_DESC_HIGH, value);
		break;
	case VIRTIO_MMIO_QUEUE_AVAIL_LOW:
	case VIRTIO_MMIO_QUEUE_AVAIL_HIGH:
		set_half(&queue->layout.avail_gpa, offset == VIRTIO_MMIO_QUEUE_AVAIL_HIGH, value);
		break;
	case VIRTIO_MMIO_QUEUE_USED_LOW:
	case VIRTIO_MMIO_QUEUE_USED_HIGH:
		set_half(&queue->layout.used_gpa, offset == VIRTIO_MMIO_QUEUE_USED_HIGH, value);
		break;
	default:
		break;
	}
}

static void write_device_register(struct virtio_mmio *mmio, uint64_t offset, uint32_t value)
{
	struct virtio_mmio_registers *r = &mmio->registers;
	struct virtio_mmio_queue *queue = selected_queue(mmio);

	switch (offset) {
	case VIRTIO_MMIO_DEVICE_FEATURES_SEL:
		r->device_features_select = value;
		break;
	case VIRTIO_MMIO_DRIVER_FEATURES_SEL:
		r->driver_features_select = value;
		break;
	case VIRTIO_MMIO_DRIVER_FEATURES:
		if (r->driver_features_select < 2 && !(r->status & VIRTIO_CONFIG_S_FEATURES_OK))
			set_half(&r->driver_features, r->driver_features_select, value);
		break;
	case VIRTIO_MMIO_QUEUE_SEL:
		r->queue_select = value;
		break;
	case VIRTIO_MMIO_QUEUE_NOTIFY:
		if (value < mmio->device->ops->queue_count)
			eventfd_write(mmio->kick_fds[value], 1);
		break;
	case VIRTIO_MMIO_STATUS:
		write_status(mmio, value);
		break;
	default:
		if (queue && !mmio->device->active)
			write_queue_register(queue, offset, value);
		break;
	}
}

static void serve_register(struct virtio_mmio *mmio, const struct virtio_mmio_access *access)
{
	uint32_t value;

	if (access->size != sizeof(value))
		return;
	if (!access->write) {
		value = htole32(read_register(mmio, access->offset));
		memcpy(access->data, &value, sizeof(value));
		return;
	}
	memcpy(&value, access->data, sizeof(value));
	if (access->offset == VIRTIO_MMIO_INTERRUPT_ACK)
		mmio->interrupt_status &= ~le32toh(value);
	else if (mmio->device)
		write_device_register(mmio, access->offset, le32toh(value));
}

/*
 * Serves a read of the device's settings. None of our devices has a field that the driver may
 * write.
 */
static void serve_config(struct virtio_device *device, const struct virtio_mmio_access *access)
{
	const struct virtio_device_ops *ops = device->ops;
	uint64_t offset = access->offset - VIRTIO_MMIO_CONFIG;
	bh_auto(bh_freep) uint8_t *config = NULL;

	if (access->write || offset >= ops->config_size || access->size > ops->config_size - offset)
		return;
	config = bh_alloc(1, ops->config_size);
	ops->read_config(device, config);
	memcpy(access->data, config + offset, access->size);
}

void virtio_mmio_serve(struct virtio_mmio *mmio, const struct virtio_mmio_access *access)
{
	if (!access->write)
		memset(access->data, 0, access->size);
	if (access->offset < VIRTIO_MMIO_CONFIG)
		serve_register(mmio, access);
	else if (mmio->device)
		serve_config(mmio->device, access);
}

bool virtio_mmio_is_thread_safe(const struct virtio_mmio_access *access)
{
	return access->offset ==
	       (access->write ? VIRTIO_MMIO_INTERRUPT_ACK : VIRTIO_MMIO_INTERRUPT_STATUS);
}

int virtio_mmio_pause(struct virtio_mmio *mmio, struct bh_err *err)
{
	struct virtio_mmio_queue *queues = mmio->registers.queues;
	struct virtqueue_layout layouts[VIRTIO_QUEUES_MAX];

	for (unsigned i = 0; i < VIRTIO_QUEUES_MAX; i++)
		layouts[i] = queues[i].layout;
	if (virtio_device_pause(mmio->device, layouts, err) < 0)
		return bh_err_result(err);
	for (unsigned i = 0; i < VIRTIO_QUEUES_MAX; i++)
		queues[i].layout = layouts[i];
	return 0;
}

int virtio_mmio_resume(struct virtio_mmio *mmio, struct bh_err *err)
{
	if (mmio->device->active || !should_be_active(mmio->registers.status))
		return 0;
	return start_device(mmio, err);
}

void virtio_mmio_save(struct virtio_mmio *mmio, struct bh_buf *out)
{
	const struct virtio_device_ops *ops = mmio->device->ops;
	const struct virtio_mmio_registers *r = &mmio->registers;
	struct virtqueue_layout layouts[VIRTIO_QUEUES_MAX];
	bh_auto(bh_buf_free) struct bh_buf own = { 0 };

	if (ops->save)
		ops->save(mmio->device, &own);
	for (unsigned i = 0; i < ops->queue_count; i++)
		layouts[i] = r->queues[i].layout;
	virtio_device_stop(mmio->device, layouts);

	bh_buf_add_le32(out, ops->id);
	bh_buf_add_le32(out, r->status);
	bh_buf_add_le32(out, r->device_features_select);
	bh_buf_add_le32(out, r->driver_features_select);
	bh_buf_add_le32(out, r->queue_select);
	bh_buf_add_le64(out, r->driver_features);
	bh_buf_add_le32(out, mmio->config_generation);
	bh_buf_add_le32(out, mmio->interrupt_status);
	for (unsigned i = 0; i < ops->queue_count; i++) {
		bh_buf_add_le32(out, r->queues[i].ready);
		virtqueue_layout_save(&layouts[i], out);
	}
	bh_buf_append(out, own.data, own.size);
}

int virtio_mmio_restore(struct virtio_mmio *mmio, struct bh_reader *in, struct bh_err *err)
{
	const struct virtio_device_ops *ops = mmio->device->ops;
	struct virtio_mmio_registers *r = &mmio->registers;
	uint32_t id = bh_read_le32(in), pending;

	r->status = bh_read_le32(in);
	r->device_features_select = bh_read_le32(in);
	r->driver_features_select = bh_read_le32(in);
	r->queue_select = bh_read_le32(in);
	r->driver_features = bh_read_le64(in);
	mmio->config_generation = bh_read_le32(in);
	pending = bh_read_le32(in) & (VIRTIO_MMIO_INT_VRING | VIRTIO_MMIO_INT_CONFIG);
	for (unsigned i = 0; i < ops->queue_count; i++) {
		r->queues[i].ready = bh_read_le32(in);
		virtqueue_layout_load(&r->queues[i].layout, in);
	}
	if (in->overrun || id != ops->id)
		return bh_refuse(err, EBADMSG, "the saved state is not that of %s", ops->name);
	if (ops->restore && ops->restore(mmio->device, in, err) < 0)
		return bh_wrap(err, "restore %s", ops->name);
	if (virtio_mmio_resume(mmio, err) < 0)
		return bh_err_result(err);
	/* It may have been on its way to the interrupt controller when that was saved. */
	if (pending)
		interrupt(mmio, pending);
	return 0;
}
