#include "virtio/vsock.h"

#include <linux/virtio_ids.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <uthash.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "virtio/vsock_stream.h"

#define HOST_CID 2
#define ACCEPTED_FLOOR 1536
#define CHAIN_MAX 64	/* buffers in one packet */
#define BATCH_MAX 256	/* packets before the loop's other work has a turn */
#define REFUSALS_MAX 64 /* beyond these, the guest's packets wait */

/* The first of each kind get a wide window, and the rest a narrow one, to bound the backlogs. */
#define WIDE_CONNECTIONS 64
#define WIDE_WINDOW (256 * BH_KIB)
#define NARROW_WINDOW (32 * BH_KIB)

enum {
	QUEUE_RX,
	QUEUE_TX
};

struct connection {
	struct vsock_stream stream;
	struct vsock *vsock;
	bool listed;
	UT_hash_handle hh;		/* while listed, which is while the guest knows it */
	struct connection *prev, *next; /* among all */
	struct connection *turn_prev, *turn_next;
};

struct listener {
	struct bh_watch socket;
	struct vsock *vsock;
	uint32_t port;
	struct listener *prev, *next;
};

struct vsock {
	struct virtio_device device;
	struct connection *all;
	struct connection *by_ports;
	struct connection *turns; /* those that may have a packet, in the order of their turns */
	size_t counts[2];	  /* by whether they retry */
	size_t accepted_max;
	struct listener *listeners;
	struct vsock_ports refusals[REFUSALS_MAX]; /* resets owed where there is no connection */
	size_t refusal_count;
	struct bh_buf lost; /* the ports of a restored guest's old connections, which get resets */
};

static struct vsock *vsock_of(struct virtio_device *device)
{
	return bh_container_of(device, struct vsock, device);
}

static struct connection *find_connection(struct vsock *vsock, struct vsock_ports ports)
{
	struct connection *found;

	HASH_FIND(hh, vsock->by_ports, &ports, sizeof(ports), found);
	return found;
}

static void end_turn(struct connection *connection)
{
	if (!connection->turn_prev)
		return;
	DL_DELETE2(connection->vsock->turns, connection, turn_prev, turn_next);
	connection->turn_prev = NULL;
}

static void unlist(struct connection *connection)
{
	end_turn(connection);
	if (connection->listed)
		HASH_DEL(connection->vsock->by_ports, connection);
	connection->listed = false;
}

static void free_connection(struct connection *connection)
{
	unlist(connection);
	DL_DELETE(connection->vsock->all, connection);
	connection->vsock->counts[connection->stream.retry]--;
	vsock_stream_close(&connection->stream);
	free(connection);
}

/* Frees a connection or gives it a turn, after anything has happened to it. */
static void review(struct connection *connection)
{
	if (vsock_stream_finished(&connection->stream))
		free_connection(connection);
	else if (connection->stream.state == VSOCK_CLOSED)
		unlist(connection);
	else if (!connection->turn_prev)
		DL_APPEND2(connection->vsock->turns, connection, turn_prev, turn_next);
}

static void write_header(struct iov_span *to, const struct vsock_packet *packet)
{
	struct virtio_vsock_hdr header = {
		.src_cid = htole64(HOST_CID),
		.dst_cid = htole64(VSOCK_GUEST_CID),
		.src_port = htole32(packet->ports.host),
		.dst_port = htole32(packet->ports.guest),
		.len = htole32(packet->size),
		.type = htole16(VIRTIO_VSOCK_TYPE_STREAM),
		.op = htole16(packet->op),
		.flags = htole32(packet->flags),
		.buf_alloc = htole32(packet->buf_alloc),
		.fwd_cnt = htole32(packet->fwd_cnt),
	};

	iov_write(to, &header, sizeof(header));
}

/* Leaves the payload in from. A packet that makes no sense gets the invalid op. */
static bool read_header(struct iov_span *from, struct vsock_packet *packet)
{
	struct virtio_vsock_hdr header;

	if (iov_read(from, &header, sizeof(header)) < sizeof(header) ||
	    le64toh(header.src_cid) != VSOCK_GUEST_CID || le64toh(header.dst_cid) != HOST_CID)
		return false;
	*packet = (struct vsock_packet){
		.ports = { le32toh(header.dst_port), le32toh(header.src_port) },
		.op = le16toh(header.op),
		.size = le32toh(header.len),
		.flags = le32toh(header.flags),
		.buf_alloc = le32toh(header.buf_alloc),
		.fwd_cnt = le32toh(header.fwd_cnt),
	};
	if (le16toh(header.type) != VIRTIO_VSOCK_TYPE_STREAM || packet->size > from->size)
		packet->op = VIRTIO_VSOCK_OP_INVALID;
	iov_truncate(from, packet->size);
	return true;
}

