/* What each status of a container allows, and a creation that fails or is cancelled. */
#include "sandbox/fixture.h"

#include <signal.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/file.h"
#include "oci/spec.h"

#define VOLUME "volumes/kubernetes.io~empty-dir/memory"

static struct subject *container_in(enum container_status status)
{
	struct subject *container = declare("c1", "sleep", NULL);

	if (status >= CONTAINER_CREATED)
		assert_works(do_create(container, &err));
	if (status >= CONTAINER_RUNNING)
		assert_works(do_start(container, &err));
	if (status == CONTAINER_PAUSED)
		assert_works(do_pause(container, &err));
	if (status == CONTAINER_STOPPED) {
		assert_works(do_kill(container, &err));
		exit_of(container);
	}
	assert_int_equal(container_status(container->container), status);
	return container;
}

static int try_exec(void *argument, struct bh_err *e)
{
	struct subject *container = argument;
	struct process *process = NULL;

	if (process_new(container->container, NULL, NULL, &process, e) < 0)
		return bh_err_result(e);
	process_remove(process);
	process_release(process);
	return do_exec(declare_exec(container, "exit 0"), e);
}

static void each_status_allows_its_own_requests_and_names_itself_to_the_rest(void **unused)
{
	enum {
		NO = -1
	};
	static const enum bh_err_reason reasons[] = { BH_REASON_CREATING, BH_REASON_CREATED,
						      BH_REASON_RUNNING, BH_REASON_PAUSED,
						      BH_REASON_STOPPED };
	static const struct {
		int (*run)(void *subject, struct bh_err *err);
		int next[5]; /* from creating, created, running, paused and stopped */
	} requests[] = {
		{ do_start, { NO, CONTAINER_RUNNING, NO, NO, NO } },
		{ do_pause, { NO, CONTAINER_PAUSED, CONTAINER_PAUSED, NO, NO } },
		{ do_resume, { NO, NO, NO, CONTAINER_RUNNING, NO } },
		{ try_exec, { NO, CONTAINER_CREATED, CONTAINER_RUNNING, NO, NO } },
		{ do_update, { NO, CONTAINER_CREATED, CONTAINER_RUNNING, CONTAINER_PAUSED, NO } },
	};

	for (size_t i = 0; i < bh_countof(requests); i++) {
		for (int status = CONTAINER_CREATING; status <= CONTAINER_STOPPED; status++) {
			struct subject *container = container_in(status);
			int next = requests[i].next[status];

			if (next == NO) {
				assert_int_equal(requests[i].run(container, &err), -EBUSY);
				assert_int_equal(err.kind, BH_ERR_CONFLICT);
				assert_int_equal(err.reason, reasons[status]);
			} else {
				assert_works(requests[i].run(container, &err));
			}
			assert_int_equal(container_status(container->container),
					 next == NO ? status : next);
			container_delete(container->container);
		}
	}
}

static void a_delete_ends_a_container_in_any_status_and_can_be_repeated(void **unused)
{
	for (int status = CONTAINER_CREATING; status <= CONTAINER_STOPPED; status++) {
		struct subject *container = container_in(status);

		container_delete(container->container);
		container_delete(container->container);
		assert_int_equal(exit_of(container).status, 128 + SIGKILL);
		assert_int_equal(container->exits, 1);
		assert_no_container("c1");
	}
	assert_true(fake_is_running());
}

static void a_resume_returns_to_the_status_before_the_pause(void **unused)
{
	struct subject *container = container_in(CONTAINER_CREATED);

	assert_works(do_pause(container, &err));
	assert_works(do_resume(container, &err));
	assert_int_equal(container_status(container->container), CONTAINER_CREATED);
	assert_false(process_has_started(container->process));
}

