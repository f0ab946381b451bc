#include <sys/resource.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "relay/relay.h"
#include "unit.h"

static struct relay_set set;
static int server_fd; /* the far end of the last dial */
static int dial_error;

static int pair(int type, int *other)
{
	int fds[2];

	assert_int_equal(socketpair(AF_UNIX, type | SOCK_NONBLOCK, 0, fds), 0);
	*other = fds[1];
	return fds[0];
}

static int dial(struct relay_set *unused, const struct relay_call *call)
{
	bool is_datagram = call->request.kind == RELAY_DATAGRAM;

	return dial_error ?: pair(is_datagram ? SOCK_DGRAM : SOCK_STREAM, &server_fd);
}

static int set_up(void **unused)
{
	struct bh_err err;

	set = (struct relay_set){ .dial = dial };
	server_fd = -1;
	dial_error = 0;
	return bh_loop_new(&set.loop, &err);
}

static int tear_down(void **unused)
{
	relay_set_clear(&set);
	bh_loop_free(set.loop);
	bh_closep(&server_fd);
	return 0;
}

/* Unix sockets deliver at once, so a few rounds do all that there is to do. */
static void settle(void)
{
	for (int i = 0; i < 8; i++)
		bh_loop_run_once(set.loop, 0);
}

static void say(int fd, const void *data, size_t size)
{
	assert_int_equal(bh_send(fd, data, size, NULL, 0), size);
	settle();
}

static void expect(int fd, const char *bytes, ssize_t size)
{
	char got[64];

	assert_int_equal(bh_receive(fd, got, sizeof(got), NULL, 0), size);
	if (size > 0)
		assert_memory_equal(got, bytes, size);
}

static int ask(struct relay_request request)
{
	int fd;

	relay_serve(&set, pair(SOCK_STREAM, &fd));
	say(fd, &request, 3);
	say(fd, (char *)&request + 3, sizeof(request) - 3);
	return fd;
}

static void a_client_that_leaves_frees_its_place(void **unused)
{
	close(ask((struct relay_request){ RELAY_UNIX }));
	settle();
	assert_int_equal(set.count, 0);
}

static void a_failed_dial_is_answered_with_its_errno(void **unused)
{
	bh_auto(bh_closep) int fd = -1;

	dial_error = -ECONNREFUSED;
	fd = ask((struct relay_request){ RELAY_CONNECT });
	expect(fd, (char[]){ ECONNREFUSED }, 1);
	expect(fd, NULL, 0);
}

static void a_datagram_goes_whole_and_gets_one_reply(void **unused)
{
	bh_auto(bh_closep) int fd = ask((struct relay_request){ RELAY_DATAGRAM, .size = 5 });

	say(fd, "qu", 2);
	say(fd, "ery", 3);
	expect(server_fd, "query", 5);
	say(server_fd, "reply", 5);
	expect(fd, "reply", 5);
	expect(fd, NULL, 0);
}

static void a_request_out_of_range_is_never_dialled(void **unused)
{
	close(ask((struct relay_request){ RELAY_DATAGRAM, .size = RELAY_DATAGRAM_MAX + 1 }));
	close(ask((struct relay_request){ RELAY_DATAGRAM }));
	close(ask((struct relay_request){ RELAY_CONNECT, .size = 1 }));
	close(ask((struct relay_request){ RELAY_CONNECT, .to.port = 0x10050 }));
	assert_int_equal(server_fd, -1);
	assert_int_equal(set.count, 0);
}

static void a_frame_that_makes_no_sense_ends_the_connection(void **unused)
{
	bh_auto(bh_closep) int fd = ask((struct relay_request){ RELAY_UNIX });

	say(fd, &(uint32_t){ 2 }, sizeof(uint32_t));
	say(fd, "hi", 2);
	say(fd, &(uint32_t){ UINT32_MAX }, sizeof(uint32_t));
	expect(server_fd, "hi", 2);
	assert_int_equal(set.count, 0);
}

static void connections_are_capped(void **unused)
{
	bh_auto(bh_closep) int fd = -1;
	bh_auto(bh_closep) int stream_fd = pair(SOCK_STREAM, &fd);
	struct rlimit limit;

	set.confined = true;
	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
	for (int i = 0; i < RELAY_CONFINED_CONNECTIONS_MAX + 10; i++)
		relay_serve(&set, dup(stream_fd));
	assert_int_equal(set.count, RELAY_CONFINED_CONNECTIONS_MAX);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(a_client_that_leaves_frees_its_place, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(a_failed_dial_is_answered_with_its_errno, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(a_datagram_goes_whole_and_gets_one_reply, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(a_request_out_of_range_is_never_dialled, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(a_frame_that_makes_no_sense_ends_the_connection,
						set_up, tear_down),
		cmocka_unit_test_setup_teardown(connections_are_capped, set_up, tear_down),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
