#include "vm/reaper.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/process.h"
#include "base/spawn.h"
#include "base/thread.h"
#include "jail/jail.h"
#include "protocol/vm_control.h"
#include "vm/activity.h"

#define DEBUG_LINES_MAX 2000
#define HANG_S 10
#define SAMPLE_MS 1000

enum reaper_phase {
	REAPER_STARTING,
	REAPER_RUNNING,
	REAPER_ENDED
};

struct reaper {
	pthread_t thread;
	struct reaper_process *processes; /* the caller's, while starting */
	pid_t pids[REAPER_PROCESSES_MAX];
	int pidfds[REAPER_PROCESSES_MAX];
	int log_fd;
	struct console console;

	_Atomic enum reaper_guest guest;
	struct activity sample; /* the latest, while the guest boots */
	int idle_s;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	enum reaper_phase phase;
	bool started;
	struct bh_err why;
};

static int spawn_all(struct reaper *reaper, struct bh_err *err)
{
	bh_auto(bh_closep) int write_fd = -1;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return bh_fail(err, errno, "create a pipe for the VM's log");
	reaper->log_fd = ends[0];
	write_fd = ends[1];
	bh_set_nonblocking(reaper->log_fd, true);
	for (size_t i = 0; i < REAPER_PROCESSES_MAX && reaper->processes[i].argv; i++) {
		struct reaper_process *process = &reaper->processes[i];
		const struct bh_program program = {
			.path = process->argv[0],
			.argv = process->argv,
			.fds = (int[]){ write_fd, write_fd,
					write_fd, [CONTROL_FD] = process->control_fd },
			.fd_count = CONTROL_FD + 1,
			.namespaces = JAIL_NAMESPACES,
			.new_session = true,
			.dies_with_thread = true,
		};

		process->pid = bh_spawn_program(&program, &reaper->pidfds[i], err);
		if (process->pid < 0)
			return process->pid;
		reaper->pids[i] = process->pid;
	}
	return 0;
}

/* Reads some of the processes' log, and says whether there may be more at once. */
static bool read_log(struct reaper *reaper)
{
	char data[4096];
	ssize_t got = read(reaper->log_fd, data, sizeof(data));

	if (got > 0)
		console_append(&reaper->console, data, got);
	if (got == 0)
		bh_closep(&reaper->log_fd);
	return got > 0;
}

static struct activity sample_activity(const struct reaper *reaper)
{
	struct activity total = { 0 };

	for (size_t i = 0; i < REAPER_PROCESSES_MAX && reaper->pids[i]; i++)
		activity_add(&total, reaper->pids[i]);
	return total;
}

/*
 * Watches for a boot that has stalled. Nothing in a boot waits for long, so a guest that sleeps
 * through it will never answer.
 */
static void watch_boot(struct reaper *reaper)
{
	struct activity before = reaper->sample;

	reaper->sample = sample_activity(reaper);
	reaper->idle_s = activity_was_idle(&before, &reaper->sample) ? reaper->idle_s + 1 : 0;
	if (reaper->idle_s >= HANG_S)
		reaper_kill(reaper);
}

/* Returns which process was the first. */
static size_t await_exit(struct reaper *reaper)
{
	int64_t sample_at_ms = bh_deadline_ms(SAMPLE_MS);

	for (;;) {
		struct pollfd entries[] = {
			[REAPER_VM] = { reaper->pidfds[REAPER_VM], POLLIN },
			[REAPER_QEMU] = { reaper->pidfds[REAPER_QEMU], POLLIN },
			[REAPER_PROCESSES_MAX] = { reaper->log_fd, POLLIN },
		};

		poll(entries, bh_countof(entries), bh_left_ms(sample_at_ms));
		for (size_t i = 0; i < REAPER_PROCESSES_MAX; i++)
			if (entries[i].revents)
				return i;
		read_log(reaper);
		if (bh_left_ms(sample_at_ms) != 0)
			continue;
		if (reaper->guest == REAPER_GUEST_BOOTING)
			watch_boot(reaper);
		sample_at_ms =
			reaper->guest == REAPER_GUEST_UP ? BH_FOREVER : bh_deadline_ms(SAMPLE_MS);
	}
}

