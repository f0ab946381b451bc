/* The agent's client, against the fake guest. */
#include "decode.h"

#include <signal.h>
#include <sys/socket.h>

#include "base/message.h"
#include "fake/guest.h"
#include "fake/job.h"
#include "guest/client.h"
#include "vm/vm.h"

#define HOUR_MS 3600000

static struct vm *vm;
static struct agent_client *agent;
static struct bh_err err;

static void explain(void *context, struct bh_err *loss)
{
	bh_err_set(loss, EIO, false, "%s", (const char *)context);
}

static void connect_with_limit(int timeout_max_ms)
{
	const struct agent_client_config config = { explain, "it crashed", timeout_max_ms };

	assert_works(vm_launch(&(struct vm_config){ 0 }, &vm, &err));
	agent = agent_client_new(vm_connect_agent(vm, &err), &config);
}

static int disconnect(void **unused)
{
	vm_kill(vm);
	job_forget_all();
	agent_client_free(bh_take(&agent));
	vm_free(bh_take(&vm));
	fake_reset();
	return 0;
}

/* One call of each service, and each kind of time limit. */

static int setup(void *unused, struct bh_err *e)
{
	return agent_setup(agent, &(Agent__SetupRequest)AGENT__SETUP_REQUEST__INIT, 7000, e);
}

static int start(void *unused, struct bh_err *e)
{
	return agent_start(agent, 1, e);
}

static int destroy(void *unused, struct bh_err *e)
{
	return agent_delete(agent, 1, e);
}

static int kill_briefly(void *unused, struct bh_err *e)
{
	return agent_signal(agent, 1, SIGKILL, AGENT_SIGNAL_BRIEF, e);
}

static int read_clock(void *unused, struct bh_err *e)
{
	return agent_read_clock(agent, &(int64_t){ 0 }, e);
}

static int grant(void *unused, struct bh_err *e)
{
	return agent_grant_memory(agent, &(Memory__GrantRequest)MEMORY__GRANT_REQUEST__INIT, e);
}

static int configure(void *unused, struct bh_err *e)
{
	return agent_configure_network(agent, &(Net__Config)NET__CONFIG__INIT, e);
}

static int reclaim(void *unused, struct bh_err *e)
{
	return agent_reclaim_volumes(agent, 1, e);
}

static int write_back(void *unused, struct bh_err *e)
{
	return agent_write_back(agent, 0, 3000, e);
}

static const struct call {
	const char *method;
	int (*run)(void *unused, struct bh_err *err);
	const char *limit; /* NULL for none */
} calls[] = {
	{ "Setup", setup, "7 s" },	    { "Start", start },
	{ "Delete", destroy, "120 s" },	    { "Signal", kill_briefly, "5 s" },
	{ "ReadClock", read_clock },	    { "Grant", grant, "120 s" },
	{ "Configure", configure, "60 s" }, { "Reclaim", reclaim, "120 s" },
	{ "Flush", write_back, "3 s" },
};

static struct job *start_held(const struct call *call)
{
	struct job *job;

	fake_hold(call->method);
	job = job_start(call->run, NULL);
	fake_await_held(call->method, 1);
	return job;
}

static void every_refusal_is_fit_for_a_terminal(void **unused)
{
	connect_with_limit(0);
	for (const struct call *call = calls; call < calls + bh_countof(calls); call++) {
		fake_fail(call->method, EINVAL, "\033[2J\rgone");
		assert_int_equal(call->run(NULL, &err), -EINVAL);
		assert_string_equal(err.text, "?[2J?gone");
	}
}

static void a_listed_command_is_one_printable_line(void **unused)
{
	bh_auto(bh_message_freep) Agent__ProcessList *list = NULL;
	bh_auto(bh_message_freep) Agent__ProcessList *lie =
		decode("{'processes': [{'pid': 1, 'parentPid': 0, 'uid': 0, 'cpuMs': 0,"
		       "                'command': 'a\\tb\\nc\\u001b[2J'}]}",
		       &agent__process_list__descriptor);

	connect_with_limit(0);
	fake_lie("Processes", lie);
	assert_works(agent_processes(agent, 1, &list, &err));
	assert_string_equal(list->processes[0]->command, "a b c?[2J");
}

