#include "virtio/vsock.h"

#include <linux/virtio_vsock.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "ring.h"
#include "unit.h"

#define OP(name) VIRTIO_VSOCK_OP_##name
#define NO_SEND VIRTIO_VSOCK_SHUTDOWN_SEND
#define NO_RECEIVE VIRTIO_VSOCK_SHUTDOWN_RCV
#define HOST_PORT 7
#define GUEST_PORT 1024
#define CHUNK 4000

struct packet {
	struct virtio_vsock_hdr header;
	char payload[CHUNK];
};

static struct guest *guest;
static struct virtio_device *device;
static struct virtio_vsock_hdr usual; /* what the guest's next header is made from */
static struct bh_err err;
static int host;

static int set_up(void **unused)
{
	guest = guest_new();
	device = virtio_vsock_new(guest->loop);
	guest_start(guest, device);
	usual = (struct virtio_vsock_hdr){
		VSOCK_GUEST_CID,   2, GUEST_PORT, HOST_PORT, .type = VIRTIO_VSOCK_TYPE_STREAM,
		.buf_alloc = 65536
	};
	host = -1;
	return 0;
}

static int tear_down(void **unused)
{
	virtio_device_free(device);
	guest_free(guest);
	bh_closep(&host);
	return 0;
}

static void send_raw(const void *data, size_t size)
{
	ring_offer(guest, &guest->rings[1], data, size);
	guest_settle(guest);
}

static void send_packet(uint16_t op, uint32_t flags, const void *payload, size_t size)
{
	struct packet packet = { usual };

	packet.header.op = op;
	packet.header.flags = flags;
	packet.header.len = size;
	memcpy(packet.payload, payload, size);
	send_raw(&packet, sizeof(packet.header) + size);
}

static void send_op(uint16_t op)
{
	send_packet(op, 0, "", 0);
}

/* Offers one buffer at a time. NULL if the device has nothing to say. */
static const struct packet *receive(void)
{
	struct ring *ring = &guest->rings[0];
	const struct vring_used_elem *used;

	if (ring->avail->idx == ring->next_used)
		ring_offer(guest, ring, NULL, sizeof(struct packet));
	guest_settle(guest);
	used = ring_take(ring);
	return used ? guest_at(guest, ring_buffer_gpa(ring, used->id)) : NULL;
}

static const struct packet *expect(uint16_t op)
{
	const struct packet *packet = receive();

	assert_non_null(packet);
	assert_int_equal(packet->header.op, op);
	return packet;
}

