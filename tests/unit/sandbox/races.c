/* Requests that overtake each other. ThreadSanitizer judges these tests as much as they do. */
#include "sandbox/fixture.h"

#include <signal.h>

#define RIVALS 4
#define EXECS 50
#define ROUNDS 8

typedef int request_fn(void *subject, struct bh_err *err);

static unsigned count_winners(request_fn *request, struct subject *subject)
{
	struct job *jobs[RIVALS];
	unsigned winners = 0;

	for (size_t i = 0; i < RIVALS; i++)
		jobs[i] = job_start(request, subject);
	for (size_t i = 0; i < RIVALS; i++)
		winners += job_wait(jobs[i]) == 0;
	return winners;
}

static void the_same_request_from_several_callers_reaches_the_guest_once(void **unused)
{
	struct subject *container = create("c1", "sleep", NULL);

	assert_int_equal(count_winners(do_start, container), 1);
	assert_int_equal(count_winners(do_pause, container), 1);
	assert_int_equal(count_winners(do_resume, container), 1);
	assert_int_equal(count_winners(do_exec, declare_exec(container, "sleep")), 1);
	count_winners(do_delete, container);
	assert_int_equal(fake_count("Delete"), 1);
	count_winners(do_stop_sandbox, NULL);
	assert_int_equal(end_count, 1);
}

static void a_delete_overtakes_a_start(void **unused)
{
	struct subject *container = create("c1", "print ran", NULL);
	struct job *start = start_held("Start", do_start, container);
	struct job *deletion = job_start(do_delete, container);

	assert_int_equal(exit_of(container).status, 128 + SIGKILL);
	fake_release("Start");
	assert_job_fails(start, EBUSY, "stopped");
	job_wait(deletion);
	assert_string_equal(host_read_all(container->streams.fd[STDOUT_FILENO]), "");
	assert_no_container("c1");
}

static void an_exit_overtakes_the_answer_to_its_start(void **unused)
{
	struct subject *container = create("c1", "exit 3", NULL);
	struct job *start;

	fake_hold_answer("Start");
	start = job_start(do_start, container);
	assert_int_equal(exit_of(container).status, 3);
	fake_release("Start");
	assert_job_works(start);
	assert_int_equal(container_status(container->container), CONTAINER_STOPPED);
	assert_true(process_has_started(container->process));
}

static void an_exit_overtakes_the_answer_to_its_exec(void **unused)
{
	struct subject *exec = declare_exec(run("c1", "sleep"), "exit 3");
	struct job *job;

	fake_hold_answer("Exec");
	job = job_start(do_exec, exec);
	assert_int_equal(exit_of(exec).status, 3);
	fake_release("Exec");
	assert_job_works(job);
	assert_int_equal(exec->exits, 1);
}

static void an_exit_overtakes_the_answer_to_a_pause(void **unused)
{
	struct subject *container = run("c1", "sleep");
	struct job *job;

	fake_hold_answer("Pause");
	job = job_start(do_pause, container);
	fake_await_held("Pause", 1);
	assert_works(do_kill(container, &err));
	exit_of(container);
	fake_release("Pause");
	job_wait(job);
	assert_int_equal(container_status(container->container), CONTAINER_STOPPED);
}

static void the_containers_exit_overtakes_an_exec(void **unused)
{
	struct subject *init = run("c1", "sleep"), *exec = declare_exec(init, "print ran");
	struct job *job = start_held("Exec", do_exec, exec);

	fake_exit(process_number(init->process), 0);
	exit_of(init);
	fake_release("Exec");
	assert_job_fails(job, EBUSY, "stopped");
	assert_int_equal(err.reason, BH_REASON_STOPPED);
	assert_string_equal(host_read_all(exec->streams.fd[STDOUT_FILENO]), "");
}

static void a_process_that_is_ended_during_its_exec_does_not_run_on(void **unused)
{
	struct subject *exec = declare_exec(run("c1", "sleep"), "sleep");
	bh_auto(bh_message_freep) Agent__SignalRequest *request = NULL;
	struct job *job;

	fake_hold_answer("Exec");
	job = job_start(do_exec, exec);
	fake_await_held("Exec", 1);
	process_remove(exec->process);
	fake_release("Exec");
	job_wait(job);
	request = fake_last_request("Signal");
	assert_non_null(request);
	assert_int_equal(request->process, process_number(exec->process));
	assert_int_equal(request->signal, SIGKILL);
}