static void a_failed_pause_thaws_and_a_failed_resume_stays_paused(void **unused)
{
	struct subject *container = container_in(CONTAINER_RUNNING);

	fake_fail("Pause", EIO, "half frozen");
	assert_fails(do_pause(container, &err), EIO, "half frozen");
	assert_int_equal(fake_count("Resume"), 1);
	assert_int_equal(container_status(container->container), CONTAINER_RUNNING);

	assert_works(do_pause(container, &err));
	fake_fail("Resume", EIO, "still frozen");
	assert_fails(do_resume(container, &err), EIO, "still frozen");
	assert_int_equal(container_status(container->container), CONTAINER_PAUSED);
}

static void a_failed_start_kills_the_container(void **unused)
{
	static const char *const calls[] = { "Configure", "Start" };

	for (size_t i = 0; i < bh_countof(calls); i++, start_over()) {
		struct subject *container;

		boot(HOST_NETWORK);
		container = container_in(CONTAINER_CREATED);
		fake_fail(calls[i], EIO, "it broke");
		assert_fails(do_start(container, &err), EIO, "it broke");
		assert_int_equal(exit_of(container).status, 128 + SIGKILL);
		assert_false(process_has_started(container->process));
	}
}

static void a_failed_update_is_undone_in_the_guest(void **unused)
{
	struct subject *container =
		create("c1", "sleep", "'linux': {'resources': {'pids': {'limit': 5}}}");
	bh_auto(bh_message_freep) Agent__UpdateRequest *undo = NULL;

	fake_fail("Update", EINVAL, "no such limit");
	assert_fails(do_update(container, &err), EINVAL, "no such limit");
	undo = fake_last_request("Update");
	assert_int_equal(undo->resources->pids->limit, 5);
}

static void an_id_names_one_container_at_a_time(void **unused)
{
	struct subject *first = container_in(CONTAINER_CREATING);
	struct process *second;

	assert_fails(container_new(sandbox, "c1", NULL, NULL, &second, &err), EEXIST, "c1");
	assert_int_equal(err.reason, BH_REASON_ID_IN_USE);
	container_delete(first->container);
	assert_int_not_equal(process_number(create("c1", "sleep", NULL)->process),
			     process_number(first->process));
}

/* The calls that creating such a container makes, in order. */
static const char *const create_calls[] = { "Lend",   "vm_connect",	"vm_listen", "AddSocket",
					    "Create", "vm_grow_memory", "Grant" };

/* The calls from this one on belong to the last step, for which a cancel comes too late. */
#define LAST_STEP 5

/* Declares a member of a pod with a volume in memory, a socket, and a limit above the guest's. */
static struct subject *declare_demanding(void)
{
	struct subject *container;

	boot("'linux': {'resources': {'memory': {'limit': 33554432}}}");
	assert_works(bh_make_dirs(VOLUME, 0755, &err));
	assert_int_equal(mount("tmpfs", VOLUME, "tmpfs", 0, NULL), 0);
	assert_int_equal(mknod("socket", S_IFSOCK | 0600, 0), 0);
	container = declare(
		"c1", "sleep",
		host_format("'linux': {'resources': {'memory': {'limit': 1073741824}}},"
			    "'mounts': [{'type': 'bind', 'source': '%s', 'destination': '/v'},"
			    "           {'type': 'bind', 'source': '%s', 'destination': '/s'}]",
			    host_path(VOLUME), host_path("socket")));
	container->config.pod_member = true;
	return container;
}

static void assert_delete_leaves_nothing(struct subject *container)
{
	container_delete(container->container);
	process_end(container->process);
	assert_int_equal(umount(VOLUME), 0);
	assert_no_container("c1");
	assert_int_equal(fake_count("Reclaim"), 1);
	assert_int_equal(exit_of(run("next", "exit 5")).status, 5);
}

static void
a_failure_at_each_step_of_a_creation_leaves_nothing_and_spares_the_sandbox(void **unused)
{
	for (size_t i = 0; i < bh_countof(create_calls); i++, start_over()) {
		struct subject *container = declare_demanding();

		fake_fail(create_calls[i], EIO, create_calls[i]);
		assert_fails(do_create(container, &err), EIO, create_calls[i]);
		assert_delete_leaves_nothing(container);
	}
}

