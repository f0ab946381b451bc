/* The task service, one call at a time: what it answers, what it refuses, and its events. */
#include "shim/fixture.h"

#include <signal.h>
#include <sys/stat.h>

#include "address.h"
#include "cgroup/cgroup.h"

#define KILLED (128 + SIGKILL)

static uint32_t remove_process(const char *process)
{
	return ((Task__DeleteReply *)ask("Delete", process))->exit_status;
}

static void a_task_goes_through_each_status_with_an_event_for_each(void **unused)
{
	create(POD, "print hello; sleep");
	assert_int_equal(status_of(POD), TASK__STATUS__CREATED);
	ask("Start", POD);
	assert_int_equal(status_of(POD), TASK__STATUS__RUNNING);
	await(bh_streq(host_read(POD ".out"), "hello\n"));
	ask("Pause", POD);
	assert_int_equal(status_of(POD), TASK__STATUS__PAUSED);
	ask("Resume", POD);
	assert_works(send_signal(POD, SIGTERM));
	assert_int_equal(wait_for(POD), 128 + SIGTERM);
	assert_int_equal(status_of(POD), TASK__STATUS__STOPPED);
	assert_false(fake_is_running());
	assert_int_equal(remove_process(POD), 128 + SIGTERM);
	assert_string_equal(events_of(POD), "create start paused resumed exit delete");
}

static void an_exec_keeps_its_status_until_its_delete(void **unused)
{
	run(POD, "sleep");
	assert_works(make(prepare_exec(POD, "e", "print out; exit 3", NULL), &err));
	assert_int_equal(status_of(POD "/e"), TASK__STATUS__CREATED);
	assert_fails(send_signal(POD "/e", SIGTERM), EBUSY, "not created");
	ask("Start", POD "/e");
	assert_int_equal(wait_for(POD "/e"), 3);
	assert_string_equal(host_read("e.out"), "out\n");
	assert_fails(try_ask("Start", POD "/e"), EBUSY, "twice");
	assert_int_equal(((Task__PidsReply *)ask("Pids", POD))->n_processes, 1);
	assert_int_equal(remove_process(POD "/e"), 3);
	assert_fails(try_ask("State", POD "/e"), ESRCH, "no process e");
	assert_string_equal(events_of(POD), "create start exec-added exec-started exit:e");
}

static void input_ends_only_with_close_io(void **unused)
{
	struct call *close_io = prepare("CloseIO", "{'id': '" POD "', 'input': true}");
	bh_auto(bh_closep) int fd = -1;

	assert_int_equal(mkfifo("in", 0600), 0);
	assert_works(make(
		prepare_create(POD, "cat", NULL, host_format("'input': '%s'", host_path("in"))),
		&err));
	ask("Start", POD);
	for (int writer = 0; writer < 2; writer++, bh_closep(&fd)) {
		fd = open("in", O_WRONLY | O_CLOEXEC);
		assert_int_equal(write(fd, "x", 1), 1);
		await(strlen(host_read(POD ".out")) == writer + 1U);
	}
	assert_works(make(close_io, &err));
	assert_int_equal(wait_for(POD), 0);
}

static void a_call_that_cannot_be_honoured_gets_the_code_that_callers_act_on(void **unused)
{
	static const char *const methods[] = { "Start",	 "Wait",  "State", "Kill",
					       "Delete", "Stats", "Pids" };
	struct call *malformed = prepare_exec(POD, "bad", "sleep", NULL);

	run(POD, "sleep");
	for (size_t i = 0; i < bh_countof(methods); i++)
		assert_fails(try_ask(methods[i], "nobody"), ESRCH, "nobody");
	assert_fails(make(prepare_create(POD, "sleep", NULL, NULL), &err), EEXIST, POD);
	assert_fails(try_ask("Delete", POD), EBUSY, "running");
	assert_fails(try_ask("Start", POD), EBUSY, "cannot start an already running container");
	assert_fails(try_ask("Resume", POD), EBUSY, "container not paused");
	assert_fails(send_signal(POD, 1000), EINVAL, "signal");
	((Task__ExecRequest *)malformed->request)->spec->value.len = 1;
	assert_fails(make(malformed, &err), EINVAL, "process");

	run("short", "sleep");
	assert_works(make(prepare_exec("short", "late", "sleep", NULL), &err));
	assert_fails(make(prepare_exec("short", "late", "sleep", NULL), &err), EEXIST, "late");
	assert_works(send_signal("short", SIGTERM));
	wait_for("short");
	assert_fails(try_ask("Start", "short/late"), EBUSY, "stopped");
	assert_works(send_signal("short", SIGKILL)); /* CRI-O fails a stop on any error */
	assert_fails(send_signal("short", 0), ESRCH, "finished");
	remove_process("short");
	assert_fails(try_ask("Delete", "short"), ESRCH, "short");
	assert_int_equal(status_of(POD), TASK__STATUS__RUNNING);
}

