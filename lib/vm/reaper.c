#include "vm/reaper.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/process.h"
#include "base/thread.h"
#include "vm/activity.h"
#include "vm/control.h"
#include "vmm/engine.h"

#define DEBUG_LINES_MAX 2000
#define EXIT_NOT_RUN 127
#define HANG_S 10
#define SAMPLE_MS 1000

enum keeper_phase {
	KEEPER_STARTING,
	KEEPER_RUNNING,
	KEEPER_ENDED
};

struct keeper {
	pthread_t thread;
	struct keeper_process *processes; /* the caller's, while starting */
	pid_t pids[KEEPER_PROCESSES_MAX];
	int pidfds[KEEPER_PROCESSES_MAX];
	int log_fd;
	struct console console;

	_Atomic enum keeper_guest guest;
	struct activity sample; /* the latest, while the guest boots */
	int idle_s;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	enum keeper_phase phase;
	bool started;
	struct bh_err why;
};

struct birth {
	const struct keeper_process *process;
	int log_fd;
};

/* The descriptors may have any numbers, even those below 3. */
static int become(void *argument)
{
	const struct birth *birth = argument;
	const struct keeper_process *process = birth->process;
	int control_fd = fcntl(process->control_fd, F_DUPFD, CONTROL_FD + 1);
	int output_fd = fcntl(birth->log_fd, F_DUPFD, CONTROL_FD + 1);

	/* Should the parent be gone already, the process finds its socket closed. */
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || setsid() < 0 ||
	    dup2(output_fd, STDIN_FILENO) < 0 || dup2(output_fd, STDOUT_FILENO) < 0 ||
	    dup2(output_fd, STDERR_FILENO) < 0 || dup2(control_fd, CONTROL_FD) < 0 ||
	    close_range(CONTROL_FD + 1, ~0U, 0) < 0)
		return EXIT_NOT_RUN;
	bh_reset_signals();
	execve(process->argv[0], process->argv, (char *[]){ NULL });
	return EXIT_NOT_RUN;
}

static int spawn_all(struct keeper *keeper, struct bh_err *err)
{
	bh_auto(bh_closep) int write_fd = -1;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return bh_fail(err, errno, "create a pipe for the VM's log");
	keeper->log_fd = ends[0];
	write_fd = ends[1];
	bh_set_nonblocking(keeper->log_fd, true);
	for (size_t i = 0; i < KEEPER_PROCESSES_MAX && keeper->processes[i].argv; i++) {
		struct keeper_process *process = &keeper->processes[i];

		process->pid = bh_spawn(JAIL_NAMESPACES, become,
					&(struct birth){ process, write_fd }, &keeper->pidfds[i]);
		if (process->pid < 0)
			return bh_fail(err, -process->pid,
				       "create the namespaces of the VM's jail");
		keeper->pids[i] = process->pid;
	}
	return 0;
}

/* Whether there may be more at once. */
static bool read_log(struct keeper *keeper)
{
	char data[4096];
	ssize_t got = read(keeper->log_fd, data, sizeof(data));

	if (got > 0)
		console_append(&keeper->console, data, got);
	if (got == 0)
		bh_closep(&keeper->log_fd);
	return got > 0;
}

static struct activity sample_activity(const struct keeper *keeper)
{
	struct activity total = { 0 };

	for (size_t i = 0; i < KEEPER_PROCESSES_MAX && keeper->pids[i]; i++)
		activity_add(&total, keeper->pids[i]);
	return total;
}

/* Nothing in a boot waits for long, so a guest that sleeps through it will never answer. */
static void watch_boot(struct keeper *keeper)
{
	struct activity before = keeper->sample;

	keeper->sample = sample_activity(keeper);
	keeper->idle_s = activity_was_idle(&before, &keeper->sample) ? keeper->idle_s + 1 : 0;
	if (keeper->idle_s >= HANG_S)
		keeper_kill(keeper);
}

/* Returns which process was the first. */
static size_t await_exit(struct keeper *keeper)
{
	int64_t sample_at_ms = bh_deadline_ms(SAMPLE_MS);

	for (;;) {
		struct pollfd entries[] = {
			[KEEPER_VM] = { keeper->pidfds[KEEPER_VM], POLLIN },
			[KEEPER_QEMU] = { keeper->pidfds[KEEPER_QEMU], POLLIN },
			[KEEPER_PROCESSES_MAX] = { keeper->log_fd, POLLIN },
		};

		poll(entries, bh_countof(entries), bh_left_ms(sample_at_ms));
		for (size_t i = 0; i < KEEPER_PROCESSES_MAX; i++)
			if (entries[i].revents)
				return i;
		read_log(keeper);
		if (bh_left_ms(sample_at_ms) != 0)
			continue;
		if (keeper->guest == KEEPER_GUEST_BOOTING)
			watch_boot(keeper);
		sample_at_ms =
			keeper->guest == KEEPER_GUEST_UP ? BH_FOREVER : bh_deadline_ms(SAMPLE_MS);
	}
}

