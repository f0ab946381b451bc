#include "virtio/vhost_user.h"

#include <fcntl.h>
#include <linux/virtio_ids.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "virtio/vhost_user_wire.h"

struct ring {
	struct virtqueue_layout layout;
	int kick_fd;
	int call_fd; /* keeps its number, since other threads write to it */
};

struct vhost_user {
	struct virtio_device *device;
	struct bh_watch socket;
	void (*failed)(void);
	uint64_t features;
	bool paused; /* the next start goes on where the guest's rings stand */
	unsigned ring_count;
	struct ring rings[VIRTIO_QUEUES_MAX];
	struct guest_mem mem;
	struct vhost_user_region regions[GUEST_MEM_REGIONS_MAX]; /* in the order of mem's */

	/* The message that is arriving. */
	size_t received;
	struct vhost_user_header header;
	union vhost_user_payload payload;
	struct bh_fds fds;
	struct ring *ring; /* the one that it names */
};

static int reply(struct vhost_user *back_end, size_t size, struct bh_err *err)
{
	struct vhost_user_header header = { back_end->header.request,
					    VHOST_USER_VERSION | VHOST_USER_REPLY, size };
	uint8_t bytes[sizeof(header) + sizeof(back_end->payload)];

	memcpy(bytes, &header, sizeof(header));
	memcpy(bytes + sizeof(header), &back_end->payload, size);
	size += sizeof(header);
	if (bh_send(back_end->socket.fd, bytes, size, NULL, MSG_DONTWAIT) != (ssize_t)size)
		return bh_refuse(err, EPIPE, "the front end takes no reply");
	return 0;
}

static uint64_t offered_features(const struct vhost_user *back_end)
{
	return back_end->device->ops->features | VIRTQUEUE_FEATURES;
}

static int get_features(struct vhost_user *back_end, struct bh_err *err)
{
	back_end->payload.number = offered_features(back_end) | VHOST_USER_F_PROTOCOL_FEATURES;
	return reply(back_end, sizeof(uint64_t), err);
}

/* Takes the features that the driver chose. The front end implements some features by itself. */
static int set_features(struct vhost_user *back_end, struct bh_err *err)
{
	back_end->features = back_end->payload.number & offered_features(back_end);
	return 0;
}

static int get_protocol_features(struct vhost_user *back_end, struct bh_err *err)
{
	/* QEMU asks only these for their configuration, and warns of other offers. */
	uint32_t id = back_end->device->ops->id;
	bool asked = id == VIRTIO_ID_VSOCK || id == VIRTIO_ID_BLOCK;

	back_end->payload.number = asked ? VHOST_USER_PROTOCOL_F_CONFIG : 0;
	return reply(back_end, sizeof(uint64_t), err);
}

static int get_config(struct vhost_user *back_end, struct bh_err *err)
{
	const struct virtio_device_ops *ops = back_end->device->ops;
	size_t offset = back_end->payload.config.offset, size = back_end->payload.config.size;
	uint8_t config[VHOST_USER_CONFIG_MAX] = { 0 };

	if (ops->config_size > sizeof(config) || offset + size > sizeof(config))
		return bh_refuse(err, ERANGE, "a read beyond the configuration");
	ops->read_config(back_end->device, config);
	memcpy(back_end->payload.config.bytes, config + offset, size);
	return reply(back_end, offsetof(union vhost_user_payload, config.bytes) + size, err);
}

static void unmap_memory(struct vhost_user *back_end)
{
	for (size_t i = 0; i < back_end->mem.count; i++)
		munmap(back_end->mem.regions[i].host, back_end->mem.regions[i].size);
	back_end->mem.count = 0;
}

static int map_region(struct vhost_user *back_end, const struct vhost_user_region *region, int fd,
		      struct bh_err *err)
{
	off_t file_size = lseek(fd, 0, SEEK_END);
	void *host;