/* The tests here see errnos. containerd sees only these. */
static void each_errno_of_a_refusal_has_the_grpc_code_that_containerd_knows(void **unused)
{
	static const int codes[][2] = { { ENODEV, 2 }, { EINVAL, 3 }, { ESRCH, 5 },
					{ EEXIST, 6 }, { EBUSY, 9 },  { ENOSYS, 12 } };

	for (size_t i = 0; i < bh_countof(codes); i++) {
		Ttrpc__Status status = TTRPC__STATUS__INIT;

		bh_err_set(&err, codes[i][0], false, "refused");
		wire_status_from_error(&err, &status);
		assert_int_equal(status.code, codes[i][1]);
	}
}

static void assert_create_fails(struct call *call, int code, const char *words)
{
	assert_fails(make(call, &err), code, words);
	assert_null(strstr(host_read("/proc/self/mountinfo"), host_path("member")));
	assert_fails(try_ask("State", "member"), ESRCH, "member");
	assert_string_equal(events_of("member"), "");
}

static void a_create_that_is_refused_leaves_nothing_and_spares_the_pod(void **unused)
{
	static const struct {
		const char *fields;
		int code;
		const char *words;
	} cases[] = {
		{ "'bundle': 'relative'", EINVAL, "absolute" },
		{ "'output': 'gopher:///hole'", EINVAL, "gopher" },
		{ "'output': '/run/x.sock?streaming_id=1'", ENOSYS, "streaming" },
		{ "'rootfs': [{'type': 'tmpfs', 'source': 'tmpfs'}, {'type': 'nofs'}]", ENODEV,
		  "nofs" },
		{ "'rootfs': [{'type': 'bind', 'source': '/proc', 'options': ['bind', 'uidmap=0:1:1', 'gidmap=0:1:1']}]",
		  EINVAL, "supports idmapped mounts" },
	};
	Task__RuntimeOptions options = TASK__RUNTIME_OPTIONS__INIT;
	struct call *call;

	assert_create_fails(prepare_create("member", "sleep", NULL, NULL), EBUSY, "is not running");
	run(POD, "sleep");
	for (size_t i = 0; i < bh_countof(cases); i++)
		assert_create_fails(prepare_create("member", "sleep", NULL, cases[i].fields),
				    cases[i].code, cases[i].words);

	call = prepare_create("member", "sleep", NULL, NULL);
	options.config_body = (ProtobufCBinaryData){ 15, (uint8_t *)"Engine = \"kvm\"\n" };
	((Task__CreateRequest *)call->request)->options =
		protocol_any("runtimeoptions.v1.Options", &options);
	assert_create_fails(call, EINVAL, "Engine");

	fake_fail("Create", EIO, "it broke");
	assert_create_fails(prepare_create("member", "sleep", NULL,
					   "'rootfs': [{'type': 'tmpfs', 'source': 'tmpfs'}]"),
			    EIO, "it broke");
	run("member", "exit 4");
	assert_int_equal(wait_for("member"), 4);
}

static void a_container_that_never_started_can_be_deleted(void **unused)
{
	run(POD, "sleep");
	create("member", "print ran");
	assert_int_equal(remove_process("member"), KILLED);
	assert_string_equal(host_read("member.out"), "");
	assert_string_equal(events_of("member"), "create exit delete");
	assert_int_equal(fake_container_count(), 1);
}

static void the_delete_invocation_ends_a_member_that_containerd_gave_up_on(void **unused)
{
	const struct invocation cleanup = { "member",	       "tests", host_path("member"),
					    "/run/containerd", "",	"" };
	bh_auto(bh_closep) int stdout_fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
	bh_auto(bh_closep) int null_fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
	int result;

	run(POD, "sleep");
	run("member", "sleep");
	dup2(null_fd, STDOUT_FILENO);
	result = invocation_delete(&cleanup, &err);
	dup2(stdout_fd, STDOUT_FILENO);
	assert_works(result);
	assert_string_equal(events_of("member"), "create start exit delete");
	assert_int_equal(fake_container_count(), 1);
	assert_int_equal(status_of(POD), TASK__STATUS__RUNNING);
}