static void explain(struct keeper *keeper, size_t process, int status, struct bh_err *why)
{
	const char *name = process == KEEPER_QEMU ? "QEMU" : "bulkhead-vm";
	int stopped = process == KEEPER_QEMU ? 0 : ENGINE_EXIT_GUEST_STOPPED;
	char panic[256];

	if (keeper->idle_s >= HANG_S)
		bh_err_set(why, EHOSTDOWN, false, "the guest hung: it did nothing for %d s",
			   HANG_S);
	else if (status == stopped &&
		 console_find(&keeper->console, "Kernel panic", panic, sizeof(panic)))
		bh_err_set(why, ESHUTDOWN, false, "the guest stopped: %s", panic);
	else if (status == stopped)
		bh_err_set(why, ESHUTDOWN, false, "the guest stopped");
	else if (status == 128 + SIGSYS)
		bh_err_set(why, EPERM, false, "%s made a system call that its jail forbids", name);
	else if (status > 128)
		bh_err_set(why, status == 128 + SIGKILL ? ECANCELED : EINTR, false,
			   "%s was killed by signal %d", name, status - 128);
	else if (status == EXIT_NOT_RUN)
		bh_err_set(why, ENOEXEC, false, "%s could not be run", name);
	else if (status >= 0)
		bh_err_set(why, EIO, false, "%s failed with status %d", name, status);
	else
		bh_err_set(why, EIO, false, "%s ended", name); /* another thread reaped it */
}

static void reap_all(struct keeper *keeper, int statuses[static KEEPER_PROCESSES_MAX])
{
	keeper_kill(keeper);
	for (size_t i = 0; i < KEEPER_PROCESSES_MAX; i++)
		statuses[i] = keeper->pidfds[i] < 0 ? -ECHILD : bh_process_reap(keeper->pidfds[i]);
	while (read_log(keeper))
		continue;
}

static void enter_phase(struct keeper *keeper, enum keeper_phase phase)
{
	bh_guard(&keeper->lock);

	keeper->phase = phase;
	pthread_cond_broadcast(&keeper->changed);
}

static void *keep(void *context)
{
	struct keeper *keeper = context;
	int statuses[KEEPER_PROCESSES_MAX];

	keeper->started = spawn_all(keeper, &keeper->why) == 0;
	if (keeper->started) {
		size_t first;

		enter_phase(keeper, KEEPER_RUNNING);
		first = await_exit(keeper);
		reap_all(keeper, statuses);
		explain(keeper, first, statuses[first], &keeper->why);
	} else {
		reap_all(keeper, statuses);
	}
	enter_phase(keeper, KEEPER_ENDED);
	return NULL;
}

static bool await_phase(struct keeper *keeper, enum keeper_phase phase, int timeout_ms)
{
	bh_guard(&keeper->lock);
	int64_t deadline_ms = bh_deadline_ms(timeout_ms);

	while (keeper->phase < phase && bh_cond_wait(&keeper->changed, &keeper->lock, deadline_ms))
		continue;
	return keeper->phase >= phase;
}

int keeper_start(struct keeper_process processes[static KEEPER_PROCESSES_MAX], bool debug,
		 struct keeper **out, struct bh_err *err)
{
	struct keeper *keeper = bh_new(struct keeper);

	keeper->processes = processes;
	keeper->pidfds[KEEPER_VM] = keeper->pidfds[KEEPER_QEMU] = keeper->log_fd = -1;
	keeper->console.lines_left = debug ? DEBUG_LINES_MAX : 0;
	pthread_mutex_init(&keeper->console.lock, NULL);
	pthread_mutex_init(&keeper->lock, NULL);
	pthread_cond_init(&keeper->changed, NULL);
	if (bh_thread_start(&keeper->thread, keep, keeper, err) < 0) {
		free(keeper);
		return bh_err_result(err);
	}
	await_phase(keeper, KEEPER_RUNNING, BH_FOREVER);
	if (!keeper->started) {
		*err = keeper->why;
		keeper_free(keeper);
		return bh_err_result(err);
	}
	*out = keeper;
	return 0;
}

struct console *keeper_console(struct keeper *keeper)
{
	return &keeper->console;
}

bool keeper_wait(struct keeper *keeper, int timeout_ms, struct bh_err *why)
{
	if (!await_phase(keeper, KEEPER_ENDED, timeout_ms))
		return false;
	*why = keeper->why;
	return true;
}

void keeper_note_guest(struct keeper *keeper, enum keeper_guest guest)
{
	keeper->guest = guest;
}

int64_t keeper_starved_ms(const struct keeper *keeper)
{
	return sample_activity(keeper).starved_ns / BH_NS_PER_MS;
}

void keeper_kill(struct keeper *keeper)
{
	for (size_t i = 0; i < KEEPER_PROCESSES_MAX; i++)
		if (keeper->pidfds[i] >= 0)
			bh_process_signal(keeper->pidfds[i], SIGKILL);
}

void keeper_free(struct keeper *keeper)
{
	if (!keeper)
		return;
	keeper_kill(keeper);
	pthread_join(keeper->thread, NULL);
	for (size_t i = 0; i < KEEPER_PROCESSES_MAX; i++)
		bh_closep(&keeper->pidfds[i]);
	bh_closep(&keeper->log_fd);
	free(keeper);
}