static void dial(bool retry)
{
	int pair[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
	/* So that the device has to hold what the host does not read. */
	setsockopt(pair[1], SOL_SOCKET, SO_SNDBUF, &(int){ 1 }, sizeof(int));
	bh_closep(&host);
	host = pair[0];
	assert_int_equal(virtio_vsock_connect(device, pair[1], HOST_PORT, GUEST_PORT, retry, &err),
			 0);
}

/* Returns the window that the device gives the guest. */
static uint32_t establish(void)
{
	uint32_t window;

	dial(false);
	window = expect(OP(REQUEST))->header.buf_alloc;
	send_op(OP(RESPONSE));
	return window;
}

static void assert_host_reads(const char *expected)
{
	char text[64] = "";

	assert_int_equal(read(host, text, sizeof(text) - 1), strlen(expected));
	assert_string_equal(text, expected);
}

static size_t host_reads_to_the_end(void)
{
	char data[CHUNK];
	size_t total = 0;
	ssize_t got;

	while ((got = read(host, data, sizeof(data))) != 0) {
		assert_true(got > 0);
		total += got;
		guest_settle(guest);
	}
	return total;
}

static void bytes_and_half_closes_cross_both_ways(void **unused)
{
	establish();
	assert_int_equal(write(host, "ping", 4), 4);
	shutdown(host, SHUT_WR);
	assert_memory_equal(expect(OP(RW))->payload, "ping", 4);
	assert_int_equal(expect(OP(SHUTDOWN))->header.flags, NO_SEND);

	send_packet(OP(RW), 0, "pong", 4);
	send_packet(OP(SHUTDOWN), NO_SEND, "", 0);
	assert_host_reads("pong");
	assert_host_reads("");
	assert_int_equal(expect(OP(SHUTDOWN))->header.flags, NO_SEND | NO_RECEIVE);
	assert_null(receive());
}

static void the_host_keeps_within_the_guests_credit(void **unused)
{
	usual.buf_alloc = 3;
	establish();
	assert_int_equal(write(host, "abcdef", 6), 6);
	bh_closep(&host);
	assert_int_equal(expect(OP(RW))->header.len, 3);
	assert_int_equal(expect(OP(SHUTDOWN))->header.flags, NO_RECEIVE);
	assert_null(receive());

	usual.fwd_cnt = 100; /* more than was ever sent */
	send_op(OP(CREDIT_UPDATE));
	assert_null(receive());
	usual.fwd_cnt = 3;
	send_op(OP(CREDIT_UPDATE));
	assert_memory_equal(expect(OP(RW))->payload, "def", 3);
	assert_int_equal(expect(OP(SHUTDOWN))->header.flags, NO_SEND | NO_RECEIVE);
}

static void what_the_guest_sent_before_closing_reaches_a_slow_reader(void **unused)
{
	static const char chunk[CHUNK];
	size_t count = establish() / CHUNK;

	for (size_t i = 0; i < count; i++)
		send_packet(OP(RW), 0, chunk, CHUNK);
	send_packet(OP(SHUTDOWN), NO_SEND | NO_RECEIVE, "", 0);
	expect(OP(RST));
	assert_int_equal(host_reads_to_the_end(), count * CHUNK);
}

static void credit_returns_as_the_host_reads(void **unused)
{
	static char chunk[CHUNK];
	size_t window = establish(), sent = 0;

	for (; sent < window / 2; sent += CHUNK) {
		send_packet(OP(RW), 0, chunk, CHUNK);
		assert_int_equal(read(host, chunk, CHUNK), CHUNK);
	}
	assert_int_equal(expect(OP(CREDIT_UPDATE))->header.fwd_cnt, sent);
	send_op(OP(CREDIT_REQUEST));
	expect(OP(CREDIT_UPDATE));
}

static void a_guest_that_exceeds_its_credit_is_reset(void **unused)
{
	static const char chunk[CHUNK];
	size_t window = establish();

	for (size_t sent = 0; sent < 2 * window; sent += CHUNK)
		send_packet(OP(RW), 0, chunk, CHUNK);
	expect(OP(RST));
	assert_in_range(host_reads_to_the_end(), window - CHUNK, window + 4 * CHUNK);
}

static void a_guest_that_stops_reading_breaks_the_hosts_writes(void **unused)
{
	usual.buf_alloc = 0;
	establish();
	assert_int_equal(write(host, "unread", 6), 6);
	send_packet(OP(SHUTDOWN), NO_RECEIVE, "", 0);
	assert_int_equal(bh_send(host, "x", 1, NULL, 0), -EPIPE);
	send_packet(OP(RW), 0, "last", 4);
	send_op(OP(RST));
	assert_host_reads("last");
	assert_host_reads(""); /* and not ECONNRESET */
}

static void a_refusal_ends_a_connection_unless_it_retries(void **unused)
{
	dial(false);
	expect(OP(REQUEST));
	send_op(OP(RST));
	assert_host_reads("");

	dial(true);
	expect(OP(REQUEST));
	send_op(OP(RST));
	while (!receive())
		bh_loop_run_once(guest->loop, 100);
	send_op(OP(RESPONSE));
	send_packet(OP(RW), 0, "late", 4);
	assert_host_reads("late");
}

static void a_connection_waits_for_the_driver_and_ends_with_its_reset(void **unused)
{
	virtio_device_stop(device, NULL);
	dial(false);
	guest_start(guest, device);
	expect(OP(REQUEST));
	send_op(OP(RESPONSE));
	virtio_device_stop(device, NULL);
	assert_host_reads("");
}

static void ports_that_are_in_use_are_refused(void **unused)
{
	establish();
	assert_int_equal(
		virtio_vsock_connect(device, dup(host), HOST_PORT, GUEST_PORT, false, &err),
		-EADDRINUSE);
}

static void packets_that_make_no_sense_reset_their_connection(void **unused)
{
	static const struct {
		uint16_t type, op;
		uint32_t len;
	} cases[] = {
		{ VIRTIO_VSOCK_TYPE_STREAM, 99 },
		{ VIRTIO_VSOCK_TYPE_STREAM, OP(REQUEST) },
		{ VIRTIO_VSOCK_TYPE_STREAM, OP(RESPONSE) },
		{ VIRTIO_VSOCK_TYPE_STREAM, OP(RW), 1 },
		{ VIRTIO_VSOCK_TYPE_STREAM, OP(RW), UINT32_MAX },
		{ VIRTIO_VSOCK_TYPE_SEQPACKET, OP(RW) },
	};

	for (size_t i = 0; i < bh_countof(cases); i++) {
		struct virtio_vsock_hdr header = usual;

		establish();
		header.type = cases[i].type;
		header.op = cases[i].op;
		header.len = cases[i].len;
		send_raw(&header, sizeof(header));
		expect(OP(RST));
		assert_host_reads("");
	}
}

static void short_and_misaddressed_packets_are_dropped(void **unused)
{
	establish();
	send_raw(&usual, sizeof(usual) - 1);
	usual.dst_cid = 1;
	send_op(OP(RST));
	usual.dst_cid = 2;
	send_packet(OP(RW), 0, "still", 5);
	assert_host_reads("still");
	assert_null(receive());
	assert_int_equal(ring_outstanding(&guest->rings[1]), 0);
}

static void a_guest_that_takes_no_refusals_is_made_to_wait(void **unused)
{
	unsigned sent = 0, refused = 0;

	for (; ring_outstanding(&guest->rings[1]) == 0; sent++) {
		assert_in_range(sent, 0, 100);
		send_op(OP(REQUEST));
	}
	while (receive())
		refused++;
	assert_int_equal(refused, sent);
}

static void listen_on_host(void)
{
	int pair[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);
	host = pair[0];
	assert_int_equal(virtio_vsock_listen(device, pair[1], HOST_PORT, &err), 0);
}

static int accept_on_host(void)
{
	struct bh_fds fds = { 0 };
	char byte;

	return bh_receive(host, &byte, 1, &fds, MSG_DONTWAIT) == 1 ? fds.fd[0] : -1;
}

static void a_listener_gets_connections_until_it_is_closed(void **unused)
{
	bh_auto(bh_closep) int stream = -1;
	char text[3] = "";

	listen_on_host();
	send_op(OP(REQUEST));
	expect(OP(RESPONSE));
	send_packet(OP(RW), 0, "hi", 2);
	stream = accept_on_host();
	assert_int_equal(read(stream, text, 2), 2);
	assert_string_equal(text, "hi");

	bh_closep(&host);
	usual.src_port++;
	send_op(OP(REQUEST));
	expect(OP(RST));
	listen_on_host();
}

static void network_traffic_cannot_take_every_connection(void **unused)
{
	static int streams[VSOCK_ACCEPTED_MAX];
	struct rlimit files;

	getrlimit(RLIMIT_NOFILE, &files);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	listen_on_host();
	for (size_t i = 0; i < virtio_vsock_accepted_max(); i++) {
		usual.src_port++;
		send_op(OP(REQUEST));
		assert_in_range(expect(OP(RESPONSE))->header.buf_alloc, 1,
				i < 64 ? 256 * BH_KIB : 32 * BH_KIB);
		streams[i] = accept_on_host();
	}
	usual.src_port = GUEST_PORT;
	send_op(OP(REQUEST));
	expect(OP(RST));
	assert_int_equal(
		virtio_vsock_connect(device, dup(streams[0]), HOST_PORT, GUEST_PORT, false, &err),
		-EMFILE);
	dial(true);
	expect(OP(REQUEST));
	for (size_t i = 0; i < virtio_vsock_accepted_max(); i++)
		close(streams[i]);
}

static void stdio_leaves_the_network_its_connections(void **unused)
{
	static int streams[VSOCK_ACCEPTED_MAX];
	struct rlimit files;

	getrlimit(RLIMIT_NOFILE, &files);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	for (uint32_t i = 0; i < virtio_vsock_accepted_max(); i++) {
		int pair[2];

		assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
		streams[i] = pair[0];
		usual.dst_port = HOST_PORT + 1 + i;
		assert_int_equal(virtio_vsock_connect(device, pair[1], usual.dst_port, GUEST_PORT,
						      true, &err),
				 0);
		expect(OP(REQUEST));
	}
	usual.dst_port = HOST_PORT;
	listen_on_host();
	send_op(OP(REQUEST));
	expect(OP(RESPONSE));
	close(accept_on_host());
	assert_int_equal(virtio_vsock_connect(device, dup(streams[0]), HOST_PORT, GUEST_PORT + 1,
					      false, &err),
			 0);
	for (size_t i = 0; i < virtio_vsock_accepted_max(); i++)
		close(streams[i]);
}

#define vsock_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

static void a_connection_outlasts_a_pause(void **unused)
{
	struct virtqueue_config queues[VIRTIO_QUEUES_MAX] = { guest->rings[0].config,
							      guest->rings[1].config };

	establish();
	assert_int_equal(virtio_device_pause(device, NULL, &err), 0);
	assert_int_equal(write(host, "on", 2), 2);
	assert_null(receive());
	queues[0].resumed = queues[1].resumed = true;
	assert_int_equal(virtio_device_start(device, VIRTQUEUE_FEATURES, queues, &err), 0);
	assert_memory_equal(expect(OP(RW))->payload, "on", 2);
}

static void a_restored_guest_has_its_old_connections_reset(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf state = { 0 };

	establish();
	device->ops->save(device, &state);
	virtio_device_free(device);
	device = virtio_vsock_new(guest->loop);
	assert_int_equal(device->ops->restore(
				 device, &(struct bh_reader){ state.data, state.size - 1 }, &err),
			 -EBADMSG);
	assert_int_equal(
		device->ops->restore(device, &(struct bh_reader){ state.data, state.size }, &err),
		0);
	guest_start(guest, device);
	assert_int_equal(expect(OP(RST))->header.src_port, HOST_PORT);
	assert_null(receive());
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		vsock_test(bytes_and_half_closes_cross_both_ways),
		vsock_test(the_host_keeps_within_the_guests_credit),
		vsock_test(what_the_guest_sent_before_closing_reaches_a_slow_reader),
		vsock_test(credit_returns_as_the_host_reads),
		vsock_test(a_guest_that_exceeds_its_credit_is_reset),
		vsock_test(a_guest_that_stops_reading_breaks_the_hosts_writes),
		vsock_test(a_refusal_ends_a_connection_unless_it_retries),
		vsock_test(a_connection_waits_for_the_driver_and_ends_with_its_reset),
		vsock_test(ports_that_are_in_use_are_refused),
		vsock_test(packets_that_make_no_sense_reset_their_connection),
		vsock_test(short_and_misaddressed_packets_are_dropped),
		vsock_test(a_guest_that_takes_no_refusals_is_made_to_wait),
		vsock_test(a_listener_gets_connections_until_it_is_closed),
		vsock_test(network_traffic_cannot_take_every_connection),
		vsock_test(stdio_leaves_the_network_its_connections),
		vsock_test(a_connection_outlasts_a_pause),
		vsock_test(a_restored_guest_has_its_old_connections_reset),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
