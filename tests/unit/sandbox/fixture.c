#include "sandbox/fixture.h"

#include <signal.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/file.h"
#include "oci/spec.h"
#include "sandbox/internal.h"
#include "sandbox/record.h"

struct sandbox *sandbox;
struct bh_err err;
atomic_uint oom_count, end_count;

static struct subject *subjects;
static bool prepared;

static void count_oom(void *context, struct container *container)
{
	oom_count++;
}

static void count_end(void *context)
{
	end_count++;
}

static void count_exit(void *subject, const struct process_exit *exit)
{
	((struct subject *)subject)->exits++;
}

static const struct process_listener listener = { count_exit };

int set_up(void **unused)
{
	host_begin();
	oom_count = end_count = 0;
	prepared = false;
	sandbox = sandbox_new(&(struct sandbox_listener){ .oom = count_oom, .ended = count_end },
			      NULL);
	return 0;
}

static void subject_free(struct subject *subject)
{
	if (process_is_init(subject->process)) {
		container_delete(subject->container);
		process_end(subject->process);
	} else {
		process_remove(subject->process);
	}
	process_release(subject->process);
	bh_message_free((void *)subject->exec.spec);
	bh_fds_close(&subject->streams);
	free(subject);
}

int tear_down(void **unused)
{
	struct subject *subject, *next;

	fake_reset();
	sandbox_stop(sandbox);
	job_forget_all();
	LL_FOREACH_SAFE(bh_take(&subjects), subject, next)
		subject_free(subject);
	sandbox_release(sandbox);
	assert_works(sandbox_record_destroy(AT_FDCWD, &err));
	host_end();
	return 0;
}

void start_over(void)
{
	tear_down(NULL);
	set_up(NULL);
}

static Oci__Spec *load_spec(const char *bundle)
{
	bh_auto(bh_closep) int fd = open(bundle, O_PATH | O_CLOEXEC);
	Oci__Spec *spec = NULL;

	assert_works(oci_spec_load(fd, &spec, &err));
	return spec;
}

int try_prepare_sandbox(const char *more)
{
	bh_auto(bh_message_freep) Oci__Spec *spec =
		load_spec(host_bundle("sandbox", "sleep", more));
	struct sandbox_config config = {
		.id = "box", .dir = host_path("."), .spec = spec, .notice_fd = -1
	};

	prepared = true;
	assert_works(settings_load(NULL, NULL, &config.settings, &err));
	return sandbox_prepare(sandbox, &config, &err);
}

void boot(const char *more)
{
	assert_works(try_prepare_sandbox(more));
	assert_works(do_start_sandbox(NULL, &err));
}

static struct subject *subject_new(void)
{
	struct subject *subject = bh_new(struct subject);

	LL_PREPEND(subjects, subject);
	return subject;
}

struct subject *declare(const char *id, const char *script, const char *more)
{
	const char *bundle = host_bundle(id, script, host_joining(more));
	struct subject *subject;

	if (!prepared)
		boot(NULL);
	subject = subject_new();
	subject->config = (struct container_config){ .bundle = bundle, .dir = bundle };
	assert_works(container_new(sandbox, id, load_spec(bundle),
				   &(struct process_owner){ &listener, subject }, &subject->process,
				   &err));
	subject->container = process_container(subject->process);
	return subject;
}

struct subject *create(const char *id, const char *script, const char *more)
{
	struct subject *subject = declare(id, script, more);

	assert_works(do_create(subject, &err));
	return subject;
}

struct subject *run(const char *id, const char *script)
{
	struct subject *subject = create(id, script, NULL);

	assert_works(do_start(subject, &err));
	return subject;
}

struct subject *declare_exec(struct subject *container, const char *script)
{
	struct subject *subject = subject_new();

	subject->container = container->container;
	subject->exec.spec = decode(host_process_json(script), &oci__process__descriptor);
	assert_works(process_new(subject->container, NULL,
				 &(struct process_owner){ &listener, subject }, &subject->process,
				 &err));
	assert_works(process_open_streams(subject->process, &(struct process_stdio){ 0 },
					  &subject->streams, &err));
	return subject;
}

struct subject *run_exec(struct subject *container, const char *script)
{
	struct subject *subject = declare_exec(container, script);

	assert_works(do_exec(subject, &err));
	return subject;
}

int do_start_sandbox(void *unused, struct bh_err *e)
{
	return sandbox_start(sandbox, e) ?: sandbox_await_ready(sandbox, e);
}

int do_stop_sandbox(void *unused, struct bh_err *e)
{
	sandbox_stop(sandbox);
	return 0;
}

int do_create(void *argument, struct bh_err *e)
{
	struct subject *subject = argument;

	if (container_prepare(subject->container, &subject->config, e) < 0 ||
	    process_open_streams(subject->process, &(struct process_stdio){ .suspendable = true },
				 &subject->streams, e) < 0)
		return bh_err_result(e);
	return container_create(subject->container, e);
}

static struct container *container_of(void *subject)
{
	return ((struct subject *)subject)->container;
}

int do_start(void *subject, struct bh_err *e)
{
	return container_start(container_of(subject), e);
}

int do_pause(void *subject, struct bh_err *e)
{
	return container_pause(container_of(subject), e);
}

int do_resume(void *subject, struct bh_err *e)
{
	return container_resume(container_of(subject), e);
}

int do_update(void *subject, struct bh_err *e)
{
	Oci__Resources changes = OCI__RESOURCES__INIT;
	Oci__Pids pids = OCI__PIDS__INIT;

	pids.has_limit = true;
	pids.limit = 77;
	changes.pids = &pids;
	return container_update(container_of(subject), &changes, e);
}

int do_stats(void *subject, struct bh_err *e)
{
	bh_auto(bh_message_freep) Agent__ContainerStats *stats = NULL;

	return container_stats(container_of(subject), &stats, e);
}

int do_delete(void *subject, struct bh_err *e)
{
	container_delete(container_of(subject));
	return 0;
}

int do_exec(void *argument, struct bh_err *e)
{
	struct subject *subject = argument;

	return process_exec(subject->process, &subject->exec, e);
}

int do_kill(void *subject, struct bh_err *e)
{
	return process_signal(((struct subject *)subject)->process, SIGKILL, 0, e);
}

struct job *start_held(const char *call, int (*run_job)(void *, struct bh_err *), void *argument)
{
	struct job *job;

	fake_hold(call);
	job = job_start(run_job, argument);
	fake_await_held(call, 1);
	return job;
}

struct process_exit exit_of(struct subject *subject)
{
	struct process_exit exit = { 0 };

	assert_true(process_wait(subject->process, BH_FOREVER, &exit));
	return exit;
}

/* A container's folder in the share is named by its number. */
static void assert_empty_share(void)
{
	bh_auto(bh_close_dirp) DIR *share = bh_open_dir(vm_share_fd(sandbox->vm), ".");

	for (const struct dirent *entry; (entry = bh_next_entry(share));)
		if (strspn(entry->d_name, "0123456789"))
			fail_msg("the share still has /%s", entry->d_name);
}

void assert_no_container(const char *id)
{
	struct container *found;

	assert_fails(container_find(sandbox, id, &found, &err), ESRCH, id);
	assert_empty_share();
	if (!fake_is_running())
		return;
	assert_int_equal(fake_container_count(), 0);
	assert_int_equal(fake_unclaimed_stream_count(), 0);
}