static void a_cancel_at_each_step_of_a_creation_leaves_nothing(void **unused)
{
	for (size_t i = 0; i < bh_countof(create_calls); i++, start_over()) {
		struct subject *container = declare_demanding();
		struct job *creation = start_held(create_calls[i], do_create, container);

		container_cancel(container->container);
		fake_release(create_calls[i]);
		if (i < LAST_STEP)
			assert_job_fails(creation, ECANCELED, "cancelled");
		else
			assert_job_works(creation);
		assert_delete_leaves_nothing(container);
		assert_int_equal(fake_count("RemoveSocket"), fake_count("AddSocket"));
	}
}

static void a_crash_at_each_step_of_a_creation_is_named_as_the_cause(void **unused)
{
	for (size_t i = 0; i < bh_countof(create_calls); i++, start_over()) {
		struct job *creation = start_held(create_calls[i], do_create, declare_demanding());

		fake_crash("the guest panicked");
		assert_job_fails(creation, EIO, "the guest panicked");
		assert_int_equal(err.kind, BH_ERR_GUEST_FAILED);
		assert_int_equal(umount(VOLUME), 0);
	}
}

static void a_stop_at_each_step_of_a_creation_ends_it(void **unused)
{
	for (size_t i = 0; i < bh_countof(create_calls); i++, start_over()) {
		struct job *creation = start_held(create_calls[i], do_create, declare_demanding());

		sandbox_stop(sandbox);
		assert_job_fails(creation, ESRCH, "the sandbox has been stopped");
		assert_int_equal(umount(VOLUME), 0);
	}
}

static void a_cancel_does_not_wait_for_the_boot(void **unused)
{
	struct subject *container;
	struct job *creation;

	fake_hold("Setup");
	assert_works(try_prepare_sandbox(NULL));
	assert_works(sandbox_start(sandbox, &err));
	container = declare("c1", "sleep", NULL);
	creation = job_start(do_create, container);
	fake_await_count("vm_connect", 3);
	container_cancel(container->container);
	assert_job_fails(creation, ECANCELED, "cancelled");
}

static void a_mount_that_is_missing_is_the_callers_fault_and_leaves_nothing(void **unused)
{
	struct subject *container =
		declare("c1", "sleep",
			"'mounts': [{'type': 'bind', 'source': '/absent', 'destination': '/v'}]");

	assert_fails(do_create(container, &err), ENOENT, "/absent");
	assert_int_equal(err.kind, BH_ERR_INVALID);
	container_delete(container->container);
	assert_no_container("c1");
}

static void a_namespace_that_is_missing_is_the_callers_fault(void **unused)
{
	struct subject *container = declare("c1", "sleep", NULL);
	Oci__Namespace *uts =
		(void *)oci_find_namespace(container_spec(container->container), "uts");

	uts->path = bh_strdup("/absent");
	assert_fails(do_create(container, &err), ENOENT, "namespace /absent");
	assert_int_equal(err.kind, BH_ERR_INVALID);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(each_status_allows_its_own_requests_and_names_itself_to_the_rest),
		TEST(a_delete_ends_a_container_in_any_status_and_can_be_repeated),
		TEST(a_resume_returns_to_the_status_before_the_pause),
		TEST(a_failed_pause_thaws_and_a_failed_resume_stays_paused),
		TEST(a_failed_start_kills_the_container),
		TEST(a_failed_update_is_undone_in_the_guest),
		TEST(an_id_names_one_container_at_a_time),
		TEST(a_failure_at_each_step_of_a_creation_leaves_nothing_and_spares_the_sandbox),
		TEST(a_cancel_at_each_step_of_a_creation_leaves_nothing),
		TEST(a_crash_at_each_step_of_a_creation_is_named_as_the_cause),
		TEST(a_stop_at_each_step_of_a_creation_ends_it),
		TEST(a_cancel_does_not_wait_for_the_boot),
		TEST(a_mount_that_is_missing_is_the_callers_fault_and_leaves_nothing),
		TEST(a_namespace_that_is_missing_is_the_callers_fault),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