static void a_silent_agent_outlasts_only_the_calls_that_have_no_limit(void **unused)
{
	connect_with_limit(0);
	fake_allow_skips();
	for (const struct call *call = calls; call < calls + bh_countof(calls); call++) {
		struct job *job = start_held(call);

		fake_skip_time(HOUR_MS);
		if (call->limit) {
			assert_int_equal(job_wait(job), -ETIMEDOUT);
			assert_contains(job->err.text, call->limit);
		}
		fake_release(call->method);
		if (!call->limit)
			assert_int_not_equal(job_wait(job), -ETIMEDOUT);
	}
	assert_false(agent_client_is_lost(agent));
}

static void the_owners_limit_holds_for_every_call(void **unused)
{
	connect_with_limit(2000);
	fake_allow_skips();
	for (const struct call *call = calls; call < calls + bh_countof(calls); call++) {
		struct job *job = start_held(call);

		fake_skip_time(2000);
		assert_int_equal(job_wait(job), -ETIMEDOUT);
		assert_contains(job->err.text, "within 2 s");
	}
}

static void the_owner_explains_a_lost_connection_to_every_call_but_the_first(void **unused)
{
	struct job *jobs[bh_countof(calls)];

	connect_with_limit(0);
	for (const struct call *call = calls; call < calls + bh_countof(calls); call++)
		jobs[call - calls] = start_held(call);
	fake_disconnect();
	assert_int_equal(job_wait(jobs[0]), -ENOTCONN);
	for (size_t i = 1; i < bh_countof(jobs); i++) {
		assert_int_equal(job_wait(jobs[i]), -EIO);
		assert_string_equal(jobs[i]->err.text, "it crashed");
	}
	assert_true(agent_client_is_lost(agent));
}

static void an_agent_cannot_pass_its_error_off_as_a_loss_or_a_timeout(void **unused)
{
	connect_with_limit(0);
	fake_fail("Delete", ENOTCONN, "some socket");
	assert_int_equal(destroy(NULL, &err), -EREMOTEIO);
	fake_fail("Delete", ETIMEDOUT, "some wait");
	assert_int_equal(destroy(NULL, &err), -ETIME);
	assert_false(agent_client_is_lost(agent));
}

static void replace_guest(void)
{
	vm_free(bh_take(&vm));
	assert_works(vm_launch(&(struct vm_config){ 0 }, &vm, &err));
	agent_client_reconnect(agent, vm_connect_agent(vm, &err));
}

static void a_reconnection_undoes_a_loss_but_not_a_shutdown(void **unused)
{
	connect_with_limit(0);
	fake_disconnect();
	assert_int_equal(read_clock(NULL, &err), -EIO);
	replace_guest();
	assert_false(agent_client_is_lost(agent));
	assert_works(read_clock(NULL, &err));

	agent_client_shutdown(agent);
	replace_guest();
	assert_int_equal(read_clock(NULL, &err), -EIO);
}

static void a_reconnection_fails_the_calls_in_flight(void **unused)
{
	struct job *job;

	connect_with_limit(0);
	job = start_held(&calls[1]);
	agent_client_reconnect(agent, socket(AF_UNIX, SOCK_STREAM, 0));
	assert_int_equal(job_wait(job), -EIO);
}

#define TEST(name) cmocka_unit_test_teardown(name, disconnect)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(every_refusal_is_fit_for_a_terminal),
		TEST(a_listed_command_is_one_printable_line),
		TEST(a_silent_agent_outlasts_only_the_calls_that_have_no_limit),
		TEST(the_owners_limit_holds_for_every_call),
		TEST(the_owner_explains_a_lost_connection_to_every_call_but_the_first),
		TEST(an_agent_cannot_pass_its_error_off_as_a_loss_or_a_timeout),
		TEST(a_reconnection_undoes_a_loss_but_not_a_shutdown),
		TEST(a_reconnection_fails_the_calls_in_flight),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
