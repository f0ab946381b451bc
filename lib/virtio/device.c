#include "virtio/device.h"

#include <inttypes.h>
#include <sys/eventfd.h>

/* Kicks are watched by edge, which saves reading a counter that cannot overflow in a lifetime. */
static void on_kick(struct bh_watch *watch, uint32_t events)
{
	struct virtio_kick *kick = bh_container_of(watch, struct virtio_kick, watch);

	kick->device->ops->queue_ready(kick->device, kick - kick->device->kicks);
}

static int add_queue(struct virtio_device *device, unsigned index, struct virtqueue_config config,
		     struct bh_err *err)
{
	struct virtio_kick *kick = &device->kicks[index];

	config.size_max = config.size_max ?: device->ops->queue_size_max;
	config.features = device->features;
	if (virtqueue_new(&config, &device->queues[index], err) < 0)
		return bh_wrap(err, "queue %u", index);
	*kick = (struct virtio_kick){ { .fd = config.kick_fd, .ready = on_kick }, device };
	if (!device->ops->queue_ready)
		return 0;
	return bh_loop_add(device->loop, &kick->watch, EPOLLIN | EPOLLET, err);
}

static void remove_queues(struct virtio_device *device)
{
	for (unsigned i = 0; i < device->ops->queue_count; i++) {
		bh_loop_remove(device->loop, &device->kicks[i].watch);
		virtqueue_free(bh_take(&device->queues[i]));
	}
}

int virtio_device_start(struct virtio_device *device, uint64_t features,
			const struct virtqueue_config *queues, struct bh_err *err)
{
	const struct virtio_device_ops *ops = device->ops;
	int result = 0;

	if (device->active)
		return bh_refuse(err, EBUSY, "%s is already active", ops->name);
	if (features & ~(ops->features | VIRTQUEUE_FEATURES) ||
	    !(features >> VIRTIO_F_VERSION_1 & 1))
		return bh_refuse(err, EINVAL, "%s cannot work with the features %#" PRIx64,
				 ops->name, features);
	device->features = features;
	for (unsigned i = 0; i < ops->queue_count && result == 0; i++)
		if (queues[i].layout.size > 0)
			result = add_queue(device, i, queues[i], err);
	if (result < 0 || ops->activate(device, err) < 0) {
		remove_queues(device);
		return bh_wrap(err, "start %s", ops->name);
	}
	device->active = true;
	for (unsigned i = 0; i < ops->queue_count; i++)
		if (device->queues[i])
			eventfd_write(queues[i].kick_fd, 1);
	return 0;
}

static void leave_queues(struct virtio_device *device, struct virtqueue_layout *layouts)
{
	for (unsigned i = 0; layouts && i < device->ops->queue_count; i++)
		if (device->queues[i])
			layouts[i] = virtqueue_layout(device->queues[i]);
	remove_queues(device);
}

void virtio_device_stop(struct virtio_device *device, struct virtqueue_layout *layouts)
{
	if (!device->active)
		return;
	device->active = false;
	device->ops->reset(device);
	leave_queues(device, layouts);
}

int virtio_device_pause(struct virtio_device *device, struct virtqueue_layout *layouts,
			struct bh_err *err)
{
	if (!device->active || !device->ops->pause) {
		virtio_device_stop(device, layouts);
		return 0;
	}
	if (device->ops->pause(device, err) < 0)
		return bh_wrap(err, "pause %s", device->ops->name);
	device->active = false;
	leave_queues(device, layouts);
	return 0;
}

void virtio_device_free(struct virtio_device *device)
{
	if (!device)
		return;
	virtio_device_stop(device, NULL);
	device->ops->destroy(device);
}
