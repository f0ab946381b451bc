/* A socket pair stands for the host's connection. Nothing here depends on time. */
#include "unit.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "agent/agent.h"
#include "agent/stream.h"
#include "base/message.h"

#define TURNS_TO_SETTLE 16

struct rig {
	struct stream *stream;
	uint32_t port;
	int host_fd, process_fd;
};

static void settle(void)
{
	for (int i = 0; i < TURNS_TO_SETTLE; i++)
		bh_loop_run_once(agent_loop, 0);
}

static void connect_host(struct rig *rig)
{
	int pair[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
	rig->host_fd = pair[0];
	streams_connect(rig->port, pair[1]);
}

static struct rig open_rig(enum stream_direction direction)
{
	static uint32_t last_port;
	struct rig rig = { .port = ++last_port, .host_fd = -1 };
	int ends[2];

	assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
	rig.stream = stream_claim(rig.port, direction);
	rig.process_fd = ends[direction == STREAM_OUTPUT];
	stream_attach(rig.stream, ends[direction != STREAM_OUTPUT]);
	return rig;
}

static void close_rig(struct rig *rig)
{
	if (rig->stream)
		stream_release(rig->stream);
	bh_closep(&rig->host_fd);
	bh_closep(&rig->process_fd);
	settle();
}

/* Writes until the relay takes no more, and keeps a copy. */
static void fill(int fd, struct bh_buf *copy)
{
	for (uint32_t block[256] = { 0 };; block[0]++) {
		settle();
		if (write(fd, block, sizeof(block)) != sizeof(block))
			return;
		bh_buf_append(copy, block, sizeof(block));
		assert_true(copy->size < 16 * BH_MIB);
	}
}

static void assert_delivers_then_ends(int fd, const void *data, size_t size)
{
	bh_auto(bh_buf_free) struct bh_buf received = { 0 };
	ssize_t got;

	for (settle(); (got = read(fd, bh_buf_reserve(&received, 5000), 5000)) > 0; settle())
		bh_buf_commit(&received, got);
	assert_int_equal(got, 0);
	assert_int_equal(received.size, size);
	assert_memory_equal(received.data, data, size);
}

static void output_outlives_a_process_that_exits_before_the_host_connects(void **unused)
{
	bh_auto(close_rig) struct rig rig = open_rig(STREAM_OUTPUT);

	assert_int_equal(write(rig.process_fd, "bye", 3), 3);
	bh_closep(&rig.process_fd);
	stream_release(bh_take(&rig.stream));
	settle();
	connect_host(&rig);
	assert_delivers_then_ends(rig.host_fd, "bye", 3);
}

static void a_slow_host_holds_the_writer_back_and_loses_nothing(void **unused)
{
	bh_auto(close_rig) struct rig rig = open_rig(STREAM_OUTPUT);
	bh_auto(bh_buf_free) struct bh_buf sent = { 0 };

	connect_host(&rig);
	fill(rig.process_fd, &sent);
	bh_closep(&rig.process_fd);
	assert_delivers_then_ends(rig.host_fd, sent.data, sent.size);
}

static void a_child_that_keeps_the_pipe_does_not_delay_the_end(void **unused)
{
	bh_auto(close_rig) struct rig rig = open_rig(STREAM_OUTPUT);
	bh_auto(bh_buf_free) struct bh_buf sent = { 0 };

	connect_host(&rig);
	fill(rig.process_fd, &sent);
	stream_release(bh_take(&rig.stream));
	assert_delivers_then_ends(rig.host_fd, sent.data, sent.size);
}

static void a_disowned_stream_carries_a_job_until_it_closes_the_pipe(void **unused)
{
	bh_auto(close_rig) struct rig rig = open_rig(STREAM_OUTPUT);

	assert_int_equal(write(rig.process_fd, "early ", 6), 6);
	assert_true(stream_has_writers(rig.stream));
	assert_int_equal(stream_offset(rig.stream), 6);
	stream_disown(bh_take(&rig.stream), 1);
	connect_host(&rig);
	streams_release_disowned(2);
	settle();
	assert_int_equal(write(rig.process_fd, "late", 4), 4);
	bh_closep(&rig.process_fd);
	assert_delivers_then_ends(rig.host_fd, "early late", 10);
}

static void a_disowned_stream_ends_with_its_container(void **unused)
{
	bh_auto(close_rig) struct rig rig = open_rig(STREAM_OUTPUT);
	bh_auto(bh_buf_free) struct bh_buf sent = { 0 };

	connect_host(&rig);
	fill(rig.process_fd, &sent);
	assert_int_equal(stream_offset(rig.stream), sent.size);
	stream_disown(bh_take(&rig.stream), 1);
	streams_release_disowned(1);
	assert_delivers_then_ends(rig.host_fd, sent.data, sent.size);
}

static void a_pipe_that_every_process_has_closed_has_no_writers(void **unused)
{
	bh_auto(close_rig) struct rig rig = open_rig(STREAM_OUTPUT);

	assert_int_equal(write(rig.process_fd, "bye", 3), 3);
	bh_closep(&rig.process_fd);
	assert_false(stream_has_writers(rig.stream));
}

static void input_is_unread_until_the_process_takes_it_even_after_its_end(void **unused)
{
	bh_auto(close_rig) struct rig rig = open_rig(STREAM_INPUT);

	connect_host(&rig);
	assert_false(stream_has_unread_input(rig.stream));
	assert_int_equal(write(rig.host_fd, "typed", 5), 5);
	settle();
	assert_true(stream_has_unread_input(rig.stream));
	bh_closep(&rig.host_fd);
	settle();
	assert_true(stream_has_unread_input(rig.stream));
	assert_delivers_then_ends(rig.process_fd, "typed", 5);
	assert_false(stream_has_unread_input(rig.stream));
}

static void the_pipe_breaks_when_the_host_closes_but_not_when_it_half_closes(void **unused)
{
	bh_auto(close_rig) struct rig rig = open_rig(STREAM_OUTPUT);

	connect_host(&rig);
	shutdown(rig.host_fd, SHUT_WR);
	settle();
	assert_int_equal(write(rig.process_fd, "x", 1), 1);
	settle();
	bh_closep(&rig.host_fd);
	settle();
	assert_int_equal(write(rig.process_fd, "x", 1), -1);
	assert_int_equal(errno, EPIPE);
}

static void input_that_the_host_has_closed_still_arrives_whole(void **unused)
{
	bh_auto(close_rig) struct rig rig = open_rig(STREAM_INPUT);
	bh_auto(bh_buf_free) struct bh_buf sent = { 0 };

	connect_host(&rig);
	fill(rig.host_fd, &sent);
	bh_closep(&rig.host_fd);
	assert_delivers_then_ends(rig.process_fd, sent.data, sent.size);
}

static void a_connection_for_a_process_that_never_ran_is_closed(void **unused)
{
	bh_auto(close_rig) struct rig rig = { .port = UINT32_MAX, .process_fd = -1 };

	stream_release(stream_claim(rig.port, STREAM_OUTPUT));
	connect_host(&rig);
	assert_delivers_then_ends(rig.host_fd, "", 0);
}

/* Loses the connection as a restored guest does. Returns whether the stream waits for another. */
static bool restore(struct rig *rig)
{
	bh_auto(bh_message_freep) Agent__Attachment *reply =
		bh_message_new(&agent__attachment__descriptor);

	bh_closep(&rig->host_fd);
	settle();
	streams_detach(reply);
	streams_hold(false);
	settle();
	for (size_t i = 0; i < reply->n_ports; i++)
		if (reply->ports[i] == rig->port)
			return true;
	return false;
}

static void output_waits_while_it_is_held_and_then_goes_on(void **unused)
{
	bh_auto(close_rig) struct rig rig = open_rig(STREAM_OUTPUT);

	connect_host(&rig);
	streams_hold(true);
	assert_int_equal(write(rig.process_fd, "late", 4), 4);
	bh_closep(&rig.process_fd);
	settle();
	assert_int_equal(read(rig.host_fd, &(char){ 0 }, 1), -1);
	streams_hold(false);
	assert_delivers_then_ends(rig.host_fd, "late", 4);
}

static void output_goes_on_from_its_offset_on_a_new_connection(void **unused)
{
	bh_auto(close_rig) struct rig rig = open_rig(STREAM_OUTPUT);
	bh_auto(bh_buf_free) struct bh_buf sent = { 0 };
	int carried = 0;

	connect_host(&rig);
	fill(rig.process_fd, &sent);
	streams_hold(true);
	assert_int_equal(ioctl(rig.host_fd, FIONREAD, &carried), 0);
	assert_true(restore(&rig));
	bh_closep(&rig.process_fd);
	connect_host(&rig);
	assert_delivers_then_ends(rig.host_fd, sent.data + carried, sent.size - carried);
}

static void detached_output_never_blocks_and_says_what_it_dropped(void **unused)
{
	bh_auto(close_rig) struct rig rig = open_rig(STREAM_OUTPUT);
	static const char notice[] = "[bulkhead: earlier output was dropped";
	char bytes[4 * BH_KIB] = "";

	connect_host(&rig);
	streams_hold(true);
	assert_true(restore(&rig));
	for (int i = 0; i < 100; i++) {
		assert_int_equal(write(rig.process_fd, bytes, sizeof(bytes)), sizeof(bytes));
		if (i % 8 == 7)
			settle();
	}
	connect_host(&rig);
	settle();
	assert_true(read(rig.host_fd, bytes, sizeof(bytes)) > 0);
	assert_memory_equal(bytes, notice, strlen(notice));
}

static void input_neither_ends_nor_loses_a_byte_with_its_connection(void **unused)
{
	bh_auto(close_rig) struct rig rig = open_rig(STREAM_INPUT);

	connect_host(&rig);
	streams_hold(true);
	assert_int_equal(write(rig.host_fd, "old", 3), 3);
	assert_true(restore(&rig));
	connect_host(&rig);
	assert_int_equal(write(rig.host_fd, "new", 3), 3);
	shutdown(rig.host_fd, SHUT_WR);
	assert_delivers_then_ends(rig.process_fd, "oldnew", 6);
}

static void input_that_had_ended_before_the_hold_still_ends(void **unused)
{
	bh_auto(close_rig) struct rig rig = open_rig(STREAM_INPUT);

	connect_host(&rig);
	assert_int_equal(write(rig.host_fd, "all", 3), 3);
	shutdown(rig.host_fd, SHUT_WR);
	streams_hold(true);
	assert_false(restore(&rig));
	assert_delivers_then_ends(rig.process_fd, "all", 3);
}

static void a_restore_says_how_much_input_has_come(void **unused)
{
	bh_auto(bh_message_freep) Agent__Attachment *reply =
		bh_message_new(&agent__attachment__descriptor);
	bh_auto(close_rig) struct rig rig = open_rig(STREAM_INPUT);

	connect_host(&rig);
	assert_int_equal(write(rig.host_fd, "read", 4), 4);
	settle();
	streams_hold(true);
	assert_int_equal(write(rig.host_fd, "queued", 6), 6);
	streams_detach(reply);
	streams_hold(false);
	assert_int_equal(reply->ports[0], rig.port);
	assert_int_equal(reply->offsets[0], 10);
}

static void input_that_is_cut_off_has_no_end(void **unused)
{
	bh_auto(close_rig) struct rig rig = open_rig(STREAM_INPUT);
	char bytes[8];

	connect_host(&rig);
	assert_false(stream_is_under_way(rig.stream));
	assert_int_equal(write(rig.host_fd, "half", 4), 4);
	settle();
	assert_true(stream_is_under_way(rig.stream));
	stream_cut_off(rig.stream);
	bh_closep(&rig.host_fd);
	settle();
	stream_release(bh_take(&rig.stream));
	settle();
	assert_int_equal(read(rig.process_fd, bytes, sizeof(bytes)), 4);
	assert_int_equal(read(rig.process_fd, bytes, sizeof(bytes)), -1);
}

static void input_is_confirmed_once_the_process_has_read_all_of_it(void **unused)
{
	struct rig rig = open_rig(STREAM_INPUT);
	uint64_t total = 0;
	char bytes[4];

	stream_confirm_reads(rig.stream, dup(rig.process_fd));
	connect_host(&rig);
	assert_int_equal(write(rig.host_fd, "12345", 5), 5);
	settle();
	assert_int_equal(read(rig.process_fd, bytes, 4), 4);
	bh_loop_run_once(agent_loop, -1); /* until it has looked at the pipe */
	assert_int_equal(stream_read_bytes(rig.stream), 4);
	assert_int_equal(read(rig.host_fd, &total, sizeof(total)), -1);

	assert_int_equal(read(rig.process_fd, bytes, 4), 1);
	while (read(rig.host_fd, &total, sizeof(total)) < 0)
		bh_loop_run_once(agent_loop, -1);
	assert_int_equal(total, 5);
	close_rig(&rig);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(output_outlives_a_process_that_exits_before_the_host_connects),
		cmocka_unit_test(a_slow_host_holds_the_writer_back_and_loses_nothing),
		cmocka_unit_test(a_child_that_keeps_the_pipe_does_not_delay_the_end),
		cmocka_unit_test(a_disowned_stream_carries_a_job_until_it_closes_the_pipe),
		cmocka_unit_test(a_disowned_stream_ends_with_its_container),
		cmocka_unit_test(a_pipe_that_every_process_has_closed_has_no_writers),
		cmocka_unit_test(input_is_unread_until_the_process_takes_it_even_after_its_end),
		cmocka_unit_test(the_pipe_breaks_when_the_host_closes_but_not_when_it_half_closes),
		cmocka_unit_test(input_that_the_host_has_closed_still_arrives_whole),
		cmocka_unit_test(a_connection_for_a_process_that_never_ran_is_closed),
		cmocka_unit_test(output_waits_while_it_is_held_and_then_goes_on),
		cmocka_unit_test(output_goes_on_from_its_offset_on_a_new_connection),
		cmocka_unit_test(detached_output_never_blocks_and_says_what_it_dropped),
		cmocka_unit_test(input_neither_ends_nor_loses_a_byte_with_its_connection),
		cmocka_unit_test(input_that_had_ended_before_the_hold_still_ends),
		cmocka_unit_test(a_restore_says_how_much_input_has_come),
		cmocka_unit_test(input_that_is_cut_off_has_no_end),
		cmocka_unit_test(input_is_confirmed_once_the_process_has_read_all_of_it),
	};
	struct bh_err err;

	signal(SIGPIPE, SIG_IGN);
	if (bh_loop_new(&agent_loop, &err) < 0)
		return EXIT_FAILURE;
	return cmocka_run_group_tests(tests, NULL, NULL);
}