/* Asks whoever's turn it is for a packet. False if that one had none. */
static bool produce(struct vsock *vsock, struct vsock_packet *packet, struct iov_span *room)
{
	struct connection *connection = vsock->turns;

	if (vsock->lost.size > 0) {
		*packet = (struct vsock_packet){ .op = VIRTIO_VSOCK_OP_RST };
		memcpy(&packet->ports, vsock->lost.data, sizeof(packet->ports));
		bh_buf_consume(&vsock->lost, sizeof(packet->ports));
		return true;
	}
	if (vsock->refusal_count > 0) {
		*packet = (struct vsock_packet){ vsock->refusals[--vsock->refusal_count],
						 VIRTIO_VSOCK_OP_RST };
		return true;
	}
	end_turn(connection);
	if (!vsock_stream_produce(&connection->stream, packet, room))
		return false;
	review(connection);
	return true;
}

/* Sends the guest one packet. Returns false if there is nothing to send, or nowhere to put it. */
static bool send_one(struct vsock *vsock)
{
	struct virtqueue *queue = vsock->device.queues[QUEUE_RX];
	struct iovec iov[CHAIN_MAX], room_iov[CHAIN_MAX];
	struct virtqueue_chain chain;
	struct vsock_packet packet;
	struct iov_span room;

	if ((!vsock->turns && !vsock->refusal_count && !vsock->lost.size) ||
	    !virtqueue_pop(queue, iov, CHAIN_MAX, &chain))
		return false;
	room = (struct iov_span){ room_iov, chain.writable.count, chain.writable.size };
	memcpy(room_iov, chain.writable.iov, room.count * sizeof(*room_iov));
	iov_skip(&room, sizeof(struct virtio_vsock_hdr));
	if (room.size == 0) {
		virtqueue_push(queue, chain.head, 0);
	} else if (produce(vsock, &packet, &room)) {
		write_header(&chain.writable, &packet);
		virtqueue_push(queue, chain.head, sizeof(struct virtio_vsock_hdr) + packet.size);
	} else {
		virtqueue_unpop(queue, 1);
	}
	return true;
}

static void on_stream_changed(struct vsock_stream *stream);

static bool has_room(const struct vsock *vsock, bool retry)
{
	return vsock->counts[false] + vsock->counts[true] < VSOCK_CONNECTIONS_MAX &&
	       (retry || vsock->counts[false] < vsock->accepted_max);
}

/* Takes fd. */
static struct connection *add_connection(struct vsock *vsock, int fd, struct vsock_ports ports,
					 enum vsock_state state, bool retry, struct bh_err *err)
{
	struct connection *connection = bh_new(struct connection);

	connection->vsock = vsock;
	connection->stream = (struct vsock_stream){
		.ports = ports,
		.state = state,
		.retry = retry,
		.window = vsock->counts[retry] < WIDE_CONNECTIONS ? WIDE_WINDOW : NARROW_WINDOW,
		.loop = vsock->device.loop,
		.changed = on_stream_changed,
		.socket.fd = fd,
	};
	DL_APPEND(vsock->all, connection);
	vsock->counts[retry]++;
	if (vsock_stream_open(&connection->stream, err) < 0) {
		free_connection(connection);
		return NULL;
	}
	HASH_ADD(hh, vsock->by_ports, stream.ports, sizeof(ports), connection);
	connection->listed = true;
	return connection;
}

static struct listener *find_listener(struct vsock *vsock, uint32_t port)
{
	struct listener *found;

	DL_SEARCH_SCALAR(vsock->listeners, found, port, port);
	return found;
}

static struct connection *accept_connection(struct vsock *vsock, struct vsock_ports ports)
{
	struct listener *listener = find_listener(vsock, ports.host);
	bh_auto(bh_fds_close) struct bh_fds theirs = { 0 };
	bh_auto(bh_closep) int ours = -1;
	struct bh_err err;
	int pair[2];

