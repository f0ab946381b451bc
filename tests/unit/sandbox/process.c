/* A process as three streams and a status, with no stand-in. */
#include "sandbox/fixture.h"

#include <signal.h>
#include <sys/socket.h>

#include "guest/client.h"

#define HOUR_MS 3600000

static void a_process_is_three_streams_and_a_status(void **unused)
{
	struct subject *init = run("c1", "warn complaint; cat; exit 7");
	struct subject *exec = run_exec(init, "cat; warn also; exit 8");
	struct subject *both[] = { exec, init };

	for (size_t i = 0; i < bh_countof(both); i++) {
		const int *fds = both[i]->streams.fd;

		assert_int_equal(bh_write_all(fds[STDIN_FILENO], "echo", 4), 0);
		assert_string_equal(host_read_some(fds[STDOUT_FILENO], 4), "echo");
		assert_false(process_wait(both[i]->process, 0, NULL));
		shutdown(fds[STDIN_FILENO], SHUT_WR);
		assert_int_equal(exit_of(both[i]).status, i ? 7 : 8);
		assert_string_equal(host_read_all(fds[STDERR_FILENO]),
				    i ? "complaint\n" : "also\n");
	}
}

static void joined_output_comes_on_one_stream_in_order(void **unused)
{
	struct subject *init = declare("c1", "print one; warn two; print three", NULL);

	assert_works(container_prepare(init->container, &init->config, &err));
	assert_works(process_open_streams(init->process,
					  &(struct process_stdio){ .joined_output = true },
					  &init->streams, &err));
	assert_works(container_create(init->container, &err));
	assert_works(do_start(init, &err));
	assert_int_equal(init->streams.count, 2);
	assert_string_equal(host_read_all(init->streams.fd[STDOUT_FILENO]), "one\ntwo\nthree\n");
}

static void signals_and_resizes_reach_a_process_only_while_it_lives(void **unused)
{
	struct subject *init = run("c1", "sleep"), *exec = declare_exec(init, "sleep");
	bh_auto(bh_message_freep) Agent__ResizeRequest *resize = NULL;

	assert_fails(do_kill(exec, &err), EBUSY, "not been created");
	assert_works(do_exec(exec, &err));
	assert_works(process_resize(exec->process, 24, 80, &err));
	resize = fake_last_request("Resize");
	assert_int_equal(resize->process, process_number(exec->process));
	assert_int_equal(resize->columns, 80);

	assert_works(process_signal(exec->process, SIGTERM, 0, &err));
	assert_int_equal(exit_of(exec).status, 128 + SIGTERM);
	assert_fails(do_kill(exec, &err), ESRCH, "exited");
	assert_fails(process_resize(exec->process, 1, 1, &err), ESRCH, "exited");
	assert_int_equal(container_status(init->container), CONTAINER_RUNNING);

	assert_works(do_kill(init, &err));
	exit_of(init);
	assert_works(process_signal(init->process, SIGKILL, AGENT_SIGNAL_ALL, &err));
}

static void an_exec_name_is_unique_in_its_container_until_it_is_removed(void **unused)
{
	struct container *one = run("c1", "sleep")->container,
			 *other = run("c2", "sleep")->container;
	struct process *first, *elsewhere, *again;

	assert_works(process_new(one, "e", NULL, &first, &err));
	assert_fails(process_new(one, "e", NULL, &again, &err), EEXIST, "in use");
	assert_works(process_new(other, "e", NULL, &elsewhere, &err));
	assert_true(process_remove(first));
	assert_false(process_remove(first));
	assert_null(process_find_named(one, "e"));
	assert_true(process_remove(elsewhere));
	process_release(first);
	process_release(elsewhere);
}

static void an_exec_that_fails_or_is_never_run_leaves_no_streams(void **unused)
{
	struct subject *init = run("c1", "sleep");
	struct subject *failing = declare_exec(init, "sleep"),
		       *unused_exec = declare_exec(init, "sleep");

	fake_fail("Exec", ENOENT, "no such program");
	assert_fails(do_exec(failing, &err), ENOENT, "no such program");
	assert_int_equal(err.reason, BH_REASON_LAUNCH_FAILED);
	assert_false(process_has_started(failing->process));
	process_remove(failing->process);
	process_remove(unused_exec->process);
	assert_int_equal(fake_unclaimed_stream_count(), 0);
}

static void an_exec_runs_at_most_once_and_never_after_its_end(void **unused)
{
	struct subject *init = run("c1", "sleep");
	struct subject *ran = run_exec(init, "sleep"), *ended = declare_exec(init, "sleep");

	process_end(ended->process);
	assert_int_equal(do_exec(ended, &err), -ESRCH);
	assert_int_equal(do_exec(ran, &err), -EBUSY);
	assert_int_equal(fake_count("Exec"), 1);
	assert_true(process_has_started(ran->process));
}

static void an_exec_in_a_paused_container_may_wait_for_the_resume(void **unused)
{
	struct subject *init = run("c1", "sleep"), *exec = declare_exec(init, "print late");
	struct job *job;

	assert_works(do_pause(init, &err));
	exec->exec.ignore_paused = true;
	job = job_start(do_exec, exec);
	fake_await_count("Exec", 1);
	assert_false(job->done);
	assert_works(do_resume(init, &err));
	assert_job_works(job);
	assert_string_equal(host_read_all(exec->streams.fd[STDOUT_FILENO]), "late\n");
}

