#include "check/trial.h"

#include <link.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/spawn.h"
#include "json/json.h"
#include "rootless.h"
#include "runc/state.h"

#define STATE_DIR "state"
#define SETTINGS_FILE "settings.json"
#define LOG_MAX_BYTES 1900 /* it must fit in an error */
#define WARNING_MARK "level=warning msg=\""
#define PROGRAM_MAX_BYTES (256 * BH_MIB)
#define ORPHAN_WAIT_MS 10000
#define ORPHAN_POLL_MS 5

static const int ending_signals[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM };

/* Commands */

/* Starts bulkhead with these words, on the trial's own state and settings. */
static pid_t spawn_command(const struct trial *trial, const char *const *words,
			   const int stdio[static 3], int *pidfd, struct bh_err *err)
{
	bh_auto(bh_freep) char *root = bh_format("--root=%s/" STATE_DIR, trial->dir);
	char **argv = NULL;
	size_t count = 0;
	pid_t pid;

	bh_strings_add(&argv, &count, "bulkhead");
	bh_strings_add(&argv, &count, root);
	bh_strings_add(&argv, &count, "--config=" SETTINGS_FILE);
	bh_strings_add(&argv, &count, "--engine");
	bh_strings_add(&argv, &count, vm_engine_name(trial->engine));
	if (trial->globals->systemd_cgroup)
		bh_strings_add(&argv, &count, "--systemd-cgroup");
	do
		bh_strings_add(&argv, &count, *words);
	while (*words++);
	pid = bh_spawn_program(&(struct bh_program){ "/proc/self/exe", argv, environ, stdio, 3 },
			       pidfd, err);
	while (count > 0)
		free(argv[--count]);
	free(argv);
	return pid;
}

int trial_start(const struct trial *trial, const char *const *words, struct trial_command *out,
		struct bh_err *err)
{
	bh_auto(bh_fds_close) struct bh_fds fds = { 5, { -1, -1, -1, -1, -1 } };
	int *input = &fds.fd[0], *output = &fds.fd[2], *log_fd = &fds.fd[4];
	int pidfd = -1;

	*log_fd = memfd_create("log", MFD_CLOEXEC);
	if (*log_fd < 0 || fcntl(*log_fd, F_SETFL, O_APPEND) < 0 || pipe2(input, O_CLOEXEC) < 0 ||
	    pipe2(output, O_CLOEXEC) < 0)
		return bh_fail(err, errno, "make the streams of bulkhead %s", words[0]);
	if (spawn_command(trial, words, (int[]){ input[0], output[1], *log_fd }, &pidfd, err) < 0)
		return bh_wrap(err, "start bulkhead %s", words[0]);
	*out = (struct trial_command){ pidfd, bh_take_fd(&input[1]), bh_take_fd(&output[0]),
				       bh_take_fd(log_fd) };
	return 0;
}

bool trial_is_cancelled(const struct trial *trial)
{
	return bh_wait_fd(trial->parent_fd, POLLIN, 0) > 0;
}

int trial_wait(const struct trial *trial, int fd, short events, struct bh_err *err)
{
	/* A start may wait for a template, and then boot. Its own error is better than ours. */
	int timeout_s = (int)trial->settings->file->boot_timeout_s * 2 + 30;
	struct pollfd entries[] = { { trial->parent_fd, POLLIN }, { fd, events } };

	if (TEMP_FAILURE_RETRY(poll(entries, bh_countof(entries), timeout_s * 1000)) <= 0)
		return bh_refuse(err, ETIMEDOUT, "nothing happened for %d s", timeout_s);
	return entries[0].revents ? bh_refuse(err, ECANCELED, "interrupted") : 0;
}

/* Reads the end of the log, which may hold a guest's words. */
static void read_log(const struct trial_command *command, char *out, size_t size)
{
	off_t end = lseek(command->log_fd, 0, SEEK_END);
	ssize_t got = pread(command->log_fd, out, size - 1, bh_max(end - (off_t)size + 1, 0));

	while (got > 0 && out[got - 1] == '\n')
		got--;
	out[bh_max(got, 0)] = '\0';
	bh_defang(out);
}

char *trial_warning(const struct trial_command *command)
{
	char log[8 * BH_KIB];
	const char *text;

	read_log(command, log, sizeof(log));
	text = strstr(log, WARNING_MARK);
	if (!text)
		return NULL;
	text += strlen(WARNING_MARK);
	return bh_format("%.*s", (int)strcspn(text, "\n") - 1, text);
}