	if (!listener || !has_room(vsock, false) ||
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return NULL;
	ours = pair[0];
	theirs.fd[theirs.count++] = pair[1];
	if (bh_send(listener->socket.fd, "", 1, &theirs, MSG_DONTWAIT) < 0)
		return NULL;
	return add_connection(vsock, bh_take_fd(&ours), ports, VSOCK_ANSWERING, false, &err);
}

static void route(struct vsock *vsock, const struct vsock_packet *packet, struct iov_span *payload)
{
	struct connection *connection = find_connection(vsock, packet->ports);

	if (!connection && packet->op == VIRTIO_VSOCK_OP_REQUEST)
		connection = accept_connection(vsock, packet->ports);
	if (connection) {
		vsock_stream_receive(&connection->stream, packet, payload);
		review(connection);
	} else if (packet->op != VIRTIO_VSOCK_OP_RST) {
		vsock->refusals[vsock->refusal_count++] = packet->ports;
	}
}

static bool receive_one(struct vsock *vsock)
{
	struct virtqueue *queue = vsock->device.queues[QUEUE_TX];
	struct iovec iov[CHAIN_MAX];
	struct virtqueue_chain chain;
	struct vsock_packet packet;

	if (vsock->refusal_count == REFUSALS_MAX || !virtqueue_pop(queue, iov, CHAIN_MAX, &chain))
		return false;
	if (read_header(&chain.readable, &packet))
		route(vsock, &packet, &chain.readable);
	virtqueue_push(queue, chain.head, 0);
	return true;
}

/* Moves packets both ways until neither can. */
static void pump(struct vsock *vsock)
{
	struct virtqueue **queues = vsock->device.queues;
	bool moved = true;

	if (!vsock->device.active)
		return;
	for (int i = 0; moved && i < BATCH_MAX; i++) {
		moved = receive_one(vsock);
		moved |= send_one(vsock);
	}
	virtqueue_flush(queues[QUEUE_RX]);
	virtqueue_flush(queues[QUEUE_TX]);
	if (moved)
		eventfd_write(virtqueue_kick_fd(queues[QUEUE_TX]), 1);
}

static void on_stream_changed(struct vsock_stream *stream)
{
	struct connection *connection = bh_container_of(stream, struct connection, stream);
	struct vsock *vsock = connection->vsock;

	review(connection);
	pump(vsock);
}

int virtio_vsock_connect(struct virtio_device *device, int stream_fd, uint32_t host_port,
			 uint32_t guest_port, bool retry, struct bh_err *err)
{
	struct vsock_ports ports = { host_port, guest_port };
	struct vsock *vsock = vsock_of(device);
	bh_auto(bh_closep) int fd = stream_fd;
	struct connection *connection;

	if (!has_room(vsock, retry))
		return bh_refuse(err, EMFILE, "too many vsock connections");
	if (find_connection(vsock, ports))
		return bh_refuse(err, EADDRINUSE, "vsock port %u is already connected to port %u",
				 host_port, guest_port);
	connection = add_connection(vsock, bh_take_fd(&fd), ports, VSOCK_DIALING, retry, err);
	if (!connection)
		return bh_err_result(err);
	on_stream_changed(&connection->stream);
	return 0;
}

static void free_listener(struct listener *listener)
{
	DL_DELETE(listener->vsock->listeners, listener);
	bh_loop_close(listener->vsock->device.loop, &listener->socket);
	free(listener);
}

static void on_listener_closed(struct bh_watch *watch, uint32_t events)
{
	free_listener(bh_container_of(watch, struct listener, socket));
}

int virtio_vsock_listen(struct virtio_device *device, int listener_fd, uint32_t host_port,
			struct bh_err *err)
{
	struct vsock *vsock = vsock_of(device);
	struct listener *listener = find_listener(vsock, host_port);
	bh_auto(bh_closep) int fd = listener_fd;

