#include "unit.h"

#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/message.h"
#include "base/thread.h"
#include "protocol/agent.pb-c.h"
#include "ttrpc/wire.h"

#define PATIENCE_MS 30000

/* A server on its own thread, with one connection for a client and one for raw bytes. */
struct rig {
	struct bh_loop *loop;
	struct ttrpc_server *server;
	struct ttrpc_client *client;
	int raw_fd;
	pthread_t thread;
	atomic_bool done;
	struct ttrpc_call *_Atomic kept;
};

/* Lists one process, whose command is as many bytes long as the container's number. */
static int handle_processes(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	size_t size = ((const Agent__ContainerRef *)request)->container;
	bh_auto(bh_freep) char *command = memset(bh_alloc(size + 1, 1), 'x', size);
	Agent__ProcessInfo info = AGENT__PROCESS_INFO__INIT, *list[] = { &info };
	Agent__ProcessList reply = AGENT__PROCESS_LIST__INIT;

	info.command = command;
	reply.n_processes = 1;
	reply.processes = list;
	return ttrpc_reply(call, &reply);
}

static int handle_next_events(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	((struct rig *)ttrpc_context(call))->kept = call;
	return TTRPC_LATER;
}

static int handle_delete(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	return bh_refuse(err, (int)((const Agent__ContainerRef *)request)->container,
			 "caf\xc3\xa9 \xff\xed\xa0\x80\xc3");
}

static int handle_start(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	struct bh_fds *fds = ttrpc_fds(call);

	if (fds->count != 1)
		return bh_refuse(err, EINVAL, "%zu descriptors", fds->count);
	return bh_write_all(fds->fd[0], "hi", 2);
}

static const struct ttrpc_method methods[] = {
	{ "Processes", handle_processes },
	{ "NextEvents", handle_next_events },
	{ "Delete", handle_delete },
	{ "Start", handle_start },
	{ 0 },
};

static void *run_server(void *argument)
{
	struct rig *rig = argument;

	while (!rig->done)
		bh_loop_run_once(rig->loop, 10);
	return NULL;
}

static int connect_to(struct ttrpc_server *server)
{
	struct bh_err err;
	int pair[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), 0);
	assert_int_equal(ttrpc_server_serve(server, pair[0], &err), 0);
	return pair[1];
}

static struct rig *rig_new(bool threaded)
{
	static const struct ttrpc_service services[] = {
		{ .descriptor = &agent__agent__descriptor, .methods = methods },
		{ .descriptor = &agent__agent__descriptor, .methods = methods, .threaded = true },
	};
	struct rig *rig = bh_new(struct rig);
	struct bh_err err;

	assert_int_equal(bh_loop_new(&rig->loop, &err), 0);
	rig->server = ttrpc_server_new(rig->loop);
	ttrpc_server_register(rig->server, &services[threaded], rig);
	rig->client = ttrpc_client_new(connect_to(rig->server));
	rig->raw_fd = connect_to(rig->server);
	assert_int_equal(bh_thread_start(&rig->thread, run_server, rig, &err), 0);
	return rig;
}

static void rig_free(struct rig *rig)
{
	rig->done = true;
	pthread_join(rig->thread, NULL);
	ttrpc_server_drain(rig->server);
	ttrpc_server_free(rig->server);
	if (rig->kept)
		ttrpc_reply(rig->kept, NULL);
	ttrpc_client_free(rig->client);
	bh_loop_free(rig->loop);
	close(rig->raw_fd);
	free(rig);
}
BH_DEFINE_AUTO(struct rig *, rig_free)

static int call(struct ttrpc_client *client, const char *method, uint32_t number, void *reply,
		struct bh_err *err)
{
	Agent__ContainerRef ref = AGENT__CONTAINER_REF__INIT;

	ref.container = number;
	return ttrpc_call(client,
			  &(struct ttrpc_request){ &agent__agent__descriptor, method, &ref,
						   .timeout_ms = PATIENCE_MS },
			  reply, err);
}

static size_t listed_size(struct ttrpc_client *client, uint32_t size)
{
	bh_auto(bh_message_freep) Agent__ProcessList *list = NULL;
	struct bh_err err;

	return call(client, "Processes", size, &list, &err) < 0
		       ? 0
		       : strlen(list->processes[0]->command);
}

static void *call_many_times(void *client)
{
	for (uint32_t i = 1; i <= 20; i++) {
		uint32_t size = (uint32_t)gettid() % 1000 + i * i * i * 100;

		if (listed_size(client, size) != size)
			return client;
	}
	return NULL;
}

