/* A guest that dies, hangs or lies. The sandbox tells no lie of its own, and can always be ended.
 */
#include "sandbox/fixture.h"

#include <signal.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "guest/client.h"
#include "sandbox/internal.h"

#define FLOOD_SIZE 2000

static void assert_failed(struct subject *subject, const char *cause)
{
	assert_int_equal(exit_of(subject).status, PROCESS_FAILURE_STATUS);
	assert_contains(exit_of(subject).failure, cause);
	assert_contains(exit_of(subject).failure, FAKE_KERNEL_LOG);
}

static int await_exit(void *subject, struct bh_err *e)
{
	return process_wait(((struct subject *)subject)->process, BH_FOREVER, NULL) ? 0 : -1;
}

static void a_crash_fails_every_live_process_and_keeps_earlier_statuses(void **unused)
{
	struct subject *init = run("c1", "sleep"), *exec = run_exec(init, "sleep");
	struct subject *finished = run("c2", "exit 0");

	exit_of(finished);
	fake_crash("the guest panicked");
	assert_failed(init, "the guest panicked");
	assert_failed(exec, "the guest panicked");
	assert_int_equal(exit_of(finished).status, 0);
	await(end_count == 1);
	assert_fails(do_create(declare("late", "sleep", NULL), &err), EIO, "the guest panicked");
}

static void a_crash_is_named_to_every_request_in_flight(void **unused)
{
	static const struct {
		const char *call;
		int (*run)(void *subject, struct bh_err *err);
	} requests[] = { { "Configure", do_start }, { "Start", do_start }, { "Pause", do_pause },
			 { "Update", do_update },   { "Stats", do_stats }, { "Exec", do_exec } };

	for (size_t i = 0; i < bh_countof(requests); i++, start_over()) {
		struct subject *subject;
		struct job *job;

		boot(i == 0 ? HOST_NETWORK : NULL);
		subject = create("c1", "sleep", NULL);
		if (requests[i].run == do_exec)
			subject = declare_exec(subject, "cat");
		job = start_held(requests[i].call, requests[i].run, subject);
		fake_crash("the guest panicked");
		assert_job_fails(job, EIO, "the guest panicked");
		assert_int_equal(err.kind, BH_ERR_GUEST_FAILED);
	}
}

static void an_agent_that_hangs_up_or_sends_garbage_loses_its_guest(void **unused)
{
	for (int garbage = 0; garbage < 2; garbage++, start_over()) {
		struct subject *init = run("c1", "sleep");

		fake_allow_skips();
		fake_await_events_taken();
		if (garbage)
			fake_send_bytes("\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff", 10);
		else
			fake_disconnect();
		job_outwait(job_start(await_exit, init));
		assert_failed(init, garbage ? "malformed" : "the connection was lost");
		assert_false(fake_is_running());
	}
}

static int end_process(void *subject, struct bh_err *e)
{
	process_end(((struct subject *)subject)->process);
	return 0;
}

static void an_agent_that_stalls_in_mid_frame_cannot_keep_a_process_alive(void **unused)
{
	struct subject *init = run("c1", "sleep");
	struct job *job;

	fake_allow_skips();
	fake_await_events_taken();
	fake_send_bytes("\0\x3f\0\0\0\0\0\1\2\0half", 14);
	job = start_held("Signal", end_process, init);
	fake_skip_time(5000);
	job_wait(job);
	assert_int_equal(exit_of(init).status, 128 + SIGKILL);
}

/* Waits for a job that outlasts any number of the agent's time limits. */
static void outwait_agent(struct job *job)
{
	while (!job->done) {
		fake_skip_time(AGENT_TIMEOUT_MS);
		usleep(10000);
	}
}

static void a_delete_ends_a_creation_a_start_or_an_exec_that_is_never_answered(void **unused)
{
	static const char *const calls[] = { "Create", "Start", "Exec" };

	for (size_t i = 0; i < bh_countof(calls); i++, start_over()) {
		struct subject *init = (i ? create : declare)("c1", "sleep", NULL);
		struct job *job;

		fake_allow_skips();
		fake_hold("Signal");
		fake_hold("Delete");
		job = i == 2 ? start_held("Exec", do_exec, declare_exec(init, "cat"))
			     : start_held(calls[i], i ? do_start : do_create, init);
		outwait_agent(job_start(do_delete, init));
		assert_true(job_wait(job) < 0);
		assert_false(fake_is_running());
		assert_contains(host_log(), "stopping the sandbox");
	}
}

static void an_agent_that_refuses_a_delete_loses_the_sandbox(void **unused)
{
	struct subject *bystander = run("c1", "sleep"), *member = run("c2", "sleep");

	fake_fail("Delete", EIO, "the container stays");
	container_delete(member->container);
	assert_false(fake_is_running());
	assert_int_equal(exit_of(bystander).status, 128 + SIGKILL);
	assert_contains(host_log(), "the container stays");
}

static void a_delete_does_not_wait_for_ever_for_exits_that_never_come(void **unused)
{
	struct subject *init = run("c1", "sleep"), *exec = run_exec(init, "sleep");
	struct job *deletion;

	fake_allow_skips();
	fake_lie("Signal", NULL);
	fake_lie("Delete", NULL);
	deletion = job_start(do_delete, init);
	fake_await_count("Delete", 1);
	job_outwait(deletion);
	assert_int_equal(exit_of(init).status, 128 + SIGKILL);
	assert_int_equal(exit_of(exec).status, 128 + SIGKILL);
}

