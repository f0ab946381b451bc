/* The task service under calls that overtake each other, and under a guest that hangs or dies. */
#include "shim/fixture.h"

#include <signal.h>

#define KILLED (128 + SIGKILL)
#define EXECS 12
#define ROUNDS 6
#define FLOOD_SIZE 5000

/* The host numbers a sandbox's processes from 1, in the order of their declaration. */
#define FIRST_MEMBER 2

static struct job *start_held(const char *held, struct call *call)
{
	struct job *job;

	fake_hold(held);
	job = job_start(make, call);
	fake_await_held(held, 1);
	return job;
}

/* Starts a process whose exit reaches the shim before the answer to its start does. */
static void start_and_be_overtaken(const char *held, const char *process)
{
	struct job *start;

	fake_hold_answer(held);
	start = job_start(make, prepare_on("Start", process));
	fake_await_held(held, 1);
	await(bh_streq(host_read("early.out"), "ran\n"));
	fake_await_events_taken();
	fake_release(held);
	assert_job_works(start);
	assert_int_equal(wait_for(process), 3);
}

static void no_exit_is_published_before_its_start(void **unused)
{
	run(POD, "sleep");
	create("early", "print ran; exit 3");
	start_and_be_overtaken("Start", "early");
	assert_string_equal(events_of("early"), "create start exit");

	host_write("early.out", "");
	assert_works(make(prepare_exec(POD, "early", "print ran; exit 3", NULL), &err));
	start_and_be_overtaken("Exec", POD "/early");
	assert_string_equal(events_of(POD), "create start exec-added exec-started exit:early");
}

static void an_oom_kill_and_the_execs_exits_come_before_the_containers(void **unused)
{
	run(POD, "sleep");
	run("member", "sleep");
	run_exec("member", "e", "sleep");
	fake_post(AGENT__EVENT__KIND__OOM, FIRST_MEMBER, 0);
	fake_exit(FIRST_MEMBER, KILLED);
	assert_int_equal(wait_for("member"), KILLED);
	assert_true(host_exists("member/oom"));
	assert_int_equal(status_of("member/e"), TASK__STATUS__STOPPED);
	assert_string_equal(events_of("member"),
			    "create start exec-added exec-started oom exit:e exit");
}

static void events_outlast_a_restart_of_containerd_in_order(void **unused)
{
	refuse_events(3);
	run(POD, "exit 0");
	wait_for(POD);
	ask("Delete", POD);
	assert_string_equal(events_of(POD), "create start exit delete");
}

static void a_flood_of_oom_kills_does_not_crowd_out_the_exit(void **unused)
{
	run(POD, "sleep");
	events_of(POD);
	refuse_events(UINT_MAX);
	for (int i = 0; i < FLOOD_SIZE; i++)
		fake_post(AGENT__EVENT__KIND__OOM, 1, 0);
	fake_await_events_taken();
	refuse_events(0);
	fake_exit(1, KILLED);
	wait_for(POD);
	assert_string_equal(events_of(POD), "create start oom exit");
}

static void many_execs_at_once_each_keep_their_own_output_and_status(void **unused)
{
	struct job *starts[EXECS];

	run(POD, "sleep");
	for (int i = 0; i < EXECS; i++) {
		assert_works(make(prepare_exec(POD, host_format("e%d", i),
					       host_format("print %d; exit %d", i, i), NULL),
				  &err));
		starts[i] = job_start(make, prepare_on("Start", host_format(POD "/e%d", i)));
	}
	for (int i = 0; i < EXECS; i++) {
		assert_job_works(starts[i]);
		assert_int_equal(wait_for(host_format(POD "/e%d", i)), i);
		assert_string_equal(host_read(host_format("e%d.out", i)), host_format("%d\n", i));
		job_start(make, prepare_on("Delete", host_format(POD "/e%d", i)));
	}
}

static void a_guest_that_hangs_delays_no_call_that_does_not_need_it(void **unused)
{
	static const char *const prompt[] = { "State", "Pids", "Connect", "Shutdown" };
	struct job *creation, *stats;

	run(POD, "sleep");
	creation = start_held("Create", prepare_create("member", "sleep", NULL, NULL));
	stats = start_held("Stats", prepare_on("Stats", POD));
	for (size_t i = 0; i < bh_countof(prompt); i++)
		ask(prompt[i], POD);
	assert_fails(send_signal("member", SIGKILL), ESRCH, "member");
	assert_false(creation->done || stats->done);
	fake_reset();
	assert_job_works(creation);
	assert_job_works(stats);
}

static bool is_cancelled(const char *id)
{
	bh_auto(task_releasep) struct task *task = NULL;
	bh_auto(proc_releasep) struct proc *init = NULL;

	assert_works(task_find(&shim, id, &task, &err));
	init = task_init(task);
	bh_guard(&init->base.container->lock);
	return init->base.container->cancelled;
}

static void a_delete_cancels_a_members_create_and_spares_the_pod(void **unused)
{
	struct job *creation, *deletion;

	run(POD, "sleep");
	creation = start_held("Create", prepare_create("member", "sleep", NULL, NULL));
	deletion = job_start(make, prepare_on("Delete", "member"));
	await(is_cancelled("member"));
	fake_release("Create");
	assert_job_fails(creation, ECANCELED, "cancelled");
	assert_job_fails(deletion, ESRCH, "member");
	assert_int_equal(fake_container_count(), 1);
	assert_string_equal(events_of("member"), "");
}

