/* runc's commands as the supervisor serves them: a record, hooks, and real stand-ins. */
#include "supervisor/fixture.h"

#include <signal.h>

#include "base/file.h"
#include "base/process.h"
#include "runc/standin.h"
#include "runc/state.h"

#define RIVALS 4

/* A stand-in, with a pipe for its stdout and stderr. */
struct program {
	struct standin standin;
	int output_fd;
	void *request;
};

static struct program programs[4];
static size_t program_count;

static struct program *spawn(void *request, const Oci__Process *process)
{
	bh_auto(bh_closep) int null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
	struct program *program = &programs[program_count++];
	int ends[2];

	assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
	*program = (struct program){ STANDIN_NONE, ends[0], request };
	assert_works(standin_spawn((int[]){ null_fd, ends[1], ends[1] }, process, &program->standin,
				   &err));
	close(ends[1]);
	return program;
}

void release_test(void)
{
	while (program_count > 0) {
		struct program *program = &programs[--program_count];

		standin_abandon(&program->standin);
		close(program->output_fd);
		bh_message_free(program->request);
	}
}

static struct program *prepare(const char *script, const char *more)
{
	char *bundle = host_bundle("bundle", script, more);
	Supervisor__V1__CreateRequest *request = decode(
		host_format(
			"{'sandbox': %s, 'bundle': '%s', 'standinPid': 0, 'joinedOutput': true}",
			config_json(bundle, NULL), bundle),
		&supervisor__v1__create_request__descriptor);
	struct program *init = spawn(request, request->sandbox->spec->process);

	request->standin_pid = init->standin.pid;
	return init;
}

static int do_create(void *argument, struct bh_err *e)
{
	struct program *init = argument;
	bh_auto(bh_closep) int link_fd = bh_take_fd(&init->standin.link_fd);

	return supervisor_call(dir_fd, "Create", init->request,
			       &(struct bh_fds){ 2, { link_fd, init->standin.pidfd } }, NULL, e);
}

/* Calls a method whose request is empty. */
static int do_call(void *method, struct bh_err *e)
{
	return supervisor_call(dir_fd, method, NULL, NULL, NULL, e);
}

static int ask(const char *method)
{
	return do_call((void *)method, &err);
}

static int do_kill(void *unused, struct bh_err *e)
{
	Supervisor__V1__KillRequest request = SUPERVISOR__V1__KILL_REQUEST__INIT;

	request.signal = SIGKILL;
	return supervisor_call(dir_fd, "Kill", &request, NULL, NULL, e);
}

static struct program *run(const char *script, const char *more)
{
	struct program *init = prepare(script, more);

	assert_works(do_create(init, &err));
	assert_works(ask("Start"));
	return init;
}

static struct program *prepare_exec(const char *script)
{
	Supervisor__V1__ExecRequest *request =
		decode(host_format("{'process': %s, 'standinPid': 0, 'joinedOutput': true}",
				   host_process_json(script)),
		       &supervisor__v1__exec_request__descriptor);
	struct program *exec = spawn(request, request->process);

	request->standin_pid = exec->standin.pid;
	return exec;
}

static int do_exec(void *argument, struct bh_err *e)
{
	struct program *exec = argument;
	bh_auto(bh_closep) int link_fd = bh_take_fd(&exec->standin.link_fd);

	return supervisor_call(dir_fd, "Exec", exec->request, &(struct bh_fds){ 1, { link_fd } },
			       NULL, e);
}

static int status_of(struct program *program)
{
	return bh_process_reap(program->standin.pidfd);
}

static const char *recorded_status(void)
{
	bh_auto(state_freep) struct state *state = NULL;

	assert_works(state_load(host_path("state"), "c1", &state, &err));
	return container_status_name(state_status(state));
}

/* Does what `delete --force` does, once the supervisor has ended. */
static void assert_deletable(void)
{
	bh_auto(state_freep) struct state *state = NULL;

	await_supervisor_end();
	assert_works(state_load(host_path("state"), "c1", &state, &err));
	assert_works(state_destroy(state, &err));
	assert_false(host_exists(FOLDER));
}

static void assert_nothing_left(struct program *init)
{
	await_supervisor_end();
	assert_int_not_equal(status_of(init), 0);
	assert_false(fake_is_running());
	assert_false(host_exists(FOLDER));
}

