/* A sandbox's whole life over RPC, with no stand-in. */
#include "supervisor/fixture.h"

#include <signal.h>
#include <sys/socket.h>

/* A call, in a form that a job can make. It lasts until the test ends. */
struct call {
	const char *method;
	void *request, *reply;
	struct supervised process;
	struct call *next;
};

static struct call *calls;

static struct call *prepare(const char *method, const char *json)
{
	const ProtobufCMethodDescriptor *descriptor =
		protobuf_c_service_descriptor_get_method_by_name(&sandbox__v1__sandbox__descriptor,
								 method);
	struct call *call = bh_new(struct call);

	*call = (struct call){ method, decode(json, descriptor->input), NULL, SUPERVISED_NONE,
			       calls };
	return calls = call;
}

static int make(void *argument, struct bh_err *e)
{
	struct call *call = argument;

	if (bh_streq(call->method, "Create"))
		return supervisor_create(dir_fd, call->request, &call->process, e);
	if (bh_streq(call->method, "Exec"))
		return supervisor_exec(dir_fd, call->request, &call->process, e);
	return supervisor_call_sandbox(dir_fd, call->method, call->request, NULL, &call->reply, e);
}

static int ask(const char *method, const char *json)
{
	return make(prepare(method, json), &err);
}

void release_test(void)
{
	while (calls) {
		struct call *call = calls;

		calls = call->next;
		bh_message_free(call->request);
		bh_message_free(call->reply);
		supervised_close(&call->process);
		free(call);
	}
}

static struct call *prepare_start(const char *more)
{
	return prepare("Start", config_json(host_bundle("sandbox", "sleep", NULL), more));
}

static void start(void)
{
	assert_works(make(prepare_start(NULL), &err));
}

static struct call *prepare_create(const char *id, const char *script)
{
	char *bundle = host_bundle(id, script, NULL);

	return prepare("Create", host_format("{'id': '%s', 'bundle': '%s', 'spec': %s}", id, bundle,
					     host_read(host_format("%s/config.json", id))));
}

static struct supervised *run(const char *id, const char *script)
{
	struct call *call = prepare_create(id, script);

	assert_works(make(call, &err));
	assert_works(ask("StartContainer", host_format("{'id': '%s'}", id)));
	return &call->process;
}

static struct supervised *exec(const char *script, const char *more)
{
	assert_works(ask("Exec", host_format("{'id': 'a', 'process': %s%s}",
					     host_process_json(script), more)));
	return &calls->process;
}

static char *reference_to(const struct supervised *process)
{
	return host_format("{'number': %u}", process->number);
}

static const Sandbox__V1__Exit *exit_of(const struct supervised *process)
{
	assert_works(ask("Wait", reference_to(process)));
	return calls->reply;
}

static const Sandbox__V1__Description *describe(void)
{
	assert_works(ask("Describe", "{}"));
	return calls->reply;
}

static void assert_ended_and_clean(void)
{
	await_supervisor_end();
	assert_false(fake_is_running());
	assert_false(host_exists(FOLDER "/sandbox.json"));
	assert_fails(ask("Describe", "{}"), ESRCH, "the sandbox has stopped");
}