	for (size_t i = 0; i < back_end->mem.count; i++)
		if (memcmp(&back_end->regions[i], region, sizeof(*region)) == 0)
			return 0;
	if (file_size < 0 || region->offset > (uint64_t)file_size ||
	    region->size > file_size - region->offset)
		return bh_refuse(err, EINVAL, "guest memory reaches beyond its file");
	host = mmap(NULL, region->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd,
		    (off_t)region->offset);
	if (host == MAP_FAILED)
		return bh_fail(err, errno, "map guest memory");
	if (guest_mem_add(&back_end->mem, region->gpa, region->size, host, err) < 0) {
		munmap(host, region->size);
		return bh_err_result(err);
	}
	back_end->regions[back_end->mem.count - 1] = *region;
	return 0;
}

/*
 * Maps the guest's memory. An active device holds pointers into its regions, so then the table can
 * only grow.
 */
static int set_mem_table(struct vhost_user *back_end, struct bh_err *err)
{
	const struct vhost_user_region *regions = back_end->payload.memory.regions;
	size_t count = back_end->payload.memory.count;

	if (count > VHOST_USER_REGIONS_MAX || count != back_end->fds.count)
		return bh_refuse(err, EINVAL, "%zu regions of memory came with %zu descriptors",
				 count, back_end->fds.count);
	if (!back_end->device->active)
		unmap_memory(back_end);
	for (size_t i = 0; i < count; i++)
		if (map_region(back_end, &regions[i], back_end->fds.fd[i], err) < 0)
			return bh_err_result(err);
	return 0;
}

static bool to_gpa(const struct vhost_user *back_end, uint64_t address, uint64_t *gpa)
{
	for (size_t i = 0; i < back_end->mem.count; i++) {
		const struct vhost_user_region *region = &back_end->regions[i];

		if (address >= region->address && address - region->address < region->size) {
			*gpa = region->gpa + (address - region->address);
			return true;
		}
	}
	return false;
}

static int set_vring_addr(struct vhost_user *back_end, struct bh_err *err)
{
	const struct vhost_vring_addr *addresses = &back_end->payload.addresses;
	struct virtqueue_layout *layout = &back_end->ring->layout;

	if (!to_gpa(back_end, addresses->desc_user_addr, &layout->desc_gpa) ||
	    !to_gpa(back_end, addresses->avail_user_addr, &layout->avail_gpa) ||
	    !to_gpa(back_end, addresses->used_user_addr, &layout->used_gpa))
		return bh_refuse(err, EFAULT, "a ring lies outside guest memory");
	return 0;
}

static int set_vring_num(struct vhost_user *back_end, struct bh_err *err)
{
	if (back_end->payload.state.num > VIRTQUEUE_SIZE_MAX)
		return bh_refuse(err, EINVAL, "a ring is too large");
	back_end->ring->layout.size = back_end->payload.state.num;
	return 0;
}

static int set_vring_base(struct vhost_user *back_end, struct bh_err *err)
{
	back_end->ring->layout.next_avail = back_end->payload.state.num;
	return 0;
}

static void interrupt(void *context)
{
	eventfd_write(((struct ring *)context)->call_fd, 1);
}

static int start_if_complete(struct vhost_user *back_end, struct bh_err *err)
{
	struct virtqueue_config queues[VIRTIO_QUEUES_MAX] = { 0 };

	for (unsigned i = 0; i < back_end->ring_count; i++) {
		struct ring *ring = &back_end->rings[i];

		if (ring->kick_fd < 0)
			return 0;
		queues[i] = (struct virtqueue_config){
			.layout = ring->layout,
			.mem = &back_end->mem,
			.size_max = VIRTQUEUE_SIZE_MAX, /* the front end makes the offer, unasked */
			.resumed = back_end->paused,
			.kick_fd = ring->kick_fd,
			.interrupt = interrupt,
			.context = ring,
		};
	}
	back_end->paused = false;
	/* An interrupt that the guest had yet to take is lost if QEMU's device has been replaced.
	 */
	for (unsigned i = 0; i < back_end->ring_count && queues[i].resumed; i++)
		interrupt(&back_end->rings[i]);
	return virtio_device_start(back_end->device, back_end->features, queues, err);
}

static int stop(struct vhost_user *back_end, struct bh_err *err)
{
	struct virtqueue_layout layouts[VIRTIO_QUEUES_MAX];

	for (unsigned i = 0; i < back_end->ring_count; i++)
		layouts[i] = back_end->rings[i].layout;
	virtio_device_stop(back_end->device, layouts);
	for (unsigned i = 0; i < back_end->ring_count; i++) {
		back_end->rings[i].layout = layouts[i];
		bh_closep(&back_end->rings[i].kick_fd);
	}
	return 0;
}