static void the_record_follows_the_status_and_outlasts_the_supervisor(void **unused)
{
	struct program *init = prepare("print hello; sleep", NULL);

	assert_works(do_create(init, &err));
	assert_string_equal(recorded_status(), "created");
	assert_works(ask("Start"));
	assert_string_equal(recorded_status(), "running");
	assert_string_equal(host_read_some(init->output_fd, 6), "hello\n");
	assert_works(ask("Pause"));
	assert_string_equal(recorded_status(), "paused");
	assert_works(ask("Resume"));
	assert_string_equal(recorded_status(), "running");

	fake_exit(1, 3);
	assert_int_equal(status_of(init), 3);
	await_supervisor_end();
	assert_string_equal(recorded_status(), "stopped");
	assert_fails(ask("Start"), ESRCH, "stopped");
	assert_deletable();
}

static void a_stand_in_passes_on_signals_and_takes_its_process_along(void **unused)
{
	struct program *init = run("sleep", NULL);
	struct program *signalled = prepare_exec("sleep"), *killed = prepare_exec("sleep");
	bh_auto(bh_message_freep) Agent__SignalRequest *request = NULL;

	assert_works(do_exec(signalled, &err));
	assert_works(do_exec(killed, &err));
	bh_process_signal(signalled->standin.pidfd, SIGTERM);
	assert_int_equal(status_of(signalled), 128 + SIGTERM);
	bh_process_signal(killed->standin.pidfd, SIGKILL);
	fake_await_count("Signal", 2);
	request = fake_last_request("Signal");
	assert_int_equal(request->signal, SIGKILL);
	assert_string_equal(recorded_status(), "running");

	bh_process_signal(init->standin.pidfd, SIGKILL);
	assert_deletable();
	assert_false(fake_is_running());
}

static void all_output_arrives_though_its_reader_comes_after_the_exit(void **unused)
{
	struct program *init = run("fill 100000; exit 3", NULL);

	fake_await_events_taken();
	assert_int_equal(strlen(host_read_all(init->output_fd)), 100000);
	assert_int_equal(status_of(init), 3);
}

static const char *const create_calls[] = { "vm_launch", "vm_connect", "Setup", "Create" };

static void a_failure_at_each_step_of_a_create_leaves_nothing(void **unused)
{
	for (size_t i = 0; i < bh_countof(create_calls); i++, start_over()) {
		struct program *init = prepare("sleep", NULL);

		fake_fail(create_calls[i], EIO, "it broke");
		assert_fails(do_create(init, &err), EIO, "it broke");
		assert_int_equal(err.reason, BH_REASON_LAUNCH_FAILED);
		assert_nothing_left(init);
		assert_string_equal(host_read_all(init->output_fd), "");
	}
}

static void the_death_of_the_caller_or_the_stand_in_cancels_each_step_of_a_create(void **unused)
{
	for (size_t i = 0; i < 2 * bh_countof(create_calls); i++, start_over()) {
		const char *call = create_calls[i / 2];
		struct program *init = prepare("sleep", NULL);
		struct job *creation;

		fake_hold(call);
		creation = job_start(do_create, init);
		fake_await_held(call, 1);
		if (i % 2)
			bh_process_signal(init->standin.pidfd, SIGKILL);
		else
			kill_caller();
		bh_process_await(init->standin.pidfd, PATIENCE_MS);
		if (bh_streq(call, "vm_launch")) /* which nothing interrupts */
			fake_release(call);
		assert_true(job_wait(creation) < 0);
		assert_nothing_left(init);
	}
}

static void a_container_outlives_its_caller_only_once_it_has_started(void **unused)
{
	struct program *init = prepare("sleep", NULL);

	assert_works(do_create(init, &err));
	kill_caller();
	assert_nothing_left(init);

	start_over();
	run("sleep", NULL);
	kill_caller();
	assert_works(ask("Pause"));
	assert_true(supervisor_is_running());
}

static void a_kill_during_the_create_waits_for_it(void **unused)
{
	struct program *init = prepare("sleep", NULL);
	struct job *creation, *killing;

	fake_hold("Create");
	creation = job_start(do_create, init);
	fake_await_held("Create", 1);
	assert_string_equal(recorded_status(), "creating");
	killing = job_start(do_kill, NULL);
	fake_release("Create");
	assert_job_works(creation);
	assert_job_works(killing);
	assert_int_equal(status_of(init), 128 + SIGKILL);
}