static void explain(struct reaper *reaper, size_t process, int status, struct bh_err *why)
{
	const char *name = process == REAPER_QEMU ? "QEMU" : "bulkhead-vm";
	int stopped = process == REAPER_QEMU ? 0 : ENGINE_EXIT_GUEST_STOPPED;
	char panic[256];

	if (reaper->idle_s >= HANG_S)
		bh_err_set(why, EHOSTDOWN, false, "the guest hung: it did nothing for %d s",
			   HANG_S);
	else if (status == stopped &&
		 console_find(&reaper->console, "Kernel panic", panic, sizeof(panic)))
		bh_err_set(why, ESHUTDOWN, false, "the guest stopped: %s", panic);
	else if (status == stopped)
		bh_err_set(why, ESHUTDOWN, false, "the guest stopped");
	else if (status == 128 + SIGSYS)
		bh_err_set(why, EPERM, false, "%s made a system call that its jail forbids", name);
	else if (status > 128)
		bh_err_set(why, status == 128 + SIGKILL ? ECANCELED : EINTR, false,
			   "%s was killed by signal %d", name, status - 128);
	else if (status >= 0)
		bh_err_set(why, EIO, false, "%s failed with status %d", name, status);
	else
		bh_err_set(why, EIO, false, "%s ended", name); /* another thread reaped it */
}

static void reap_all(struct reaper *reaper, int statuses[static REAPER_PROCESSES_MAX])
{
	reaper_kill(reaper);
	for (size_t i = 0; i < REAPER_PROCESSES_MAX; i++)
		statuses[i] = reaper->pidfds[i] < 0 ? -ECHILD : bh_process_reap(reaper->pidfds[i]);
	while (read_log(reaper))
		continue;
}

static void enter_phase(struct reaper *reaper, enum reaper_phase phase)
{
	bh_guard(&reaper->lock);

	reaper->phase = phase;
	pthread_cond_broadcast(&reaper->changed);
}

static void *keep(void *context)
{
	struct reaper *reaper = context;
	int statuses[REAPER_PROCESSES_MAX];

	reaper->started = spawn_all(reaper, &reaper->why) == 0;
	if (reaper->started) {
		size_t first;

		enter_phase(reaper, REAPER_RUNNING);
		first = await_exit(reaper);
		reap_all(reaper, statuses);
		explain(reaper, first, statuses[first], &reaper->why);
	} else {
		reap_all(reaper, statuses);
	}
	enter_phase(reaper, REAPER_ENDED);
	return NULL;
}

static bool await_phase(struct reaper *reaper, enum reaper_phase phase, int timeout_ms)
{
	bh_guard(&reaper->lock);
	int64_t deadline_ms = bh_deadline_ms(timeout_ms);

	while (reaper->phase < phase && bh_cond_wait(&reaper->changed, &reaper->lock, deadline_ms))
		continue;
	return reaper->phase >= phase;
}

int reaper_start(struct reaper_process processes[static REAPER_PROCESSES_MAX], bool debug,
		 struct reaper **out, struct bh_err *err)
{
	struct reaper *reaper = bh_new(struct reaper);

	reaper->processes = processes;
	reaper->pidfds[REAPER_VM] = reaper->pidfds[REAPER_QEMU] = reaper->log_fd = -1;
	reaper->console.lines_left = debug ? DEBUG_LINES_MAX : 0;
	pthread_mutex_init(&reaper->console.lock, NULL);
	pthread_mutex_init(&reaper->lock, NULL);
	pthread_cond_init(&reaper->changed, NULL);
	if (bh_thread_start(&reaper->thread, keep, reaper, err) < 0) {
		free(reaper);
		return bh_err_result(err);
	}
	await_phase(reaper, REAPER_RUNNING, BH_FOREVER);
	if (!reaper->started) {
		*err = reaper->why;
		reaper_free(reaper);
		return bh_err_result(err);
	}
	*out = reaper;
	return 0;
}

struct console *reaper_console(struct reaper *reaper)
{
	return &reaper->console;
}

bool reaper_wait(struct reaper *reaper, int timeout_ms, struct bh_err *why)
{
	if (!await_phase(reaper, REAPER_ENDED, timeout_ms))
		return false;
	*why = reaper->why;
	return true;
}

void reaper_note_guest(struct reaper *reaper, enum reaper_guest guest)
{
	reaper->guest = guest;
}

int64_t reaper_starved_ms(const struct reaper *reaper)
{
	return sample_activity(reaper).starved_ns / BH_NS_PER_MS;
}

void reaper_kill(struct reaper *reaper)
{
	for (size_t i = 0; i < REAPER_PROCESSES_MAX; i++)
		if (reaper->pidfds[i] >= 0)
			bh_process_signal(reaper->pidfds[i], SIGKILL);
}

void reaper_free(struct reaper *reaper)
{
	if (!reaper)
		return;
	reaper_kill(reaper);
	pthread_join(reaper->thread, NULL);
	for (size_t i = 0; i < REAPER_PROCESSES_MAX; i++)
		bh_closep(&reaper->pidfds[i]);
	bh_closep(&reaper->log_fd);
	free(reaper);
}
