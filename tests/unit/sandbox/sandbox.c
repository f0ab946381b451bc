/* A sandbox's own life: its record, its start, its stop, and a start that fails or is cancelled. */
#include "sandbox/fixture.h"

#include <signal.h>

#include "sandbox/record.h"

static State__Sandbox *load_record(void)
{
	State__Sandbox *record = NULL;

	assert_works(sandbox_record_load(AT_FDCWD, &record, &err));
	return record;
}

static void a_sandbox_starts_and_stops_with_no_container(void **unused)
{
	boot(NULL);
	assert_true(fake_is_running());
	assert_int_equal(fake_count("Create"), 0);

	sandbox_stop(sandbox);
	assert_false(fake_is_running());
	sandbox_stop(sandbox);
	assert_int_equal(end_count, 1);
	assert_fails(sandbox_await_ready(sandbox, &err), ESRCH, "stopped");
	assert_string_equal(host_log(), "");
}

static void the_record_is_saved_before_the_vm_and_is_enough_to_clean_up(void **unused)
{
	bh_auto(bh_message_freep) State__Sandbox *record = NULL;

	assert_works(try_prepare_sandbox(NULL));
	record = load_record();
	assert_int_equal(fake_count("vm_launch"), 0);
	assert_string_equal(record->id, "box");
	assert_string_equal(record->engine, "qemu-tcg");
	assert_null(record->supervisor);

	assert_works(do_start_sandbox(NULL, &err));
	run("c1", "sleep");
	assert_works(sandbox_record_destroy(AT_FDCWD, &err));
	assert_null(load_record());
}

static void a_record_of_a_later_release_is_refused(void **unused)
{
	host_write("sandbox.json", "{'version': 2}");
	assert_fails(sandbox_record_destroy(AT_FDCWD, &err), ENOTSUP, "version 2");
	assert_int_equal(unlink("sandbox.json"), 0);
}

static void a_sandbox_outlives_its_containers_and_takes_new_ones(void **unused)
{
	for (int round = 0; round < 3; round++) {
		struct subject *container = run("c1", "print hello; exit 3");

		assert_string_equal(host_read_all(container->streams.fd[STDOUT_FILENO]), "hello\n");
		assert_int_equal(exit_of(container).status, 3);
		container_delete(container->container);
		assert_no_container("c1");
		assert_true(fake_is_running());
	}
	assert_int_equal(fake_count("vm_launch"), 1);
}

static void only_the_first_container_brings_the_time(void **unused)
{
	for (int i = 0; i < 2; i++) {
		bh_auto(bh_message_freep) Agent__CreateRequest *request = NULL;

		create(i ? "second" : "first", "sleep", NULL);
		request = fake_last_request("Create");
		assert_int_equal(request->has_realtime_ns, i == 0);
	}
}

static void a_stop_kills_every_process_and_refuses_what_follows(void **unused)
{
	struct subject *running = run("running", "sleep"), *exec = run_exec(running, "sleep");
	struct subject *created = create("created", "sleep", NULL);

	sandbox_stop(sandbox);
	assert_int_equal(exit_of(running).status, 128 + SIGKILL);
	assert_int_equal(exit_of(exec).status, 128 + SIGKILL);
	assert_int_equal(exit_of(created).status, 128 + SIGKILL);
	assert_null(exit_of(running).failure);
	assert_string_equal(host_read_all(exec->streams.fd[STDOUT_FILENO]), "");
	assert_fails(do_start(created, &err), EBUSY, "stopped");
	assert_fails(do_stats(running, &err), ESRCH, "stopped");
	assert_fails(do_create(declare("late", "sleep", NULL), &err), ESRCH, "stopped");
}

static void a_container_needs_a_sandbox_that_has_started(void **unused)
{
	struct subject *container;

	assert_works(try_prepare_sandbox(NULL));
	container = declare("c1", "sleep", NULL);
	assert_fails(do_create(container, &err), EBUSY, "has not started");
	assert_works(do_start_sandbox(NULL, &err));
	assert_works(do_create(container, &err));
}

static void an_unknown_policy_fails_before_anything_exists(void **unused)
{
	assert_true(try_prepare_sandbox("'annotations': {'io.bulkhead.policy': 'absent'}") < 0);
	assert_contains(err.text, "absent");
	assert_null(load_record());
}

static const char *const start_calls[] = { "vm_launch", "vm_connect_agent", "Setup", "vm_confirm" };

static void a_failure_at_each_step_of_the_start_is_reported_and_leaves_nothing(void **unused)
{
	for (size_t i = 0; i < bh_countof(start_calls); i++, start_over()) {
		fake_fail(start_calls[i], EIO, "it broke");
		assert_works(try_prepare_sandbox(NULL));
		assert_fails(do_start_sandbox(NULL, &err), EIO, "it broke");
	}
}

static void a_stop_at_each_step_of_the_start_ends_it(void **unused)
{
	for (size_t i = 0; i < bh_countof(start_calls); i++, start_over()) {
		struct job *start, *stop;

		assert_works(try_prepare_sandbox(NULL));
		start = start_held(start_calls[i], do_start_sandbox, NULL);
		sandbox_cancel(sandbox);
		stop = job_start(do_stop_sandbox, NULL);
		fake_release(start_calls[i]);
		assert_true(job_wait(start) < 0);
		assert_contains(start->err.text, "the sandbox has been stopped");
		job_wait(stop);
		assert_false(fake_is_running());
	}
}

static void a_sandbox_that_was_cancelled_never_launches(void **unused)
{
	assert_works(try_prepare_sandbox(NULL));
	sandbox_cancel(sandbox);
	assert_fails(sandbox_start(sandbox, &err), ECANCELED, "stopped");
	assert_int_equal(fake_count("vm_launch"), 0);
}

static void a_guest_that_never_answers_fails_the_start_in_time(void **unused)
{
	struct job *start;

	fake_allow_skips();
	assert_works(try_prepare_sandbox(NULL));
	start = start_held("Setup", do_start_sandbox, NULL);
	fake_skip_time(120000);
	assert_job_fails(start, EIO, "did not boot within 120 s");
	assert_contains(err.text, FAKE_KERNEL_LOG);
	assert_false(fake_is_running());
}

static void a_clone_that_fails_is_replaced_by_a_guest_that_boots(void **unused)
{
	struct job *start;

	fake_use_template();
	assert_works(try_prepare_sandbox(NULL));
	start = start_held("Setup", do_start_sandbox, NULL);
	fake_disconnect();
	fake_await_count("Setup", 2);
	fake_release("Setup");
	assert_job_works(start);
	assert_int_equal(exit_of(run("c1", "exit 4")).status, 4);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_sandbox_starts_and_stops_with_no_container),
		TEST(the_record_is_saved_before_the_vm_and_is_enough_to_clean_up),
		TEST(a_record_of_a_later_release_is_refused),
		TEST(a_sandbox_outlives_its_containers_and_takes_new_ones),
		TEST(only_the_first_container_brings_the_time),
		TEST(a_stop_kills_every_process_and_refuses_what_follows),
		TEST(a_container_needs_a_sandbox_that_has_started),
		TEST(an_unknown_policy_fails_before_anything_exists),
		TEST(a_failure_at_each_step_of_the_start_is_reported_and_leaves_nothing),
		TEST(a_stop_at_each_step_of_the_start_ends_it),
		TEST(a_sandbox_that_was_cancelled_never_launches),
		TEST(a_guest_that_never_answers_fails_the_start_in_time),
		TEST(a_clone_that_fails_is_replaced_by_a_guest_that_boots),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