int trial_finish(const struct trial *trial, struct trial_command *command, struct bh_err *err)
{
	const char *message;
	char log[8 * BH_KIB];
	int status;

	bh_closep(&command->input_fd);
	if (trial_wait(trial, command->pidfd, POLLIN, err) < 0)
		return bh_err_result(err);
	status = bh_process_reap(command->pidfd);
	bh_closep(&command->pidfd);
	if (status == 0)
		return 0;
	read_log(command, log, sizeof(log));
	message = strstr(log, "\nbulkhead: ");
	message = message ? message + 1 : log;
	if (!*message)
		return bh_refuse(err, EIO, "it ended with status %d", status);
	return bh_refuse(err, EIO, "%.*s", LOG_MAX_BYTES,
			 bh_skip_prefix(message, "bulkhead: ") ?: message);
}

void trial_command_close(struct trial_command *command)
{
	if (command->pidfd >= 0 && bh_process_signal(command->pidfd, SIGKILL) == 0)
		bh_process_reap(command->pidfd);
	bh_closep(&command->pidfd);
	bh_closep(&command->input_fd);
	bh_closep(&command->output_fd);
	bh_closep(&command->log_fd);
}

int trial_do(const struct trial *trial, const char *const *words, struct bh_err *err)
{
	bh_auto(trial_command_close) struct trial_command command = TRIAL_COMMAND_NONE;

	return trial_start(trial, words, &command, err) ?: trial_finish(trial, &command, err);
}

/* The folder */

static int copy_program(const char *source, const char *target, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf content = { 0 };
	bh_auto(bh_freep) char *path = bh_format(TRIAL_ROOTFS "/%s", target);
	bh_auto(bh_freep) char *parent = bh_format("%.*s", (int)(strrchr(path, '/') - path), path);

	if (bh_read_file(AT_FDCWD, source, PROGRAM_MAX_BYTES, &content, err) < 0 ||
	    bh_make_dirs(parent, 0755, err) < 0)
		return bh_err_result(err);
	return bh_replace_file(AT_FDCWD, path, content.data, content.size, 0755, err);
}

/*
 * Copies one of our libraries into the root: the dynamic linker to its own path, and the rest to
 * /lib.
 */
static int copy_library(struct dl_phdr_info *library, size_t size, void *err)
{
	const char *path = library->dlpi_name;
	bh_auto(bh_freep) char *in_lib = bh_format("lib/%s", basename(path));

	if (path[0] != '/') /* our own program, or the vDSO */
		return 0;
	return copy_program(path, library->dlpi_addr == getauxval(AT_BASE) ? path + 1 : in_lib,
			    err);
}

/* Makes a root of the guest's program and our own libraries, which are all that it needs. */
static int make_rootfs(const struct settings *settings, struct bh_err *err)
{
	bh_auto(bh_freep) char *program = bh_format("%s/" TRIAL_PROGRAM, settings->libexec_dir);

	return copy_program(program, TRIAL_PROGRAM, err) ?: dl_iterate_phdr(copy_library, err);
}

/*
 * Writes the operator's settings without the policy, whose limits would fail sound hosts and whose
 * log is not ours.
 */
static int write_settings(const struct settings *settings, struct bh_err *err)
{
	Settings__File file = *settings->file;
	bh_auto(bh_freep) char *json = NULL;

	file.policy = NULL;
	file.cache_dir = settings->cache_dir;
	json = json_encode(&file, 0);
	return bh_replace_file(AT_FDCWD, SETTINGS_FILE, json, strlen(json), 0600, err);
}

static int set_up(struct trial *trial, struct bh_err *err)
{
	bh_auto(bh_freep) char *dir = bh_format("%s/.check-XXXXXX", trial->globals->root);

	if (bh_make_dirs(trial->globals->root, 0700, err) < 0 || rootless_unshare_mounts(err) < 0)
		return bh_err_result(err);
	if (unshare(CLONE_NEWNET) < 0)
		return bh_fail(err, errno, "make a network namespace");
	if (!mkdtemp(dir))
		return bh_fail(err, errno, "make a folder in %s", trial->globals->root);
	trial->dir = bh_take(&dir);
	if (mount("tmpfs", trial->dir, "tmpfs", MS_NODEV, "mode=700") < 0 || chdir(trial->dir) < 0)
		return bh_fail(err, errno, "mount a tmpfs on %s", trial->dir);
	return write_settings(trial->settings, err) ?: make_rootfs(trial->settings, err);
}

