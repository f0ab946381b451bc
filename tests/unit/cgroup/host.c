/* Against the host's real cgroups, whichever version they are, beneath hack/isolate's $CGROUP. */
#include "decode.h"

#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/process.h"
#include "cgroup/attach_queue.h"
#include "cgroup/cgroup.h"
#include "cgroup/hierarchy.h"

#define NOBODY 65534
#define NO_SUCH_PID INT32_MAX
#define TENANT_BYTES (24 * BH_MIB)

/* A cgroup, and a process in it that holds some memory and is the OOM killer's first choice. */
struct fixture {
	char *path;
	char *memory_dir;
	struct cgroup *cgroup;
	pid_t pid;
	int pidfd;
};

static struct bh_err err;

static _Noreturn void be_tenant(int go_fd, int ready_fd)
{
	eventfd_t unused;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	eventfd_read(go_fd, &unused);
	if (bh_write_setting(AT_FDCWD, "/proc/self/oom_score_adj", "1000", &err) == 0 &&
	    mmap(NULL, TENANT_BYTES, PROT_READ | PROT_WRITE,
		 MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) != MAP_FAILED)
		eventfd_write(ready_fd, 1);
	for (;;)
		pause();
}

static void start(struct fixture *f, const char *name)
{
	bh_auto(bh_closep) int go_fd = eventfd(0, EFD_CLOEXEC);
	bh_auto(bh_closep) int ready_fd = eventfd(0, EFD_CLOEXEC);

	assert_non_null(getenv("CGROUP"));
	f->path = bh_format("%s/deep/%s", getenv("CGROUP"), name);
	f->memory_dir =
		bh_format(CGROUP_ROOT "%s%s", cgroup_is_unified() ? "" : "/memory", f->path);
	assert_works(cgroup_plan(&(struct cgroup_config){ f->path, name }, &f->cgroup, &err));
	f->pid = bh_clone(0, &f->pidfd);
	if (f->pid == 0)
		be_tenant(go_fd, ready_fd);
	assert_works(cgroup_add(f->cgroup, f->pid, &err));
	eventfd_write(go_fd, 1);
	assert_true(bh_wait_fd(ready_fd, POLLIN, 30000) > 0);
}

static void finish(struct fixture *f)
{
	bh_process_signal(f->pidfd, SIGKILL);
	bh_process_reap(f->pidfd);
	close(f->pidfd);
	assert_works(cgroup_remove(cgroup_record(f->cgroup), &err));
	cgroup_free(f->cgroup);
	free(f->path);
	free(f->memory_dir);
}

static void set(struct fixture *f, const char *json)
{
	bh_auto(bh_message_freep) Oci__Resources *limits =
		decode(json, &oci__resources__descriptor);

	assert_works(cgroup_set(f->cgroup, limits, &err));
}

static void assert_memory_limit(const struct fixture *f, const char *expected)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };

	assert_works(cgroupfs_read(f->memory_dir,
				   cgroup_is_unified() ? "memory.max" : "memory.limit_in_bytes",
				   &text, &err));
	assert_string_equal(bh_buf_text(&text), expected);
}

static void assert_member_everywhere(const struct fixture *f)
{
	const Cgroup__Record *record = cgroup_record(f->cgroup);
	bh_auto(bh_freep) char *pid = bh_format("%d", f->pid);

	assert_true(record->n_directories > 0);
	for (size_t i = 0; i < record->n_directories; i++)
		assert_true(cgroupfs_lists(record->directories[i], "cgroup.procs", pid));
}

static void limits_move_up_and_down(void **unused)
{
	struct fixture f;

	start(&f, "limits");
	assert_member_everywhere(&f);
	set(&f,
	    "{'memory':{'limit':67108864,'swap':67108864},'cpu':{'quota':50000,'period':100000,'cpus':'0'}}");
	set(&f, "{'memory':{'limit':134217728,'swap':134217728},'cpu':{'quota':-1,'shares':2}}");
	assert_memory_limit(&f, "134217728");
	set(&f, "{'memory':{'limit':50331648,'swap':50331648}}");
	assert_memory_limit(&f, "50331648");
	finish(&f);
}

static void record_is_enough_to_kill_and_remove(void **unused)
{
	bh_auto(bh_message_freep) Cgroup__Record *record = NULL;
	bh_auto(bh_freep) char *json = NULL;
	bh_auto(bh_freep) char *nested = NULL;
	struct fixture f;

	start(&f, "remove");
	nested = bh_format("%s/a/b", f.memory_dir);
	assert_works(bh_make_dirs(nested, 0755, &err));
	assert_works(cgroupfs_attach(nested, f.pid, &err));
	json = json_encode(cgroup_record(f.cgroup), 0);
	record = decode(json, &cgroup__record__descriptor);
	assert_works(cgroup_remove(record, &err));
	assert_int_equal(bh_process_reap(f.pidfd), 128 + SIGKILL);
	for (size_t i = 0; i < record->n_directories; i++)
		assert_int_equal(access(record->directories[i], F_OK), -1);
	finish(&f);
}

static void cgroup_of_another_is_neither_shared_nor_removed(void **unused)
{
	bh_auto(cgroup_freep) struct cgroup *second = NULL;
	struct fixture f;

	start(&f, "taken");
	assert_int_equal(cgroup_plan(&(struct cgroup_config){ f.path, "b" }, &second, &err),
			 -EBUSY);
	assert_contains(err.text, "container's cgroup is not empty");
	bh_process_signal(f.pidfd, SIGKILL);
	bh_process_reap(f.pidfd);
	assert_works(cgroup_plan(&(struct cgroup_config){ f.path, "b" }, &second, &err));
	assert_works(cgroup_remove(cgroup_record(second), &err));
	assert_int_equal(access(f.memory_dir, F_OK), 0);
	finish(&f);
}