static void racing_commands_have_one_winner(void **unused)
{
	static const char *const methods[][2] = { { "Start", "running" },
						  { "Pause", "paused" },
						  { "Resume", "running" } };

	assert_works(do_create(prepare("sleep", NULL), &err));
	for (size_t m = 0; m < bh_countof(methods); m++) {
		struct job *jobs[RIVALS];
		int winners = 0;

		for (size_t i = 0; i < RIVALS; i++)
			jobs[i] = job_start(do_call, (void *)methods[m][0]);
		for (size_t i = 0; i < RIVALS; i++)
			winners += job_wait(jobs[i]) == 0;
		assert_int_equal(winners, 1);
		assert_string_equal(recorded_status(), methods[m][1]);
	}
}

/* This takes seconds: the stand-in waits for the last output by a clock that no test can move. */
static void an_agent_that_stalls_in_mid_frame_cannot_hold_off_sigkill(void **unused)
{
	struct program *init = run("sleep", NULL);
	struct job *killing;

	fake_allow_skips();
	fake_await_events_taken();
	fake_send_bytes("\0\x3f\0\0\0\0\0\1\2\0half", 14);
	fake_hold("Signal");
	killing = job_start(do_kill, NULL);
	fake_await_held("Signal", 1);
	assert_string_equal(recorded_status(), "running");
	fake_skip_time(5000);
	assert_job_works(killing);
	assert_int_equal(status_of(init), 128 + SIGKILL);
	assert_deletable();
}

static void the_stand_ins_death_ends_a_start_or_an_exec_that_is_never_answered(void **unused)
{
	for (int exec = 0; exec < 2; exec++, start_over()) {
		const char *call = exec ? "Exec" : "Start";
		struct program *init = prepare("sleep", NULL);
		struct job *job;

		assert_works(do_create(init, &err));
		fake_allow_skips();
		fake_hold(call);
		fake_hold("Signal");
		job = exec ? job_start(do_exec, prepare_exec("sleep"))
			   : job_start(do_call, "Start");
		fake_await_held(call, 1);
		bh_process_signal(init->standin.pidfd, SIGKILL);
		assert_true(job_outwait(job) < 0);
		assert_deletable();
	}
}

static void a_crash_ends_every_stand_in_with_a_failure_and_a_message(void **unused)
{
	struct program *both[] = { run("sleep", NULL), prepare_exec("sleep") };

	assert_works(do_exec(both[1], &err));
	fake_crash("the guest panicked");
	for (size_t i = 0; i < bh_countof(both); i++) {
		assert_int_equal(status_of(both[i]), 255);
		assert_contains(host_read_all(both[i]->output_fd), "bulkhead: the guest panicked");
	}
	assert_deletable();
}

static void an_agent_that_breaks_the_protocol_ends_its_container_with_a_message(void **unused)
{
	for (int garbage = 0; garbage < 2; garbage++, start_over()) {
		struct program *init = run("sleep", NULL);

		fake_allow_skips();
		fake_await_events_taken();
		if (garbage)
			fake_send_bytes("\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff", 10);
		else
			fake_disconnect();
		while (fake_is_running()) {
			fake_skip_time(100);
			usleep(1000);
		}
		assert_contains(host_read_all(init->output_fd), "bulkhead: ");
		assert_int_equal(status_of(init), 255);
		assert_string_equal(recorded_status(), "stopped");
		assert_deletable();
	}
}

static void an_exit_status_out_of_range_is_no_success_of_the_stand_in(void **unused)
{
	struct program *init = run("sleep", NULL);

	fake_post(AGENT__EVENT__KIND__EXIT, 1, 256);
	fake_await_events_taken();
	fake_exit(1, 0);
	assert_int_equal(status_of(init), 255);
}

/* Returns a spec's member with a hook of that kind, and a poststop hook that leaves a file. */
static char *hooks_json(const char *kind, const char *commands, const char *more)
{
	host_write_script("hook", commands);
	host_write_script("last", host_format(": >%s", host_path("stopped")));
	return host_format("'hooks': {'%s': [{'path': '%s'%s}], 'poststop': [{'path': '%s'}]}",
			   kind, host_path("hook"), more, host_path("last"));
}

static void a_hook_that_fails_fails_the_create_and_poststop_still_runs(void **unused)
{
	static const char *const kinds[] = { "prestart", "createRuntime", "createContainer" };

	for (size_t i = 0; i < bh_countof(kinds); i++, start_over()) {
		struct program *init =
			prepare("sleep", hooks_json(kinds[i], "echo it broke >&2; exit 3", ""));

		assert_true(do_create(init, &err) < 0);
		assert_contains(err.text, "it broke");
		assert_nothing_left(init);
		assert_true(host_exists("stopped"));
		assert_int_equal(fake_count("Create"), 0);
	}
}