static void delete_container(const char *root, const char *id)
{
	bh_auto(state_freep) struct state *state = NULL;
	struct bh_err err;
	int result = state_load(root, id, &state, &err) == 0 ? state_destroy(state, &err)
							     : state_discard(root, id, &err);

	if (result < 0)
		bh_warn("clean up: %s", err.text);
}

static void delete_containers(const struct trial *trial)
{
	bh_auto(bh_freep) char *root = bh_format("%s/" STATE_DIR, trial->dir);
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(AT_FDCWD, root);
	struct dirent *entry;

	while (dir && (entry = bh_next_entry(dir)))
		if (entry->d_name[0] != '.')
			delete_container(root, entry->d_name);
}

/*
 * This loops, because what a killed command had started is now our child, and may only just be
 * writing its record.
 */
void trial_sweep(const struct trial *trial)
{
	int64_t deadline_ms = bh_deadline_ms(ORPHAN_WAIT_MS);
	pid_t reaped;

	do {
		reaped = waitpid(-1, NULL, WNOHANG);
		delete_containers(trial);
		if (reaped == 0)
			poll(NULL, 0, ORPHAN_POLL_MS);
	} while (reaped >= 0 && bh_left_ms(deadline_ms) > 0);
}

static void tear_down(struct trial *trial)
{
	if (!trial->dir)
		return;
	trial_sweep(trial);
	umount2(trial->dir, MNT_DETACH);
	if (rmdir(trial->dir) < 0)
		bh_warn("clean up %s: %m", trial->dir);
}

/* The two processes */

/*
 * Does the work in a session of its own. Only the parent takes signals, so the child always cleans
 * up.
 */
static _Noreturn void run_child(struct trial *trial, int (*work)(struct trial *, void *),
				void *context)
{
	int status = EXIT_FAILURE;
	struct bh_err err;

	setsid();
	signal(SIGPIPE, SIG_IGN);
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	if (set_up(trial, &err) == 0)
		status = work(trial, context);
	else
		fprintf(stderr, "bulkhead: prepare a container: %s\n", err.text);
	fflush(stdout);
	tear_down(trial);
	_exit(status);
}

/* Blocks SIGCHLD, and each of the ending signals that is not ignored, as under nohup. */
static void block_signals(sigset_t *blocked, sigset_t *before)
{
	struct sigaction action;

	sigemptyset(blocked);
	sigaddset(blocked, SIGCHLD);
	for (size_t i = 0; i < bh_countof(ending_signals); i++)
		if (sigaction(ending_signals[i], NULL, &action) == 0 &&
		    action.sa_handler != SIG_IGN)
			sigaddset(blocked, ending_signals[i]);
	sigprocmask(SIG_BLOCK, blocked, before);
}

/* Returns the ending signal that came first, or 0 if the child has exited. */
static int await_child(int pidfd, const sigset_t *blocked)
{
	while (bh_process_await(pidfd, 0) < 0) {
		int number = sigwaitinfo(blocked, NULL);

		if (number > 0 && number != SIGCHLD)
			return number;
	}
	return 0;
}

int trial_run(struct trial *trial, int (*work)(struct trial *trial, void *context), void *context,
	      struct bh_err *err)
{
	bh_auto(bh_fds_close) struct bh_fds alive = { 2, { -1, -1 } };
	bh_auto(bh_closep) int pidfd = -1;
	sigset_t blocked, before;
	int interruption, status;
	pid_t pid;

	if (pipe2(alive.fd, O_CLOEXEC) < 0)
		return bh_fail(err, errno, "make a pipe");
	fflush(stdout);
	block_signals(&blocked, &before);
	pid = bh_clone(0, &pidfd);
	if (pid < 0)
		return bh_fail(err, -pid, "start a process");
	if (pid == 0) {
		close(alive.fd[1]);
		trial->parent_fd = alive.fd[0];
		run_child(trial, work, context);
	}
	interruption = await_child(pidfd, &blocked);
	bh_fds_close(&alive);
	status = bh_process_reap(pidfd);
	sigprocmask(SIG_SETMASK, &before, NULL);
	if (interruption)
		raise(interruption);
	return status < 0 ? bh_fail(err, -status, "wait for a process") : status;
}
