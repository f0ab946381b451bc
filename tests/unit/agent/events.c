/* A host listens to the agent's events over a socket pair, one step at a time. */
#include "unit.h"

#include <sys/socket.h>

#include "agent/agent.h"
#include "agent/events.h"
#include "base/message.h"
#include "base/thread.h"

static struct ttrpc_server *server;
static struct ttrpc_client *client;
static struct bh_err err;
static unsigned calls_taken;

struct listening {
	pthread_t thread;
	Agent__Events *batch;
};

static int count_call(struct ttrpc_call *call, const void *request, struct bh_err *failure)
{
	calls_taken++;
	return events_next(call, request, failure);
}

static void connect_host(void)
{
	int pair[2];

	ttrpc_client_free(client);
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
	assert_int_equal(ttrpc_server_serve(server, pair[0], &err), 0);
	client = ttrpc_client_new(pair[1]);
}

static void *call_next_events(void *argument)
{
	struct listening *listening = argument;
	struct bh_err ignored;

	ttrpc_call(client, &(struct ttrpc_request){ &agent__agent__descriptor, "NextEvents" },
		   &listening->batch, &ignored);
	return NULL;
}

/* Returns once the agent has the call. */
static void begin_listening(struct listening *listening)
{
	unsigned before = calls_taken;

	*listening = (struct listening){ 0 };
	assert_int_equal(bh_thread_start(&listening->thread, call_next_events, listening, &err), 0);
	while (calls_taken == before)
		bh_loop_run_once(agent_loop, 100);
}

/* Checks that the answer holds the exits of these processes, and returns the first's sequence. */
static uint64_t assert_answer(struct listening *listening, uint32_t first, size_t count)
{
	bh_auto(bh_message_freep) Agent__Events *batch = NULL;

	pthread_join(listening->thread, NULL);
	batch = listening->batch;
	assert_int_equal(batch->n_events, count);
	for (size_t i = 0; i < count; i++)
		assert_int_equal(batch->events[i]->process, first + i);
	return count ? batch->events[0]->sequence : 0;
}

static uint64_t assert_next(uint32_t first, size_t count)
{
	struct listening listening;

	begin_listening(&listening);
	return assert_answer(&listening, first, count);
}

static void an_event_comes_once_and_not_while_the_guest_is_held(void **unused)
{
	struct listening listening;

	connect_host();
	events_post_exit(1, 0, NULL);
	assert_next(1, 1);
	events_hold(true);
	events_post_exit(2, 0, NULL);
	begin_listening(&listening);
	events_post_exit(3, 0, NULL);
	events_hold(false);
	assert_answer(&listening, 2, 2);
}

static void a_new_host_hears_all_after_its_cursor_even_what_the_old_one_acknowledged(void **unused)
{
	struct listening old_host;
	uint64_t cursor;

	connect_host();
	events_post_exit(4, 0, NULL);
	events_post_exit(5, 0, NULL);
	cursor = assert_next(4, 2);
	events_hold(true);
	begin_listening(&old_host);
	events_post_exit(6, 0, NULL);
	events_rewind(cursor);
	assert_answer(&old_host, 0, 0);
	connect_host();
	events_hold(false);
	assert_int_equal(assert_next(5, 2), cursor + 1);
}

int main(void)
{
	static const struct ttrpc_method methods[] = { { "NextEvents", count_call }, { 0 } };
	static const struct ttrpc_service service = { &agent__agent__descriptor, NULL, methods };
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_event_comes_once_and_not_while_the_guest_is_held),
		cmocka_unit_test(
			a_new_host_hears_all_after_its_cursor_even_what_the_old_one_acknowledged),
	};

	if (bh_loop_new(&agent_loop, &err) < 0)
		return EXIT_FAILURE;
	server = ttrpc_server_new(agent_loop);
	ttrpc_server_register(server, &service, NULL);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