static void a_container_whose_init_is_ended_during_its_creation_does_not_stay(void **unused)
{
	struct subject *container = declare("c1", "sleep", NULL);
	struct job *creation;

	fake_hold_answer("Create");
	creation = job_start(do_create, container);
	fake_await_held("Create", 1);
	assert_fails(do_kill(container, &err), EBUSY, "not been created");
	process_end(container->process);
	fake_release("Create");
	assert_true(job_wait(creation) < 0);
	container_delete(container->container);
	assert_no_container("c1");
}

static void a_delete_overtakes_the_answer_to_a_creation(void **unused)
{
	struct subject *container = declare("c1", "sleep", NULL);
	struct job *creation, *deletion;

	fake_hold_answer("Create");
	creation = job_start(do_create, container);
	fake_await_held("Create", 1);
	container_cancel(container->container);
	deletion = job_start(do_delete, container);
	fake_release("Create");
	assert_job_fails(creation, ECANCELED, "cancelled");
	job_wait(deletion);
	assert_no_container("c1");
}

static void many_execs_at_once_each_keep_their_own_output_and_status(void **unused)
{
	struct subject *init = run("c1", "sleep"), *execs[EXECS];
	struct job *jobs[EXECS];

	for (int i = 0; i < EXECS; i++)
		execs[i] = declare_exec(init, host_format("print %d; exit %d", i, i));
	for (int i = 0; i < EXECS; i++)
		jobs[i] = job_start(do_exec, execs[i]);
	for (int i = 0; i < EXECS; i++) {
		assert_job_works(jobs[i]);
		assert_int_equal(exit_of(execs[i]).status, i);
		assert_string_equal(host_read_all(execs[i]->streams.fd[STDOUT_FILENO]),
				    host_format("%d\n", i));
	}
}

static void containers_are_created_at_once_while_the_guest_boots(void **unused)
{
	struct job *jobs[RIVALS];

	fake_hold("Setup");
	assert_works(try_prepare_sandbox(NULL));
	assert_works(sandbox_start(sandbox, &err));
	for (int i = 0; i < RIVALS; i++)
		jobs[i] = job_start(do_create, declare(host_format("c%d", i), "sleep", NULL));
	fake_await_count("vm_connect", 3 * RIVALS);
	fake_release("Setup");
	for (int i = 0; i < RIVALS; i++)
		assert_job_works(jobs[i]);
	assert_int_equal(fake_container_count(), RIVALS);
}

/* Each round begins with another request, and ends with a delete, a stop or a crash. */
static void every_request_at_once_neither_hangs_nor_leaves_anything(void **unused)
{
	static request_fn *const requests[] = { do_start, do_pause, do_resume, do_update,
						do_stats, do_kill,  do_delete };

	for (size_t round = 0; round < ROUNDS; round++, start_over()) {
		struct subject *init = create("c1", "sleep", NULL),
			       *exec = declare_exec(init, "cat");
		struct subject *newcomer = declare("c2", "sleep", NULL);

		job_start(do_create, newcomer);
		job_start(do_exec, exec);
		for (size_t i = 0; i < bh_countof(requests); i++)
			job_start(requests[(round + i) % bh_countof(requests)], init);
		if (round % 3 == 1)
			job_start(do_stop_sandbox, NULL);
		if (round % 3 == 2)
			fake_crash("the guest panicked");
		job_start(do_delete, newcomer);
		job_forget_all();
		assert_true(process_wait(init->process, 0, NULL));
		process_end(exec->process);
		process_end(newcomer->process);
		assert_no_container("c1");
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(the_same_request_from_several_callers_reaches_the_guest_once),
		TEST(a_delete_overtakes_a_start),
		TEST(an_exit_overtakes_the_answer_to_its_start),
		TEST(an_exit_overtakes_the_answer_to_its_exec),
		TEST(an_exit_overtakes_the_answer_to_a_pause),
		TEST(the_containers_exit_overtakes_an_exec),
		TEST(a_process_that_is_ended_during_its_exec_does_not_run_on),
		TEST(a_container_whose_init_is_ended_during_its_creation_does_not_stay),
		TEST(a_delete_overtakes_the_answer_to_a_creation),
		TEST(many_execs_at_once_each_keep_their_own_output_and_status),
		TEST(containers_are_created_at_once_while_the_guest_boots),
		TEST(every_request_at_once_neither_hangs_nor_leaves_anything),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
