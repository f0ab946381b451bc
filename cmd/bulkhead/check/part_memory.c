/* The parts that watch how much of the host's memory a sandbox holds. */
#include <inttypes.h>
#include <poll.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "check/parts.h"

#define SMALL_LIMIT_MIB 64
#define BEYOND_RAM_MIB 64
#define RETURN_WAIT_MS 60000
#define RETURN_POLL_MS 250
#define ANCESTORS_MAX 8
#define RAM_FILES_MAX 4

static uint64_t status_number(pid_t pid, const char *key)
{
	bh_auto(bh_freep) char *path = bh_format("/proc/%d/status", pid);
	bh_auto(bh_buf_free) struct bh_buf status = { 0 };
	struct bh_err ignored; /* it has exited */
	const char *found;

	bh_read_file(AT_FDCWD, path, 64 * BH_KIB, &status, &ignored);
	found = strstr(bh_buf_text(&status), key);
	return found ? strtoull(found + strlen(key), NULL, 10) : 0;
}

static pid_t parent_of(pid_t pid)
{
	return (pid_t)status_number(pid, "\nPPid:");
}

/*
 * Whether a process is the sandbox's. Our children are only commands; their descendants are the
 * sandbox.
 */
static bool is_in_sandbox(pid_t pid)
{
	pid = parent_of(pid);
	for (int i = 0; i < ANCESTORS_MAX && pid > 1; i++)
		if ((pid = parent_of(pid)) == getpid())
			return true;
	return false;
}

struct tally {
	uint64_t bytes;
	ino_t ram_files[RAM_FILES_MAX];
	size_t ram_file_count;
};

static void add_ram_file(struct tally *tally, const struct stat *file)
{
	for (size_t i = 0; i < tally->ram_file_count; i++)
		if (tally->ram_files[i] == file->st_ino)
			return;
	if (tally->ram_file_count < RAM_FILES_MAX) {
		tally->ram_files[tally->ram_file_count++] = file->st_ino;
		tally->bytes += (uint64_t)file->st_blocks * S_BLKSIZE;
	}
}

/*
 * Counts the files that hold a guest's RAM under QEMU. Two processes share them, and need not have
 * them mapped.
 */
static void add_ram_files(struct tally *tally, pid_t pid)
{
	bh_auto(bh_freep) char *path = bh_format("/proc/%d/fd", pid);
	bh_auto(bh_close_dirp) DIR *fds = bh_open_dir(AT_FDCWD, path);
	struct dirent *entry;
	struct stat file;

	while (fds && (entry = bh_next_entry(fds))) {
		char target[32] = "";

		if (readlinkat(dirfd(fds), entry->d_name, target, sizeof(target) - 1) > 0 &&
		    bh_skip_prefix(target, "/memfd:guest ") &&
		    fstatat(dirfd(fds), entry->d_name, &file, 0) == 0)
			add_ram_file(tally, &file);
	}
}

/*
 * Returns the memory that the running sandbox shares with no other: all but programs and its
 * template.
 */
static double sandbox_mib(void)
{
	bh_auto(bh_close_dirp) DIR *proc = bh_open_dir(AT_FDCWD, "/proc");
	struct tally tally = { 0 };
	struct dirent *entry;

	while (proc && (entry = bh_next_entry(proc))) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (pid > 0 && is_in_sandbox(pid)) {
			tally.bytes += status_number(pid, "\nRssAnon:") * BH_KIB;
			add_ram_files(&tally, pid);
		}
	}
	return (double)tally.bytes / BH_MIB;
}

int part_idle(struct part_run *run, struct bh_err *err)
{
	bh_auto(subject_close) struct subject subject = SUBJECT_NONE;

	if (subject_start(&subject, run->trial, NULL, err) < 0 ||
	    subject_ask(&subject, "sleep 1", err) < 0)
		return bh_err_result(err);
	run->findings->idle_mib = sandbox_mib();
	if (run->findings->idle_mib <= 0)
		return bh_refuse(err, ESRCH, "/proc does not show the sandbox's processes");
	bh_buf_printf(&run->detail, "a sandbox that waits holds %.1f MiB of its own",
		      run->findings->idle_mib);
	return subject_finish(&subject, err);
}

static int ask_ram_mib(struct subject *subject, uint32_t *out, struct bh_err *err)
{
	if (subject_ask(subject, "ram", err) < 0)
		return bh_err_result(err);
	*out = (uint32_t)strtoul(subject->answer, NULL, 10);
	return 0;
}

static int raise_limit(struct subject *subject, uint32_t limit_mib, struct bh_err *err)
{
	bh_auto(bh_freep) char *option = bh_format("--memory=%" PRIu32 "m", limit_mib);
	uint32_t ram_mib;

	if (trial_do(subject->trial, TRIAL_WORDS("update", option, subject->id), err) < 0 ||
	    ask_ram_mib(subject, &ram_mib, err) < 0)
		return bh_wrap(err, "raise the limit");
	if (ram_mib < limit_mib)
		return bh_refuse(err, EIO, "the guest has %" PRIu32 " MiB for a limit of %" PRIu32,
				 ram_mib, limit_mib);
	return 0;
}

static int await_return(const struct trial *trial, double most_mib, struct bh_err *err)
{
	int64_t deadline_ms = bh_deadline_ms(RETURN_WAIT_MS);
	double held_mib;

	while ((held_mib = sandbox_mib()) > most_mib) {
		if (bh_left_ms(deadline_ms) == 0)
			return bh_refuse(
				err, ETIMEDOUT,
				"the sandbox holds %.0f MiB, %d s after it freed its memory",
				held_mib, RETURN_WAIT_MS / 1000);
		if (bh_wait_fd(trial->parent_fd, POLLIN, RETURN_POLL_MS) > 0)
			return bh_refuse(err, ECANCELED, "interrupted");
	}
	return 0;
}

int part_memory(struct part_run *run, struct bh_err *err)
{
	const struct subject_config small = { .memory_mib = SMALL_LIMIT_MIB };
	bh_auto(subject_close) struct subject subject = SUBJECT_NONE;
	bh_auto(bh_freep) char *fill = NULL;
	uint32_t boot_mib, fill_mib;
	double before_mib;

	if (subject_start(&subject, run->trial, &small, err) < 0 ||
	    ask_ram_mib(&subject, &boot_mib, err) < 0)
		return bh_err_result(err);
	fill_mib = bh_min(boot_mib, 1024) + BEYOND_RAM_MIB;
	fill = bh_format("fill %" PRIu32, fill_mib);
	if (raise_limit(&subject, fill_mib + SMALL_LIMIT_MIB, err) < 0)
		return bh_err_result(err);
	before_mib = sandbox_mib();
	if (subject_ask(&subject, fill, err) < 0 ||
	    await_return(run->trial, before_mib + fill_mib / 2.0, err) < 0)
		return bh_err_result(err);
	bh_buf_printf(&run->detail,
		      "a guest of %" PRIu32 " MiB grew, used %" PRIu32 " MiB, and gave that back",
		      boot_mib, fill_mib);
	return subject_finish(&subject, err);
}