	if (listener)
		return bh_refuse(err, EADDRINUSE, "vsock port %u already has a listener",
				 host_port);
	listener = bh_new(struct listener);
	*listener = (struct listener){ { bh_take_fd(&fd), on_listener_closed }, vsock, host_port };
	DL_APPEND(vsock->listeners, listener);
	if (bh_loop_add(device->loop, &listener->socket, EPOLLRDHUP, err) < 0) {
		free_listener(listener);
		return bh_err_result(err);
	}
	return 0;
}

static void vsock_read_config(struct virtio_device *device, void *out)
{
	struct virtio_vsock_config config = { .guest_cid = htole64(VSOCK_GUEST_CID) };

	memcpy(out, &config, sizeof(config));
}

static int vsock_activate(struct virtio_device *device, struct bh_err *err)
{
	if (!device->queues[QUEUE_RX] || !device->queues[QUEUE_TX])
		return bh_refuse(err, EINVAL, "the driver left out a queue");
	return 0;
}

static void vsock_queue_ready(struct virtio_device *device, unsigned index)
{
	pump(vsock_of(device));
}

static void vsock_reset(struct virtio_device *device)
{
	struct vsock *vsock = vsock_of(device);
	struct connection *connection, *next;

	vsock->refusal_count = 0;
	bh_buf_free(&vsock->lost);
	DL_FOREACH_SAFE(vsock->all, connection, next) {
		vsock_stream_forget(&connection->stream);
		review(connection);
	}
}

/* It holds no chain between two turns, and its connections simply wait. */
static int vsock_pause(struct virtio_device *device, struct bh_err *err)
{
	return 0;
}

static void save_ports(struct bh_buf *out, struct vsock_ports ports)
{
	bh_buf_add_le32(out, ports.host);
	bh_buf_add_le32(out, ports.guest);
}

/* A connection ends in a socket of the host's, which cannot be saved. Its ports can. */
static void vsock_save(struct virtio_device *device, struct bh_buf *out)
{
	struct vsock *vsock = vsock_of(device);
	const struct connection *connection;

	bh_buf_add_le32(out, HASH_COUNT(vsock->by_ports) + vsock->refusal_count);
	DL_FOREACH(vsock->all, connection)
		if (connection->listed)
			save_ports(out, connection->stream.ports);
	for (size_t i = 0; i < vsock->refusal_count; i++)
		save_ports(out, vsock->refusals[i]);
}

static int vsock_restore(struct virtio_device *device, struct bh_reader *in, struct bh_err *err)
{
	uint32_t count = bh_read_le32(in);

	if (in->overrun || count > VSOCK_CONNECTIONS_MAX + REFUSALS_MAX ||
	    count > in->left / sizeof(struct vsock_ports))
		return bh_refuse(err, EBADMSG, "its list of connections is damaged");
	while (count-- > 0) {
		struct vsock_ports ports;

		ports.host = bh_read_le32(in);
		ports.guest = bh_read_le32(in);
		bh_buf_append(&vsock_of(device)->lost, &ports, sizeof(ports));
	}
	return 0;
}

static void vsock_destroy(struct virtio_device *device)
{
	struct vsock *vsock = vsock_of(device);
	struct connection *connection, *next_connection;
	struct listener *listener, *next_listener;

	DL_FOREACH_SAFE(vsock->all, connection, next_connection)
		free_connection(connection);
	DL_FOREACH_SAFE(vsock->listeners, listener, next_listener)
		free_listener(listener);
	bh_buf_free(&vsock->lost);
	free(vsock);
}

static const struct virtio_device_ops vsock_ops = {
	.name = "vsock",
	.id = VIRTIO_ID_VSOCK,
	.queue_count = VSOCK_DATA_QUEUES + 1,
	.queue_size_max = 128,
	.config_size = sizeof(struct virtio_vsock_config),
	.read_config = vsock_read_config,
	.activate = vsock_activate,
	.queue_ready = vsock_queue_ready,
	.reset = vsock_reset,
	.destroy = vsock_destroy,
	.pause = vsock_pause,
	.save = vsock_save,
	.restore = vsock_restore,
};

size_t virtio_vsock_accepted_max(void)
{
	struct rlimit files = { 0 };

	(void)getrlimit(RLIMIT_NOFILE, &files);
	return bh_max(ACCEPTED_FLOOR, bh_min(files.rlim_max / 8, VSOCK_ACCEPTED_MAX));
}

struct virtio_device *virtio_vsock_new(struct bh_loop *loop)
{
	struct vsock *vsock = bh_new(struct vsock);

	vsock->device = (struct virtio_device){ .ops = &vsock_ops, .loop = loop };
	vsock->accepted_max = virtio_vsock_accepted_max();
	return &vsock->device;
}
