#include "confined/confined.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/process.h"
#include "base/spawn.h"
#include "settings/programs.h"

#define READ_SIZE (64 * BH_KIB)

struct confined {
	int pidfd;
	int socket_fd; /* its stdin and stdout */
	int errors_fd;
	int64_t deadline_ms;
};

void confined_free(struct confined *program)
{
	if (!program)
		return;
	if (program->pidfd >= 0) {
		bh_process_signal(program->pidfd, SIGKILL);
		bh_process_reap(program->pidfd);
	}
	bh_closep(&program->pidfd);
	bh_closep(&program->socket_fd);
	bh_closep(&program->errors_fd);
	free(program);
}

/* Adds the program's descriptors to fds, and keeps our ends of them. */
static int open_streams(const struct confined_job *job, struct confined *program,
			struct bh_fds *fds, struct bh_err *err)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return bh_fail(err, errno, "create a socket");
	program->socket_fd = ends[0];
	fds->fd[fds->count++] = ends[1];
	/* Nobody empties this pipe, so what does not fit is lost. */
	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
		return bh_fail(err, errno, "create a pipe");
	program->errors_fd = ends[0];
	fds->fd[fds->count++] = ends[1];
	for (size_t i = 0; i < job->file_count; i++) {
		int fd = memfd_create("input", MFD_CLOEXEC);
		int result = fd < 0 ? -errno : 0;

		if (fd >= 0) {
			fds->fd[fds->count++] = fd;
			result = bh_write_all(fd, job->files[i].data, job->files[i].size);
		}
		if (result < 0)
			return bh_fail(err, -result, "store the input of %s", job->argv[0]);
	}
	return 0;
}

/* The caller frees the array, but not its strings. */
static const char **list_arguments(const struct confined_job *job)
{
	size_t count = 0, word_count = 0;
	const char **out;

	while (job->argv[word_count])
		word_count++;
	out = bh_alloc(1 + CONFINE_FOLDERS_MAX + 1 + word_count + 1, sizeof(*out));
	out[count++] = CONFINE_PROGRAM;
	for (size_t i = 0; i < CONFINE_FOLDERS_MAX && job->folders[i]; i++)
		out[count++] = job->folders[i];
	out[count++] = "--";
	memcpy(out + count, job->argv, word_count * sizeof(*out));
	return out;
}

int confined_start(const struct confined_job *job, struct confined **out, struct bh_err *err)
{
	bh_auto(confined_freep) struct confined *program = bh_new(struct confined);
	bh_auto(bh_fds_close) struct bh_fds fds = { 0 };
	bh_auto(bh_freep) char *path = NULL;
	bh_auto(bh_freep) const char **argv = list_arguments(job);

	*program = (struct confined){ -1, -1, -1, job->deadline_ms };
	if (programs_find(CONFINE_PROGRAM, &path, err) < 0 ||
	    open_streams(job, program, &fds, err) < 0)
		return bh_err_result(err);
	if (bh_spawn_program(
		    &(struct bh_program){
			    .path = path,
			    .argv = (char *const *)argv,
			    .envp = job->envp,
			    .fds = (int[]){ fds.fd[0], fds.fd[0], fds.fd[1], fds.fd[2], fds.fd[3] },
			    .fd_count = fds.count + 1,
			    .new_session = true,
			    .dies_with_thread = true,
		    },
		    &program->pidfd, err) < 0)
		return bh_err_result(err);
	*out = bh_take(&program);
	return 0;
}

static int time_left_ms(const struct confined *program)
{
	int64_t left = program->deadline_ms - bh_now_ms();

	return (int)bh_max(left, 0);
}

int confined_write(struct confined *program, const char *text)
{
	ssize_t sent = bh_send(program->socket_fd, text, strlen(text), NULL, MSG_DONTWAIT);

	if (sent < 0)
		return (int)sent;
	return (size_t)sent == strlen(text) ? 0 : -EAGAIN;
}

ssize_t confined_read(struct confined *program, struct bh_buf *out)
{
	int left_ms = time_left_ms(program);
	ssize_t got = left_ms ? bh_wait_fd(program->socket_fd, POLLIN, left_ms) : -ETIMEDOUT;

	if (got >= 0)
		got = bh_read_some(program->socket_fd, bh_buf_reserve(out, READ_SIZE), READ_SIZE);
	if (got >= 0)
		bh_buf_commit(out, got);
	return got;
}

/* Returns the status of a program that has ended. git's own is at most 129. */
static int finish(struct confined *program, const char *name, struct bh_err *err)
{
	int status = bh_process_reap(program->pidfd);
	char errors[256] = "";

	bh_closep(&program->pidfd);
	if (status == CONFINE_STATUS_NO_PROGRAM)
		return bh_refuse(err, ENOENT, "there is no %s in /usr/bin: install it", name);
	if (status >= 0 && status != CONFINE_STATUS_NO_JAIL && status <= 129)
		return status;
	if (read(program->errors_fd, errors, sizeof(errors) - 1) <= 0)
		return bh_refuse(err, EIO, "%s ended in its jail with status %d", name, status);
	errors[strcspn(errors, "\n")] = '\0';
	bh_defang(errors);
	return bh_refuse(err, EIO, "run %s in a jail: %s", name, errors);
}

int confined_run(const struct confined_job *job, size_t max_size, struct bh_buf *out,
		 struct bh_err *err)
{
	bh_auto(confined_freep) struct confined *program = NULL;
	size_t start = out->size;
	ssize_t result;

	if (confined_start(job, &program, err) < 0)
		return bh_err_result(err);
	shutdown(program->socket_fd, SHUT_WR);
	while ((result = confined_read(program, out)) > 0)
		if (out->size - start > max_size)
			return bh_refuse(err, EFBIG, "%s wrote more than %zu bytes", job->argv[0],
					 max_size);
	if (result == 0)
		result = bh_process_await(program->pidfd, time_left_ms(program));
	if (result < 0)
		return bh_fail(err, (int)-result, "wait for %s", job->argv[0]);
	return finish(program, job->argv[0], err);
}
