#include "agent/thread.h"

#include <sys/pidfd.h>
#include <sys/uio.h>

#include "base/alloc.h"
#include "base/file.h"

/* A thread that has sent its request may have lost the CPU before it came to sleep. */
#define RUNNING_TRIES 50
#define RUNNING_WAIT_US 1000

static void read_about(pid_t thread, const char *name, struct bh_buf *out)
{
	bh_auto(bh_freep) char *path = bh_format("/proc/%d/%s", thread, name);
	struct bh_err ignored;

	bh_buf_free(out);
	bh_read_file(AT_FDCWD, path, 64 * BH_KIB, out, &ignored);
}

bool thread_read_call(pid_t thread, struct thread_call *out)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	char *rest;

	read_about(thread, "syscall", &text);
	for (int i = 0; i < RUNNING_TRIES && bh_skip_prefix(bh_buf_text(&text), "running"); i++) {
		usleep(RUNNING_WAIT_US);
		read_about(thread, "syscall", &text);
	}
	out->number = strtol(bh_buf_text(&text), &rest, 10);
	if (rest == bh_buf_text(&text) || out->number < 0)
		return false;
	for (size_t i = 0; i < bh_countof(out->arguments); i++)
		out->arguments[i] = strtoull(rest, &rest, 16);
	return true;
}

bool thread_read_memory(pid_t thread, uint64_t address, void *out, size_t size)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	const struct iovec remote = { (void *)(uintptr_t)address, size };

	return process_vm_readv(thread, &(struct iovec){ out, size }, 1, &remote, 1, 0) ==
	       (ssize_t)size;
}

int thread_open_process(pid_t thread)
{
	bh_auto(bh_buf_free) struct bh_buf status = { 0 };
	const char *line;

	read_about(thread, "status", &status);
	line = strstr(bh_buf_text(&status), "\nTgid:");
	return line ? pidfd_open((pid_t)strtol(line + strlen("\nTgid:"), NULL, 10), 0) : -1;
}

int thread_copy_fd(pid_t thread, int fd)
{
	bh_auto(bh_closep) int pidfd = thread_open_process(thread);

	return pidfd < 0 ? -1 : pidfd_getfd(pidfd, fd, 0);
}