static void a_stop_gives_up_on_a_guest_that_writes_nothing_back(void **unused)
{
	struct subject *init = run("c1", "sleep");
	struct job *stop;

	fake_allow_skips();
	fake_set_write_back((struct fs_write_back_status){ .mappable = 1 });
	stop = start_held("Flush", do_stop_sandbox, NULL);
	job_outwait(stop);
	assert_int_equal(exit_of(init).status, 128 + SIGKILL);
	assert_contains(host_log(), "stores to shared mappings may be lost");
}

static void an_exit_status_out_of_range_is_no_success_and_the_first_one_counts(void **unused)
{
	struct subject *init = run("c1", "sleep");

	fake_post(AGENT__EVENT__KIND__EXIT, process_number(init->process), 256);
	fake_post(AGENT__EVENT__KIND__EXIT, process_number(init->process), 0);
	fake_await_events_taken();
	assert_int_equal(exit_of(init).status, 255);
	assert_int_equal(init->exits, 1);
}

static void events_about_no_process_change_nothing(void **unused)
{
	static const Agent__Event__Kind kinds[] = { AGENT__EVENT__KIND__EXIT,
						    AGENT__EVENT__KIND__OOM,
						    AGENT__EVENT__KIND__STOP, 99 };
	struct subject *init = run("c1", "sleep");

	for (size_t i = 0; i < bh_countof(kinds); i++) {
		fake_post(kinds[i], 0, 0);
		fake_post(kinds[i], UINT32_MAX, 0);
	}
	fake_await_events_taken();
	assert_int_equal(container_status(init->container), CONTAINER_RUNNING);
	assert_int_equal(oom_count + init->exits + init->process->suspension_unheard, 0);
}

static void an_agent_that_never_answers_an_exec_cannot_outlast_its_timeout(void **unused)
{
	struct subject *exec = declare_exec(run("c1", "sleep"), "sleep");
	struct job *job;

	fake_allow_skips();
	fake_hold_answer("Exec");
	exec->exec.timeout_ms = 60000;
	job = job_start(do_exec, exec);
	fake_await_held("Exec", 1);
	fake_skip_time(60000);
	assert_job_works(job);
	assert_int_equal(exit_of(exec).status, PROCESS_TIMEOUT_STATUS);
	assert_string_equal(host_read_all(exec->streams.fd[STDOUT_FILENO]), "");
}

static void an_agent_that_ignores_signals_cannot_outlast_a_policys_timeout(void **unused)
{
	const char *annotation = "'annotations': {'io.bulkhead.policy': 'brief'}";
	struct subject *init;

	mkdir("/etc/bulkhead/policies", 0755);
	host_write("/etc/bulkhead/policies/brief.json",
		   "{'version': 1, 'limits': {'timeout_s': 3600}}");
	fake_allow_skips();
	boot(annotation);
	init = run("c1", "sleep");
	fake_hold("Signal");
	fake_skip_time(3600 * 1000);
	assert_int_equal(exit_of(init).status, PROCESS_TIMEOUT_STATUS);
	assert_int_equal(container_status(init->container), CONTAINER_STOPPED);
}

static void a_flood_of_suspensions_reaches_the_owner_once(void **unused)
{
	struct subject *init = run("c1", "sleep");

	fake_post(AGENT__EVENT__KIND__STOP, process_number(init->process), 0);
	assert_works(process_await_suspension(init->process, &(uint64_t){ 0 }, &err));
	for (int i = 0; i < FLOOD_SIZE; i++)
		fake_post(AGENT__EVENT__KIND__STOP, process_number(init->process), 0);
	fake_await_events_taken();
	assert_false(init->process->suspension_unheard);
	assert_string_equal(host_log(), "");
}

static uint64_t memory_gained_by_asking(const char *more)
{
	uint64_t before;

	boot(more);
	create("c1", "sleep", more);
	before = fake_memory_bytes();
	for (int i = 0; i < 10; i++) {
		fake_post(AGENT__EVENT__KIND__LOW_MEMORY, 0, 0);
		fake_post(AGENT__EVENT__KIND__LOW_CACHE, 0, 0);
	}
	fake_await_events_taken();
	return fake_memory_bytes() - before;
}

static void only_a_guest_whose_container_has_no_limit_gains_memory_by_asking(void **unused)
{
	assert_int_equal(
		memory_gained_by_asking("'linux': {'resources': {'memory': {'limit': 33554432}}}"),
		0);
	start_over();
	assert_true(memory_gained_by_asking(NULL) > 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_crash_fails_every_live_process_and_keeps_earlier_statuses),
		TEST(a_crash_is_named_to_every_request_in_flight),
		TEST(an_agent_that_hangs_up_or_sends_garbage_loses_its_guest),
		TEST(an_agent_that_stalls_in_mid_frame_cannot_keep_a_process_alive),
		TEST(a_delete_ends_a_creation_a_start_or_an_exec_that_is_never_answered),
		TEST(an_agent_that_refuses_a_delete_loses_the_sandbox),
		TEST(a_delete_does_not_wait_for_ever_for_exits_that_never_come),
		TEST(a_stop_gives_up_on_a_guest_that_writes_nothing_back),
		TEST(an_exit_status_out_of_range_is_no_success_and_the_first_one_counts),
		TEST(events_about_no_process_change_nothing),
		TEST(an_agent_that_never_answers_an_exec_cannot_outlast_its_timeout),
		TEST(an_agent_that_ignores_signals_cannot_outlast_a_policys_timeout),
		TEST(a_flood_of_suspensions_reaches_the_owner_once),
		TEST(only_a_guest_whose_container_has_no_limit_gains_memory_by_asking),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