static void path_cannot_climb_out_or_name_the_root(void **unused)
{
	bh_auto(cgroup_freep) struct cgroup *cgroup = NULL;

	assert_int_equal(cgroup_plan(&(struct cgroup_config){ "/a/../.", "a" }, &cgroup, &err),
			 -EINVAL);
	assert_works(cgroup_plan(&(struct cgroup_config){ "../../..//x/./y", "a" }, &cgroup, &err));
	assert_contains(cgroup_record(cgroup)->directories[0], CGROUP_ROOT "/");
	assert_contains(cgroup_record(cgroup)->directories[0], "/x/y");
	assert_null(strstr(cgroup_record(cgroup)->directories[0], ".."));
}

static void without_privileges_only_an_explicit_path_fails(void **unused)
{
	bh_auto(bh_freep) char *path = bh_format("%s/denied", getenv("CGROUP"));
	bh_auto(cgroup_freep) struct cgroup *none = NULL;
	bh_auto(cgroup_freep) struct cgroup *named = NULL;

	assert_int_equal(seteuid(NOBODY), 0);
	assert_works(cgroup_plan(&(struct cgroup_config){ NULL, "a" }, &none, &err));
	assert_works(cgroup_add(none, getpid(), &err));
	assert_false(cgroup_has(none, "memory"));
	assert_int_equal(cgroup_record(none)->n_directories, 0);
	assert_works(cgroup_plan(&(struct cgroup_config){ path, "a" }, &named, &err));
	assert_int_equal(cgroup_add(named, getpid(), &err), -EACCES);
	assert_works(cgroup_remove(cgroup_record(named), &err));
	assert_int_equal(seteuid(0), 0);
}

static void attach_queue_reports_at_its_close_and_is_immediate_afterwards(void **unused)
{
	struct attach_queue attach_queue = ATTACH_QUEUE_OPEN;
	struct fixture f;

	start(&f, "attach_queue");
	assert_int_equal(seteuid(NOBODY), 0);
	assert_works(attach_queue_add(&attach_queue, f.cgroup, f.pid, &err));
	assert_int_equal(attach_queue_close(&attach_queue, &err), -EACCES);
	assert_int_equal(attach_queue_add(&attach_queue, f.cgroup, f.pid, &err), -EACCES);
	assert_int_equal(seteuid(0), 0);
	assert_works(attach_queue_add(&attach_queue, f.cgroup, f.pid, &err));
	finish(&f);
}

/* As a clone of a damaged template does. */
static void a_process_that_exits_before_its_turn_is_no_failure(void **unused)
{
	struct attach_queue attach_queue = ATTACH_QUEUE_OPEN;
	struct fixture f;

	start(&f, "exits");
	assert_works(attach_queue_add(&attach_queue, f.cgroup, NO_SUCH_PID, &err));
	for (int i = 0; i < 20; i++) {
		bh_auto(bh_closep) int pidfd = -1;
		pid_t pid = bh_clone(0, &pidfd);

		if (pid == 0)
			_exit(0);
		assert_works(attach_queue_add(&attach_queue, f.cgroup, pid, &err));
		bh_process_reap(pidfd);
	}
	assert_works(attach_queue_close(&attach_queue, &err));
	finish(&f);
}

/* As the runc shim and conmon watch on v1. */
static int watch_v1(const char *dir)
{
	bh_auto(bh_freep) char *control = bh_format("%s/memory.oom_control", dir);
	bh_auto(bh_closep) int control_fd = open(control, O_RDONLY | O_CLOEXEC);
	int event_fd = eventfd(0, EFD_CLOEXEC);
	bh_auto(bh_freep) char *request = bh_format("%d %d", event_fd, control_fd);

	assert_works(cgroupfs_write(dir, "cgroup.event_control", request, &err));
	return event_fd;
}

static void staged_oom_is_seen_and_harms_nobody(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf counts = { 0 };
	bh_auto(bh_closep) int event_fd = -1;
	bool v2 = cgroup_is_unified();
	struct fixture f;

	start(&f, "oom");
	set(&f, "{'memory':{'limit':1073741824,'swap':1073741824}}");
	event_fd = v2 ? -1 : watch_v1(f.memory_dir);
	assert_works(cgroup_stage_oom(f.cgroup, &err));
	assert_true(v2 || bh_wait_fd(event_fd, POLLIN, 0) > 0);
	assert_works(cgroupfs_read(f.memory_dir, v2 ? "memory.events" : "memory.oom_control",
				   &counts, &err));
	assert_contains(bh_buf_text(&counts), "oom_kill 1");
	assert_int_equal(bh_process_await(f.pidfd, 0), -ETIMEDOUT);
	assert_false(cgroup_ran_out_of_memory(f.cgroup));
	assert_member_everywhere(&f);
	assert_memory_limit(&f, "1073741824");
	finish(&f);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(limits_move_up_and_down),
		cmocka_unit_test(record_is_enough_to_kill_and_remove),
		cmocka_unit_test(cgroup_of_another_is_neither_shared_nor_removed),
		cmocka_unit_test(path_cannot_climb_out_or_name_the_root),
		cmocka_unit_test(without_privileges_only_an_explicit_path_fails),
		cmocka_unit_test(attach_queue_reports_at_its_close_and_is_immediate_afterwards),
		cmocka_unit_test(a_process_that_exits_before_its_turn_is_no_failure),
		cmocka_unit_test(staged_oom_is_seen_and_harms_nobody),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
