/* Against an agent in a thread, whose raw clock runs at a chosen rate. */
#include <poll.h>
#include <stdatomic.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/thread.h"
#include "guest/clock_sync.h"
#include "ttrpc/ttrpc.h"
#include "unit.h"

#define TIMEOUT_MS 60000

static struct {
	double rate;
	int delay_ms;
	atomic_bool stopping;
	_Atomic int64_t epoch_ns; /* the wall time that it was told, less its raw time */
	struct bh_loop *loop;
	struct ttrpc_server *server;
	struct agent_client *client;
	pthread_t thread;
} agent;

static struct bh_err err;

static int handle_read(struct ttrpc_call *call, const void *request, struct bh_err *unused)
{
	Clock__Reading reading = CLOCK__READING__INIT;

	reading.raw_ns = (int64_t)((double)bh_clock_ns(CLOCK_MONOTONIC_RAW) * agent.rate);
	poll(NULL, 0, agent.delay_ms);
	agent.delay_ms /= 2;
	return ttrpc_reply(call, &reading);
}

static int handle_set(struct ttrpc_call *call, const void *request, struct bh_err *unused)
{
	const Clock__Setting *setting = request;

	agent.epoch_ns = setting->realtime_ns - setting->raw_ns;
	return 0;
}

static void *serve(void *unused)
{
	while (!agent.stopping)
		bh_loop_run_once(agent.loop, 20);
	return NULL;
}

static void start_agent(double rate, int delay_ms)
{
	static const struct ttrpc_method methods[] = {
		{ "ReadClock", handle_read },
		{ "SetClock", handle_set },
		{ 0 },
	};
	static const struct ttrpc_service service = { &clock__clock__descriptor, NULL, methods };
	int pair[2];

	agent = (typeof(agent)){ rate, delay_ms };
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), 0);
	assert_int_equal(bh_loop_new(&agent.loop, &err), 0);
	agent.server = ttrpc_server_new(agent.loop);
	agent.client = agent_client_new(
		pair[0], &(struct agent_client_config){ .timeout_max_ms = TIMEOUT_MS });
	ttrpc_server_register(agent.server, &service, NULL);
	assert_int_equal(ttrpc_server_serve(agent.server, pair[1], &err), 0);
	assert_int_equal(bh_thread_start(&agent.thread, serve, NULL, &err), 0);
}

static void stop_agent(void)
{
	agent.stopping = true;
	pthread_join(agent.thread, NULL);
	ttrpc_server_free(agent.server);
	agent_client_free(agent.client);
	bh_loop_free(agent.loop);
}

static int check_rate(double rate, int delay_ms)
{
	int result;

	start_agent(rate, delay_ms);
	result = clock_check_rate(agent.client, &err);
	stop_agent();
	return result;
}

static void a_wrong_rate_fails_the_check_and_slow_answers_do_not(void **unused)
{
	assert_int_equal(check_rate(7.5, 0), -ERANGE);
	assert_non_null(strstr(err.text, "times the host's rate"));
	assert_int_equal(check_rate(0.9, 0), -ERANGE);
	assert_int_equal(check_rate(1, 0), 0);
	assert_int_equal(check_rate(1, 300), 0);
}

static void a_clock_that_was_set_late_is_set_again_exactly(void **unused)
{
	struct host_time sent = host_time_now();
	struct clock_sync *sync = NULL;
	int64_t deadline_ms = bh_deadline_ms(TIMEOUT_MS);

	start_agent(1, 200);
	poll(NULL, 0, 50);
	assert_int_equal(clock_sync_start(agent.client, sent, &sync, &err), 0);
	while (llabs(agent.epoch_ns - (sent.real_ns - sent.raw_ns)) > 25 * BH_NS_PER_MS) {
		assert_int_not_equal(bh_left_ms(deadline_ms), 0);
		clock_sync_catch_up(sync);
	}
	agent_client_shutdown(agent.client);
	clock_sync_free(sync);
	stop_agent();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_wrong_rate_fails_the_check_and_slow_answers_do_not),
		cmocka_unit_test(a_clock_that_was_set_late_is_set_again_exactly),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