static int get_vring_base(struct vhost_user *back_end, struct bh_err *err)
{
	stop(back_end, err);
	back_end->payload.state.num = back_end->ring->layout.next_avail;
	return reply(back_end, sizeof(back_end->payload.state), err);
}

static int set_vring_kick(struct vhost_user *back_end, struct bh_err *err)
{
	if (back_end->device->active)
		return bh_refuse(err, EBUSY, "a running ring cannot change");
	if (back_end->fds.count != 1 || bh_set_nonblocking(back_end->fds.fd[0], true) < 0)
		return bh_refuse(err, EINVAL, "a ring has no descriptor for kicks");
	bh_closep(&back_end->ring->kick_fd);
	back_end->ring->kick_fd = bh_take_fd(&back_end->fds.fd[0]);
	return start_if_complete(back_end, err);
}

static int set_vring_call(struct vhost_user *back_end, struct bh_err *err)
{
	if (back_end->fds.count == 0)
		return 0;
	if (bh_set_nonblocking(back_end->fds.fd[0], true) < 0 ||
	    dup3(back_end->fds.fd[0], back_end->ring->call_fd, O_CLOEXEC) < 0)
		return bh_fail(err, errno, "take a descriptor for interrupts");
	if (back_end->device->active)
		interrupt(back_end->ring); /* the last one may have gone to the old descriptor */
	return 0;
}

static int accept_as_is(struct vhost_user *back_end, struct bh_err *err)
{
	return 0;
}

static const struct handler {
	int (*run)(struct vhost_user *back_end, struct bh_err *err);
	uint32_t size_min;
	bool names_ring;
} handlers[] = {
	[VHOST_USER_GET_FEATURES] = { get_features },
	[VHOST_USER_SET_FEATURES] = { set_features, 8 },
	[VHOST_USER_SET_OWNER] = { accept_as_is },
	[VHOST_USER_RESET_OWNER] = { stop },
	[VHOST_USER_SET_MEM_TABLE] = { set_mem_table, 8 },
	[VHOST_USER_SET_VRING_NUM] = { set_vring_num, 8, true },
	[VHOST_USER_SET_VRING_ADDR] = { set_vring_addr, sizeof(struct vhost_vring_addr), true },
	[VHOST_USER_SET_VRING_BASE] = { set_vring_base, 8, true },
	[VHOST_USER_GET_VRING_BASE] = { get_vring_base, 8, true },
	[VHOST_USER_SET_VRING_KICK] = { set_vring_kick, 8, true },
	[VHOST_USER_SET_VRING_CALL] = { set_vring_call, 8, true },
	[VHOST_USER_SET_VRING_ERR] = { accept_as_is, 8, true },
	[VHOST_USER_GET_PROTOCOL_FEATURES] = { get_protocol_features },
	[VHOST_USER_SET_PROTOCOL_FEATURES] = { accept_as_is, 8 },
	/* Only devices with several pairs of queues run with some of them disabled. */
	[VHOST_USER_SET_VRING_ENABLE] = { accept_as_is, 8, true },
	[VHOST_USER_GET_CONFIG] = { get_config, 12 },
};

static int dispatch(struct vhost_user *back_end, struct bh_err *err)
{
	uint32_t request = back_end->header.request;
	const struct handler *handler = request < bh_countof(handlers) ? &handlers[request] : NULL;
	unsigned index = back_end->payload.state.index & VHOST_USER_RING_MASK;

	if (!handler || !handler->run)
		return bh_refuse(err, ENOSYS, "request %u is unknown", request);
	if (back_end->header.size < handler->size_min)
		return bh_refuse(err, EINVAL, "request %u is too short", request);
	if (handler->names_ring && index >= back_end->ring_count)
		return bh_refuse(err, EINVAL, "there is no ring %u", index);
	back_end->ring = handler->names_ring ? &back_end->rings[index] : NULL;
	return handler->run(back_end, err);
}