static void a_hook_is_killed_by_its_timeout_or_by_a_cancel(void **unused)
{
	for (int cancel = 0; cancel < 2; cancel++, start_over()) {
		char *commands = host_format(": >%s; exec sleep 100000", host_path("began"));
		struct program *init = prepare(
			"sleep", hooks_json("prestart", commands, cancel ? "" : ", 'timeout': 1"));
		struct job *creation = job_start(do_create, init);

		if (cancel) {
			await(host_exists("began"));
			kill_caller();
		}
		assert_true(job_wait(creation) < 0);
		assert_contains(creation->err.text, cancel ? "cancelled" : "timeout");
		assert_nothing_left(init);
		assert_true(host_exists("stopped"));
		assert_int_equal(fake_count("Create"), 0);
	}
}

static void a_crash_during_a_hook_is_not_taken_for_a_cancel(void **unused)
{
	char *commands = host_format(": >%s; exec sleep 100000", host_path("began"));
	struct program *init = prepare("sleep", hooks_json("prestart", commands, ""));
	struct job *creation = job_start(do_create, init);

	await(host_exists("began"));
	fake_crash("the guest panicked");
	assert_job_fails(creation, EIO, "the guest panicked");
	assert_int_equal(err.reason, BH_REASON_LAUNCH_FAILED);
	await_supervisor_end();
	assert_false(host_exists(FOLDER));
}

static void a_poststart_hook_that_fails_kills_the_container(void **unused)
{
	struct program *init = prepare("sleep", hooks_json("poststart", "exit 3", ""));

	assert_works(do_create(init, &err));
	assert_true(ask("Start") < 0);
	assert_contains(err.text, "poststart");
	assert_int_equal(status_of(init), 128 + SIGKILL);
	assert_deletable();
	assert_true(host_exists("stopped"));
}

/* Its exit would cancel the create, and the caller would never learn the cause. */
static void a_stand_in_that_cannot_start_says_why_and_waits_to_be_ended(void **unused)
{
	struct program *init = prepare("sleep", NULL);
	struct standin_message message;

	assert_int_equal(standin_send(init->standin.link_fd, STANDIN_ATTACH, 0, NULL, NULL), 0);
	assert_true(standin_receive(init->standin.link_fd, &message, NULL));
	assert_contains(message.text, "descriptors");
	assert_int_equal(bh_process_await(init->standin.pidfd, 200), -ETIMEDOUT);
	bh_closep(&init->standin.link_fd);
	assert_int_equal(status_of(init), STANDIN_FAILURE_STATUS);
}

static void the_guest_creates_the_container_while_the_stand_in_enters_its_jail(void **unused)
{
	struct program *init = prepare("sleep", NULL);
	struct job *creation;

	bh_process_signal(init->standin.pidfd, SIGSTOP);
	creation = job_start(do_create, init);
	fake_await_count("Create", 1);
	assert_false(creation->done);
	bh_process_signal(init->standin.pidfd, SIGCONT);
	assert_job_works(creation);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(the_record_follows_the_status_and_outlasts_the_supervisor),
		TEST(a_stand_in_passes_on_signals_and_takes_its_process_along),
		TEST(all_output_arrives_though_its_reader_comes_after_the_exit),
		TEST(a_failure_at_each_step_of_a_create_leaves_nothing),
		TEST(the_death_of_the_caller_or_the_stand_in_cancels_each_step_of_a_create),
		TEST(a_container_outlives_its_caller_only_once_it_has_started),
		TEST(a_kill_during_the_create_waits_for_it),
		TEST(racing_commands_have_one_winner),
		TEST(an_agent_that_stalls_in_mid_frame_cannot_hold_off_sigkill),
		TEST(the_stand_ins_death_ends_a_start_or_an_exec_that_is_never_answered),
		TEST(a_crash_ends_every_stand_in_with_a_failure_and_a_message),
		TEST(an_agent_that_breaks_the_protocol_ends_its_container_with_a_message),
		TEST(an_exit_status_out_of_range_is_no_success_of_the_stand_in),
		TEST(a_hook_that_fails_fails_the_create_and_poststop_still_runs),
		TEST(a_hook_is_killed_by_its_timeout_or_by_a_cancel),
		TEST(a_crash_during_a_hook_is_not_taken_for_a_cancel),
		TEST(a_poststart_hook_that_fails_kills_the_container),
		TEST(a_stand_in_that_cannot_start_says_why_and_waits_to_be_ended),
		TEST(the_guest_creates_the_container_while_the_stand_in_enters_its_jail),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