static void a_delete_cancels_a_pods_create_without_the_guests_help(void **unused)
{
	static const char *const held[] = { "vm_connect", "Setup", "Create" };

	for (size_t i = 0; i < bh_countof(held); i++, start_over()) {
		struct job *creation =
			start_held(held[i], prepare_create(POD, "sleep", NULL, NULL));

		assert_fails(try_ask("Delete", POD), ESRCH, POD);
		assert_job_fails(creation, ECANCELED, "cancelled");
		assert_false(fake_is_running());
	}
}

static void a_guest_that_dies_ends_its_tasks_with_a_failure_and_a_message(void **unused)
{
	static const char *const processes[][2] = { { "member/e", "e.out" },
						    { "member", "member.out" },
						    { POD, POD ".out" } };

	run(POD, "sleep");
	run("member", "sleep");
	run_exec("member", "e", "sleep");
	fake_crash("the guest panicked");
	wait_for("member");
	ask("Stats", "member"); /* as containerd does after an exit */
	for (size_t i = 0; i < bh_countof(processes); i++) {
		assert_int_equal(wait_for(processes[i][0]), 255);
		assert_contains(host_read(processes[i][1]), "bulkhead: the guest panicked");
		ask("Delete", processes[i][0]);
	}
}

/* Kills a process whose guest ignores that. */
static void kill_unheard(const char *process)
{
	struct call *call = prepare("Kill", "{'id': '%s', 'signal': %d}", process, SIGKILL);
	unsigned count = fake_count("Signal");
	struct job *job = job_start(make, call);

	fake_await_count("Signal", count + 1);
	fake_skip_time(5000);
	assert_job_works(job);
	assert_int_equal(wait_for(process), KILLED);
}

static void the_pods_end_ends_its_guest_even_one_that_never_answers_a_checkpoint(void **unused)
{
	struct job *dump;

	run(POD, "sleep");
	run("member", "sleep");
	fake_allow_skips();
	fake_hold("Signal");
	dump = start_held("Dump", prepare("Checkpoint", "{'id': 'member', 'path': '%s'}",
					  host_path("image")));
	kill_unheard("member");
	assert_true(fake_is_running());
	kill_unheard(POD);
	assert_false(fake_is_running());
	assert_true(job_wait(dump) < 0);
	ask("Delete", "member");
	ask("Delete", POD);
}

static void an_agent_that_refuses_to_delete_a_member_loses_the_pod(void **unused)
{
	run(POD, "sleep");
	run("member", "sleep");
	assert_works(send_signal("member", SIGKILL));
	assert_int_equal(wait_for("member"), KILLED);
	fake_fail("Delete", EIO, "the container stays");
	ask("Delete", "member");
	assert_int_equal(wait_for(POD), KILLED);
	assert_false(fake_is_running());
}

/* Each round begins with another call. A task that is listed has had one exit before its delete. */
static void every_call_at_once_neither_hangs_nor_disorders_the_events(void **unused)
{
	static const char *const calls[][2] = {
		{ "Start", "member" },	{ "Start", "member/e" },  { "Pause", "member" },
		{ "Resume", "member" }, { "Delete", "member/e" }, { "Delete", "member" },
		{ "Pids", "member" },	{ "State", "member/e" },  { "Stats", "member" },
		{ "Wait", "member/e" }, { "Dismiss", "member" },
	};

	for (size_t round = 0; round < ROUNDS; round++, start_over()) {
		const char *events;

		run(POD, "sleep");
		create("member", "sleep");
		assert_works(make(prepare_exec("member", "e", "sleep", NULL), &err));
		for (size_t i = 0; i < bh_countof(calls); i++) {
			const char *const *call = calls[(2 * round + i) % bh_countof(calls)];

			job_start(make, prepare_on(call[0], call[1]));
		}
		job_forget_all();
		events = events_of("member");
		assert_contains(events, " exit delete");
		assert_string_equal(strstr(events, " exit "), " exit delete");
		assert_int_equal(fake_container_count(), 1);
	}
}

static void the_background_job_of_a_deleted_exec_cannot_hold_up_a_delete(void **unused)
{
	struct call *exec;
	struct job *deletion;

	run(POD, "sleep");
	run("member", "sleep");
	exec = prepare_exec("member", "e", "sleep", NULL);
	*((Task__ExecRequest *)exec->request)->output = '\0'; /* so its Delete spares the job */
	assert_works(make(exec, &err));
	ask("Start", "member/e");
	fake_exit_with_background_job(FIRST_MEMBER + 1);
	assert_int_equal(wait_for("member/e"), 0);
	ask("Delete", "member/e");

	fake_exit(FIRST_MEMBER, 0);
	wait_for("member");
	deletion = job_start(make, prepare_on("Delete", "member"));
	await(deletion->done);
	assert_job_works(deletion);
	assert_true(fake_is_running());
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(no_exit_is_published_before_its_start),
		TEST(an_oom_kill_and_the_execs_exits_come_before_the_containers),
		TEST(events_outlast_a_restart_of_containerd_in_order),
		TEST(a_flood_of_oom_kills_does_not_crowd_out_the_exit),
		TEST(many_execs_at_once_each_keep_their_own_output_and_status),
		TEST(a_guest_that_hangs_delays_no_call_that_does_not_need_it),
		TEST(a_delete_cancels_a_members_create_and_spares_the_pod),
		TEST(a_delete_cancels_a_pods_create_without_the_guests_help),
		TEST(a_guest_that_dies_ends_its_tasks_with_a_failure_and_a_message),
		TEST(the_pods_end_ends_its_guest_even_one_that_never_answers_a_checkpoint),
		TEST(an_agent_that_refuses_to_delete_a_member_loses_the_pod),
		TEST(every_call_at_once_neither_hangs_nor_disorders_the_events),
		TEST(the_background_job_of_a_deleted_exec_cannot_hold_up_a_delete),
	};

	return cmocka_run_group_tests(tests, set_up_shim, NULL);
}