/* Reads no further than the end of one message, so that descriptors stay with theirs. */
static ssize_t receive_more(struct vhost_user *back_end)
{
	size_t at = back_end->received, header_size = sizeof(back_end->header);
	uint8_t *next = at < header_size ? (uint8_t *)&back_end->header + at
					 : (uint8_t *)&back_end->payload + (at - header_size);
	size_t end = at < header_size ? header_size : header_size + back_end->header.size;

	return bh_receive(back_end->socket.fd, next, end - at, &back_end->fds, MSG_DONTWAIT);
}

static int advance(struct vhost_user *back_end, struct bh_err *err)
{
	const struct vhost_user_header *header = &back_end->header;
	int result;

	if (back_end->received < sizeof(*header))
		return 0;
	if ((header->flags & VHOST_USER_VERSION_MASK) != VHOST_USER_VERSION ||
	    header->size > sizeof(back_end->payload))
		return bh_refuse(err, EPROTO, "a message has a bad header");
	if (back_end->received < sizeof(*header) + header->size)
		return 0;
	result = dispatch(back_end, err);
	back_end->received = 0;
	memset(&back_end->payload, 0, sizeof(back_end->payload));
	bh_fds_close(&back_end->fds);
	return result;
}

static void disconnect(struct vhost_user *back_end)
{
	stop(back_end, NULL);
	unmap_memory(back_end);
	bh_fds_close(&back_end->fds);
	bh_loop_close(back_end->device->loop, &back_end->socket);
}

/* Returns whether there may be more to receive at once. */
static bool serve_more(struct vhost_user *back_end)
{
	ssize_t got = receive_more(back_end);
	struct bh_err err;

	if (got == -EAGAIN)
		return false;
	if (got > 0) {
		back_end->received += got;
		if (advance(back_end, &err) == 0)
			return true;
		bh_warn("vhost-user %s: %s", back_end->device->ops->name, err.text);
		if (back_end->failed)
			back_end->failed();
	}
	disconnect(back_end);
	return false;
}

static void on_socket(struct bh_watch *watch, uint32_t events)
{
	serve_more(bh_container_of(watch, struct vhost_user, socket));
}

void vhost_user_catch_up(struct vhost_user *back_end)
{
	while (back_end->socket.added && serve_more(back_end))
		continue;
}

int vhost_user_pause(struct vhost_user *back_end, struct bh_err *err)
{
	struct virtqueue_layout layouts[VIRTIO_QUEUES_MAX];

	for (unsigned i = 0; i < back_end->ring_count; i++)
		layouts[i] = back_end->rings[i].layout;
	if (virtio_device_pause(back_end->device, layouts, err) < 0)
		return bh_err_result(err);
	for (unsigned i = 0; i < back_end->ring_count; i++)
		back_end->rings[i].layout = layouts[i];
	back_end->paused = true;
	return 0;
}

int vhost_user_new(struct virtio_device *device, unsigned ring_count, int socket_fd,
		   struct vhost_user **out, struct bh_err *err)
{
	bh_auto(vhost_user_freep) struct vhost_user *back_end = bh_new(struct vhost_user);

	back_end->device = device;
	back_end->socket = (struct bh_watch){ socket_fd, on_socket };
	while (back_end->ring_count < ring_count) {
		int call_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

		if (call_fd < 0)
			return bh_fail(err, errno, "create an eventfd");
		back_end->rings[back_end->ring_count++] =
			(struct ring){ .kick_fd = -1, .call_fd = call_fd };
	}
	if (bh_loop_add(device->loop, &back_end->socket, EPOLLIN, err) < 0)
		return bh_err_result(err);
	*out = bh_take(&back_end);
	return 0;
}

void vhost_user_on_failure(struct vhost_user *back_end, void (*failed)(void))
{
	back_end->failed = failed;
}

const struct guest_mem *vhost_user_memory(const struct vhost_user *back_end)
{
	return &back_end->mem;
}

void vhost_user_free(struct vhost_user *back_end)
{
	if (!back_end)
		return;
	disconnect(back_end);
	for (unsigned i = 0; i < back_end->ring_count; i++)
		close(back_end->rings[i].call_fd);
	free(back_end);
}