static void concurrent_callers_each_get_their_own_reply(void **unused)
{
	bh_auto(rig_freep) struct rig *rig = rig_new(true);
	pthread_t callers[6];
	struct bh_err err;

	for (size_t i = 0; i < bh_countof(callers); i++)
		assert_int_equal(bh_thread_start(&callers[i], call_many_times, rig->client, &err),
				 0);
	for (size_t i = 0; i < bh_countof(callers); i++) {
		void *failed;

		pthread_join(callers[i], &failed);
		assert_null(failed);
	}
}

static void a_late_answer_is_dropped_and_delays_no_other(void **unused)
{
	bh_auto(rig_freep) struct rig *rig = rig_new(false);
	struct ttrpc_request slow = { &agent__agent__descriptor, "NextEvents", .timeout_ms = 20 };
	struct bh_err err;

	assert_int_equal(ttrpc_call(rig->client, &slow, NULL, &err), -ETIMEDOUT);
	assert_string_equal(err.text, "NextEvents got no answer within 0.02 s");
	assert_int_equal(listed_size(rig->client, 3), 3);
	ttrpc_reply(atomic_exchange(&rig->kept, NULL), NULL);
	assert_int_equal(listed_size(rig->client, 4), 4);
}

static void errors_keep_their_code_and_arrive_as_utf8(void **unused)
{
	bh_auto(rig_freep) struct rig *rig = rig_new(false);
	struct bh_err err;

	assert_int_equal(call(rig->client, "Delete", ESRCH, NULL, &err), -ESRCH);
	assert_string_equal(err.text, "caf\xc3\xa9 ?????");
	assert_int_equal(call(rig->client, "Delete", EROFS, NULL, &err), -EROFS);
	assert_int_equal(call(rig->client, "Delete", ENOSYS, NULL, &err), -ENOSYS);
	assert_false(ttrpc_peer_lacks_method(&err));
	assert_int_equal(call(rig->client, "Pause", 1, NULL, &err), -ENOSYS);
	assert_true(ttrpc_peer_lacks_method(&err));
	assert_int_equal(call(rig->client, "Processes", TTRPC_BODY_MAX, NULL, &err), -EMSGSIZE);
	assert_contains(err.text, "too large");
}

static void a_request_without_a_required_field_is_invalid(void **unused)
{
	bh_auto(rig_freep) struct rig *rig = rig_new(false);
	struct ttrpc_request empty = { &agent__agent__descriptor, "Delete" };
	struct bh_err err;

	assert_int_equal(ttrpc_call(rig->client, &empty, NULL, &err), -EINVAL);
	assert_int_equal(listed_size(rig->client, 1), 1);
}

static void descriptors_travel_with_their_call_and_close_with_it(void **unused)
{
	bh_auto(rig_freep) struct rig *rig = rig_new(false);
	Agent__ContainerRef ref = AGENT__CONTAINER_REF__INIT;
	struct bh_fds fds = { .count = 1 };
	struct ttrpc_request request = { &agent__agent__descriptor, "Start", &ref, &fds };
	struct bh_err err;
	char text[8] = "";
	int ends[2];

	assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
	fds.fd[0] = ends[1];
	assert_int_equal(ttrpc_call(rig->client, &request, NULL, &err), 0);
	bh_fds_close(&fds);
	assert_int_equal(bh_read_full(ends[0], text, sizeof(text)), 2);
	assert_string_equal(text, "hi");
	close(ends[0]);
}

static const struct {
	size_t size;
	uint8_t bytes[16];
} bad_frames[] = {
	{ 10, { 0, 0x40, 0, 1, 0, 0, 0, 1, 1 } },		 /* one byte too large */
	{ 10, { 0xff, 0xff, 0xff, 0xff, 0, 0, 0, 1, 1 } },	 /* far too large */
	{ 10, { 0, 0, 0, 0, 0, 0, 0, 2, 1 } },			 /* an even stream */
	{ 10, { 0, 0, 0, 0, 0, 0, 0, 1, 9 } },			 /* an unknown type */
	{ 13, { 0, 0, 0, 3, 0, 0, 0, 1, 1, 0, 0x0a, 0x7f, 0 } }, /* a field longer than the body */
};