static void a_sandbox_lives_from_its_start_to_its_stop_whatever_its_containers_do(void **unused)
{
	struct supervised *init;

	start();
	assert_int_equal(describe()->n_containers, 0);
	assert_true(host_exists(FOLDER "/sandbox.json"));

	init = run("a", "cat; warn done; exit 3");
	assert_works(ask("Pause", "{'id': 'a'}"));
	assert_string_equal(describe()->containers[0]->status, "paused");
	assert_works(ask("Resume", "{'id': 'a'}"));
	assert_works(ask("Update", "{'id': 'a', 'resources': {'pids': {'limit': 9}}}"));
	assert_works(ask("Stats", "{'id': 'a'}"));
	assert_int_equal(bh_write_all(init->streams.fd[STDIN_FILENO], "echo", 4), 0);
	shutdown(init->streams.fd[STDIN_FILENO], SHUT_WR);
	assert_string_equal(host_read_all(init->streams.fd[STDOUT_FILENO]), "echo");
	assert_string_equal(host_read_all(init->streams.fd[STDERR_FILENO]), "done\n");
	assert_int_equal(exit_of(init)->status, 3);
	assert_string_equal(describe()->containers[0]->status, "stopped");

	assert_works(ask("Delete", "{'id': 'a'}"));
	assert_int_equal(describe()->n_containers, 0);
	assert_int_equal(exit_of(run("a", "exit 4"))->status, 4);
	assert_works(ask("Stop", "{}"));
	assert_ended_and_clean();
}

static void a_refusal_arrives_with_its_kind_and_reason(void **unused)
{
	static const struct {
		const char *method, *request;
		enum bh_err_kind kind;
		enum bh_err_reason reason;
	} cases[] = {
		{ "StartContainer", "{'id': 'a'}", BH_ERR_CONFLICT, BH_REASON_RUNNING },
		{ "Resume", "{'id': 'a'}", BH_ERR_CONFLICT, BH_REASON_RUNNING },
		{ "Pause", "{'id': 'b'}", BH_ERR_NOT_FOUND, BH_REASON_NO_CONTAINER },
		{ "Delete", "{'id': 'b'}", BH_ERR_NOT_FOUND, BH_REASON_NO_CONTAINER },
		{ "Wait", "{'number': 99}", BH_ERR_NOT_FOUND },
		{ "Signal", "{'number': 1, 'signal': 1000}", BH_ERR_INVALID },
		{ "Resize", "{'number': 1, 'rows': 70000, 'columns': 1}", BH_ERR_INVALID },
		{ "Exec", "{'id': 'a', 'process': {}}", BH_ERR_INVALID },
		{ "Create", "{'id': 'b', 'bundle': '/', 'spec': {}}", BH_ERR_INVALID },
	};

	start();
	run("a", "sleep");
	for (size_t i = 0; i < bh_countof(cases); i++) {
		assert_true(ask(cases[i].method, cases[i].request) < 0);
		assert_int_equal(err.kind, cases[i].kind);
		assert_int_equal(err.reason, cases[i].reason);
	}
	assert_fails(make(prepare_create("a", "sleep"), &err), EEXIST, "in use");
	assert_fails(make(prepare_start(NULL), &err), EEXIST, "already");
	assert_string_equal(describe()->containers[0]->status, "running");
}

static void a_call_before_the_start_is_refused(void **unused)
{
	assert_fails(ask("Describe", "{}"), EBUSY, "has not started");
	assert_fails(ask("Detach", "{}"), EBUSY, "has not started");
	assert_fails(make(prepare_create("a", "sleep"), &err), EBUSY, "has not started");
	start();
	run("a", "sleep");
}

static void an_exec_is_killed_with_its_lease_unless_it_is_detached(void **unused)
{
	struct supervised *leased, *detached;

	start();
	run("a", "sleep");
	detached = exec("sleep", ", 'detached': true");
	leased = exec("sleep", "");
	bh_closep(&detached->lease_fd);
	bh_closep(&leased->lease_fd);
	assert_string_equal(host_read_all(leased->streams.fd[STDOUT_FILENO]), "");
	await(describe()->containers[0]->n_execs == 1);
	assert_int_equal(describe()->containers[0]->execs[0], detached->number);
	assert_int_equal(fake_count("Signal"), 1);

	fake_exit(detached->number, 0);
	await(describe()->containers[0]->n_execs == 0);
}