static void ending_a_process_kills_it(void **unused)
{
	struct subject *exec = run_exec(run("c1", "sleep"), "sleep");

	process_end(exec->process);
	assert_int_equal(exit_of(exec).status, 128 + SIGKILL);
	assert_string_equal(host_read_all(exec->streams.fd[STDOUT_FILENO]), "");
	assert_int_equal(exec->exits, 1);
}

static void a_timeout_kills_the_group_and_no_guest_can_change_its_status(void **unused)
{
	struct subject *init = run("c1", "sleep"), *exec = declare_exec(init, "sleep");
	bh_auto(bh_message_freep) Agent__SignalRequest *request = NULL;

	fake_allow_skips();
	exec->exec.timeout_ms = HOUR_MS;
	assert_works(do_exec(exec, &err));
	fake_hold("Signal");
	fake_skip_time(HOUR_MS);
	fake_await_held("Signal", 1);
	fake_exit(process_number(exec->process), 0);
	assert_int_equal(exit_of(exec).status, PROCESS_TIMEOUT_STATUS);
	request = fake_last_request("Signal");
	assert_true(request->group);
	assert_int_equal(container_status(init->container), CONTAINER_RUNNING);
}

static void an_exec_that_exits_in_time_keeps_its_status(void **unused)
{
	struct subject *exec = declare_exec(run("c1", "sleep"), "exit 2");

	exec->exec.timeout_ms = HOUR_MS;
	assert_works(do_exec(exec, &err));
	assert_int_equal(exit_of(exec).status, 2);
	assert_int_equal(fake_count("Signal"), 0);
}

static void an_oom_kill_is_counted_before_the_exit(void **unused)
{
	struct subject *init = run("c1", "sleep");
	uint64_t count = 0;

	assert_false(container_await_oom(init->container, &count, 0));
	fake_post(AGENT__EVENT__KIND__OOM, process_number(init->process), 0);
	fake_exit(process_number(init->process), 128 + SIGKILL);
	exit_of(init);
	assert_int_equal(oom_count, 1);
	assert_true(container_await_oom(init->container, &count, 0));
	assert_int_equal(count, 1);
}

static void an_exit_waits_until_shared_mappings_are_written_back(void **unused)
{
	struct subject *init = run("c1", "sleep");

	fake_set_write_back((struct fs_write_back_status){ .mappable = 1 });
	fake_hold("Flush");
	fake_exit(process_number(init->process), 0);
	fake_await_held("Flush", 1);
	assert_false(process_wait(init->process, 0, NULL));
	fake_release("Flush");
	assert_int_equal(exit_of(init).status, 0);
}

static void a_lost_store_turns_success_into_a_failure_that_names_the_file(void **unused)
{
	struct subject *init = run("c1", "sleep");

	fake_set_write_back((struct fs_write_back_status){ .failures = { 1, ENOSPC, "/data" } });
	fake_exit(process_number(init->process), 0);
	assert_int_equal(exit_of(init).status, 128 + SIGBUS);
	assert_contains(exit_of(init).failure, "/data are lost: no space left");
}

static int kill_group(void *subject, struct bh_err *e)
{
	return process_signal(((struct subject *)subject)->process, SIGKILL, AGENT_SIGNAL_GROUP, e);
}

/* A write-back kills the leader, and the guest finds no group without that. */
static void a_group_is_killed_before_its_mappings_are_written_back(void **unused)
{
	struct subject *exec = run_exec(run("c1", "sleep"), "sleep");
	bh_auto(bh_message_freep) Agent__SignalRequest *request = NULL;
	struct job *killing;

	fake_set_write_back((struct fs_write_back_status){ .mappable = 1 });
	killing = start_held("Flush", kill_group, exec);
	assert_int_equal(fake_count("Signal"), 1);
	request = fake_last_request("Signal");
	assert_true(request->group);
	fake_release("Flush");
	assert_job_works(killing);
	assert_int_equal(exit_of(exec).status, 128 + SIGKILL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_process_is_three_streams_and_a_status),
		TEST(joined_output_comes_on_one_stream_in_order),
		TEST(signals_and_resizes_reach_a_process_only_while_it_lives),
		TEST(an_exec_name_is_unique_in_its_container_until_it_is_removed),
		TEST(an_exec_that_fails_or_is_never_run_leaves_no_streams),
		TEST(an_exec_runs_at_most_once_and_never_after_its_end),
		TEST(an_exec_in_a_paused_container_may_wait_for_the_resume),
		TEST(ending_a_process_kills_it),
		TEST(a_timeout_kills_the_group_and_no_guest_can_change_its_status),
		TEST(an_exec_that_exits_in_time_keeps_its_status),
		TEST(an_oom_kill_is_counted_before_the_exit),
		TEST(an_exit_waits_until_shared_mappings_are_written_back),
		TEST(a_lost_store_turns_success_into_a_failure_that_names_the_file),
		TEST(a_group_is_killed_before_its_mappings_are_written_back),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