static void a_server_with_no_descriptor_left_still_hears_a_caller(void **unused)
{
	bh_auto(bh_closep) int caller_fd = socket(AF_UNIX, SOCK_STREAM, 0);
	int listener_fd = socket(AF_UNIX, SOCK_STREAM, 0), next_fd;
	bh_auto(bh_loop_freep) struct bh_loop *loop = NULL;
	bh_auto(ttrpc_server_freep) struct ttrpc_server *server = NULL;
	struct sockaddr address = { AF_UNIX };
	socklen_t size = sizeof(address);
	struct rlimit usual;
	struct bh_err err;

	assert_int_equal(bind(listener_fd, &address, sizeof(sa_family_t)), 0); /* to a new name */
	assert_int_equal(listen(listener_fd, 1) ?: getsockname(listener_fd, &address, &size), 0);
	assert_int_equal(bh_loop_new(&loop, &err), 0);
	server = ttrpc_server_new(loop);
	assert_int_equal(ttrpc_server_listen(server, listener_fd, &err), 0);
	assert_int_equal(connect(caller_fd, &address, size) ?: shutdown(caller_fd, SHUT_WR), 0);

	getrlimit(RLIMIT_NOFILE, &usual);
	close(next_fd = dup(caller_fd));
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ next_fd, usual.rlim_max });
	bh_loop_run_once(loop, 0);
	bh_loop_run_once(loop, 0);
	setrlimit(RLIMIT_NOFILE, &usual);
	assert_int_equal(recv(caller_fd, &(char){ 0 }, 1, MSG_DONTWAIT), 0);
}

static void a_bad_request_frame_closes_only_its_connection(void **unused)
{
	for (size_t i = 0; i < bh_countof(bad_frames); i++) {
		bh_auto(rig_freep) struct rig *rig = rig_new(false);
		char byte;

		assert_int_equal(bh_write_all(rig->raw_fd, bad_frames[i].bytes, bad_frames[i].size),
				 0);
		assert_true(bh_wait_fd(rig->raw_fd, POLLIN, PATIENCE_MS) > 0);
		assert_int_equal(read(rig->raw_fd, &byte, 1), 0);
		assert_int_equal(listed_size(rig->client, 5), 5);
	}
}

static void a_bad_response_frame_fails_the_call(void **unused)
{
	for (size_t i = 0; i < bh_countof(bad_frames); i++) {
		bh_auto(ttrpc_client_freep) struct ttrpc_client *client = NULL;
		uint8_t bytes[sizeof(bad_frames[i].bytes)];
		struct bh_err err;
		int pair[2];

		assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), 0);
		client = ttrpc_client_new(pair[0]);
		memcpy(bytes, bad_frames[i].bytes, sizeof(bytes));
		bytes[8]++; /* from request to response */
		assert_int_equal(bh_write_all(pair[1], bytes, bad_frames[i].size), 0);
		assert_int_equal(call(client, "Pause", 1, NULL, &err), -ENOTCONN);
		assert_string_equal(err.text, "Pause got a malformed answer");
		close(pair[1]);
	}
}

static void half_a_frame_stalls_no_other_connection(void **unused)
{
	bh_auto(rig_freep) struct rig *rig = rig_new(false);

	assert_int_equal(bh_write_all(rig->raw_fd, "\0\0\1\0\0\0\0\1\1\0abc", 13), 0);
	assert_int_equal(listed_size(rig->client, 5), 5);
}

static void a_small_body_cannot_unpack_into_much_memory(void **unused)
{
	bh_auto(bh_freep) uint8_t *body = bh_alloc(TTRPC_BODY_MAX, 1);
	void *few;

	for (size_t i = 0; i < TTRPC_BODY_MAX; i += 4)
		memcpy(body + i, (uint8_t[]){ 0x12, 2, 0x0a, 0 },
		       4); /* an interface with no name */
	few = wire_unpack(&agent__container_stats__descriptor, body, 400);
	assert_non_null(few);
	bh_message_free(few);
	assert_null(wire_unpack(&agent__container_stats__descriptor, body, TTRPC_BODY_MAX));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(concurrent_callers_each_get_their_own_reply),
		cmocka_unit_test(a_late_answer_is_dropped_and_delays_no_other),
		cmocka_unit_test(errors_keep_their_code_and_arrive_as_utf8),
		cmocka_unit_test(a_request_without_a_required_field_is_invalid),
		cmocka_unit_test(descriptors_travel_with_their_call_and_close_with_it),
		cmocka_unit_test(a_server_with_no_descriptor_left_still_hears_a_caller),
		cmocka_unit_test(a_bad_request_frame_closes_only_its_connection),
		cmocka_unit_test(a_bad_response_frame_fails_the_call),
		cmocka_unit_test(half_a_frame_stalls_no_other_connection),
		cmocka_unit_test(a_small_body_cannot_unpack_into_much_memory),
	};

	bh_log_config.fd = -1;
	return cmocka_run_group_tests(tests, NULL, NULL);
}