static void the_pods_end_takes_its_members_along(void **unused)
{
	run(POD, "sleep");
	run("member", "sleep");
	assert_works(send_signal(POD, SIGKILL));
	assert_int_equal(wait_for(POD), KILLED);
	assert_int_equal(wait_for("member"), KILLED);
	assert_fails(make(prepare_create("late", "sleep", NULL, NULL), &err), EBUSY,
		     "is not running");
	remove_process(POD);
	assert_int_equal(remove_process("member"), KILLED);
}

static void
a_malformed_or_oversized_frame_closes_its_connection_and_harms_no_container(void **unused)
{
	/* A frame's header is its length, its stream, its type and its flags. */
	static const struct {
		const char *bytes;
		size_t size;
	} garbage[] = {
		{ "\0\x40\0\1\0\0\0\1\1\0", 10 },
		{ "\xff\xff\xff\xff\0\0\0\1\1\0", 10 },
		{ "\0\0\0\4\0\0\0\1\1\0\xff\xff\xff\xff", 14 },
		{ "\0\0\0\0\0\0\0\1\x4d\0", 10 },
		{ "GET / HTTP/1.1\r\n\r\n", 18 },
	};
	bh_auto(bh_closep) int stalled_fd = address_connect(SHIM_SOCKET, &err);
	struct job *waiting;

	run(POD, "sleep");
	waiting = job_start(make, prepare_on("Wait", POD));
	for (size_t i = 0; i < bh_countof(garbage); i++) {
		bh_auto(bh_closep) int fd = address_connect(SHIM_SOCKET, &err);

		assert_int_equal(bh_write_all(fd, garbage[i].bytes, garbage[i].size), 0);
		assert_string_equal(host_read_all(fd), "");
	}
	assert_int_equal(bh_write_all(stalled_fd, "\0\0\0\x64\0\0\0\1\1\0half", 14), 0);
	run_exec(POD, "e", "exit 3");
	assert_int_equal(wait_for(POD "/e"), 3);
	assert_false(waiting->done);
}

static char *host_limit(const char *controller, const char *v1_file, const char *v2_file)
{
	bool v2 = cgroup_is_unified();
	char *text = host_read(host_format("/sys/fs/cgroup/%s%s/%s", v2 ? "" : controller,
					   host_cgroup(), v2 ? v2_file : v1_file));

	return strsep(&text, " \n");
}

static void the_hosts_cgroup_follows_a_pods_containers_under_a_policys_limits_too(void **unused)
{
	char *all_cpus, *pinned;

	mkdir("/etc/bulkhead/policies", 0755);
	host_write("/etc/bulkhead/policies/each.json",
		   "{'version': 1, 'limits': {'cpu_millis': 900}}");
	assert_works(make(
		prepare_create(
			POD, "sleep",
			"'annotations': {'io.bulkhead.policy': 'each', 'io.kubernetes.cri.container-type': 'sandbox'}",
			NULL),
		&err));
	ask("Start", POD);
	all_cpus = host_limit("cpuset", "cpuset.cpus", "cpuset.cpus.effective");
	pinned = host_format("'linux': {'resources': {'cpu': {'cpus': '%ld'}}}",
			     strtol(all_cpus, NULL, 10));
	assert_works(make(prepare_create("init", "exit 0", pinned, NULL), &err));
	ask("Start", "init");
	wait_for("init");
	remove_process("init");

	run("one", "sleep");
	run("two", "sleep");
	assert_string_equal(host_limit("cpuset", "cpuset.cpus", "cpuset.cpus.effective"), all_cpus);
	assert_string_equal(host_limit("cpu", "cpu.cfs_quota_us", "cpu.max"), "180000");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_task_goes_through_each_status_with_an_event_for_each),
		TEST(an_exec_keeps_its_status_until_its_delete),
		TEST(input_ends_only_with_close_io),
		TEST(a_call_that_cannot_be_honoured_gets_the_code_that_callers_act_on),
		TEST(each_errno_of_a_refusal_has_the_grpc_code_that_containerd_knows),
		TEST(a_create_that_is_refused_leaves_nothing_and_spares_the_pod),
		TEST(a_container_that_never_started_can_be_deleted),
		TEST(the_delete_invocation_ends_a_member_that_containerd_gave_up_on),
		TEST(the_pods_end_takes_its_members_along),
		TEST(a_malformed_or_oversized_frame_closes_its_connection_and_harms_no_container),
		TEST(the_hosts_cgroup_follows_a_pods_containers_under_a_policys_limits_too),
	};

	return cmocka_run_group_tests(tests, set_up_shim, NULL);
}