static void an_execs_status_can_be_asked_for_as_long_as_its_lease_lasts(void **unused)
{
	struct supervised *process;

	start();
	run("a", "sleep");
	process = exec("sleep", "");
	assert_works(ask("Signal", host_format("{'number': %u, 'signal': 15}", process->number)));
	assert_int_equal(exit_of(process)->status, 128 + SIGTERM);
	assert_int_equal(exit_of(process)->status, 128 + SIGTERM);
	assert_int_equal(exit_of(exec("sleep", ", 'timeoutMs': 1"))->status, 124);
}

static void a_start_that_fails_ends_the_supervisor_and_leaves_nothing(void **unused)
{
	fake_fail("vm_launch", EIO, "it broke");
	assert_fails(make(prepare_start(NULL), &err), EIO, "it broke");
	assert_ended_and_clean();

	start_over();
	assert_true(make(prepare_start("'engine': 'steam'"), &err) < 0);
	assert_contains(err.text, "steam");
	assert_ended_and_clean();
}

static void a_stop_cancels_a_creation_that_waits_for_the_guest(void **unused)
{
	static const char *const held[] = { "Setup", "Create" };

	for (size_t i = 0; i < bh_countof(held); i++, start_over()) {
		struct job *creation;

		fake_hold(held[i]);
		start();
		creation = job_start(make, prepare_create("a", "sleep"));
		fake_await_count("vm_connect", 3);
		fake_await_held(held[i], 1);
		assert_works(ask("Stop", "{}"));
		assert_job_fails(creation, ESRCH, "stopped");
		assert_ended_and_clean();
	}
}

static void a_delete_cancels_a_creation_and_spares_the_sandbox(void **unused)
{
	struct job *creation;

	fake_hold("Setup");
	start();
	creation = job_start(make, prepare_create("a", "sleep"));
	fake_await_count("vm_connect", 3);
	assert_works(ask("Delete", "{'id': 'a'}"));
	fake_release("Setup");
	assert_job_fails(creation, ECANCELED, "cancelled");
	assert_int_equal(exit_of(run("a", "exit 4"))->status, 4);
	assert_int_equal(fake_unclaimed_stream_count(), 0);
}

static void the_callers_death_stops_a_sandbox_until_it_is_detached(void **unused)
{
	start();
	run("a", "sleep");
	kill_caller();
	assert_ended_and_clean();

	start_over();
	assert_works(make(prepare_start("'endsWithCaller': true"), &err));
	assert_works(ask("Detach", "{}"));
	kill_caller();
	assert_ended_and_clean();

	start_over();
	start();
	assert_works(ask("Detach", "{}"));
	kill_caller();
	assert_int_equal(exit_of(run("a", "exit 4"))->status, 4);
	assert_true(supervisor_is_running());
}

static void a_crash_is_named_to_those_who_wait_and_leaves_nothing(void **unused)
{
	struct call *stats;
	struct job *job;

	start();
	run("a", "sleep");
	exec("sleep", ", 'detached': true");
	stats = prepare("Stats", "{'id': 'a'}");
	fake_hold("Stats");
	job = job_start(make, stats);
	fake_await_held("Stats", 1);
	fake_crash("the guest panicked");
	assert_job_fails(job, EIO, "the guest panicked");
	assert_int_equal(err.kind, BH_ERR_GUEST_FAILED);
	assert_ended_and_clean();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_sandbox_lives_from_its_start_to_its_stop_whatever_its_containers_do),
		TEST(a_refusal_arrives_with_its_kind_and_reason),
		TEST(a_call_before_the_start_is_refused),
		TEST(an_exec_is_killed_with_its_lease_unless_it_is_detached),
		TEST(an_execs_status_can_be_asked_for_as_long_as_its_lease_lasts),
		TEST(a_start_that_fails_ends_the_supervisor_and_leaves_nothing),
		TEST(a_stop_cancels_a_creation_that_waits_for_the_guest),
		TEST(a_delete_cancels_a_creation_and_spares_the_sandbox),
		TEST(the_callers_death_stops_a_sandbox_until_it_is_detached),
		TEST(a_crash_is_named_to_those_who_wait_and_leaves_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
