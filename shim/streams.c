#include "streams.h"

#include <libgen.h>
#include <poll.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "uri.h"

#define READER_MS 10000
#define READER_POLL_MS 1

static int open_null(int *out, struct bh_err *err)
{
	*out = open("/dev/null", O_RDWR | O_CLOEXEC);
	return *out < 0 ? bh_fail(err, errno, "open /dev/null") : 0;
}

/* Callers open their end in the background. One that came after the exit would wait for good. */
static int open_once_read(const char *path)
{
	int64_t deadline_ms = bh_deadline_ms(READER_MS);
	int fd;

	while ((fd = open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC)) < 0 && errno == ENXIO &&
	       bh_left_ms(deadline_ms) > 0)
		poll(NULL, 0, READER_POLL_MS);
	return fd;
}

static int open_fifo(const char *path, bool output, int *fd, int *held_fd, struct bh_err *err)
{
	struct stat file;

	if (stat(path, &file) < 0)
		return bh_fail(err, errno, "open %s", path);
	if (!S_ISFIFO(file.st_mode))
		return bh_refuse(err, EINVAL, "%s is not a FIFO", path);
	*fd = output ? open_once_read(path) : open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (*fd < 0 && errno == ENXIO)
		return bh_refuse(err, ETIMEDOUT, "nobody reads the FIFO %s", path);
	if (*fd >= 0)
		*held_fd = open(path, (output ? O_RDONLY : O_WRONLY) | O_NONBLOCK | O_CLOEXEC);
	if (*fd < 0 || *held_fd < 0)
		return bh_fail(err, errno, "open %s", path);
	bh_set_nonblocking(*fd, false);
	return 0;
}

static int open_stream(struct streams *streams, int stream, const char *name, struct bh_fds *out,
		       struct bh_err *err)
{
	bh_auto(uri_free) struct uri uri = { 0 };

	if (!*name)
		return open_null(&out->fd[stream], err);
	if (uri_parse(name, &uri, err) < 0)
		return bh_err_result(err);
	if (strstr(name, "?streaming_id="))
		return bh_refuse(err, ENOSYS,
				 "io_type \"streaming\" is not supported: use \"fifo\"");
	if (!bh_streq(uri.scheme, "fifo"))
		return bh_refuse(err, EINVAL, "%s: a stream cannot have the scheme \"%s\"", name,
				 uri.scheme);
	return open_fifo(uri.words[0], stream != STDIN_FILENO, &out->fd[stream],
			 &streams->held_fds[stream], err);
}

static int open_file(const char *path, int *out, struct bh_err *err)
{
	bh_auto(bh_freep) char *copy = bh_strdup(path);

	if (bh_make_dirs(dirname(copy), 0755, err) < 0)
		return bh_err_result(err);
	*out = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
	return *out < 0 ? bh_fail(err, errno, "open %s", path) : 0;
}

/* The name of stdout decides for both. stderr is left closed if it is to be the same. */
static int open_outputs(struct streams *streams, const Task__Io *io,
			const struct logger_labels *labels, struct bh_fds *out, struct bh_err *err)
{
	bh_auto(uri_free) struct uri uri = { 0 };

	if (uri_parse(io->output, &uri, err) < 0)
		return bh_err_result(err);
	if (bh_streq(uri.scheme, "file"))
		return open_file(uri.words[0], &out->fd[STDOUT_FILENO], err);
	if (bh_streq(uri.scheme, "binary") || bh_streq(uri.scheme, "binary-v2")) {
		streams->logger_pidfd =
			logger_start(uri.words, labels, bh_streq(uri.scheme, "binary-v2"),
				     &out->fd[STDOUT_FILENO], err);
		return bh_min(streams->logger_pidfd, 0);
	}
	if (open_stream(streams, STDOUT_FILENO, io->output, out, err) < 0)
		return bh_err_result(err);
	return io->terminal ? 0 : open_stream(streams, STDERR_FILENO, io->errors, out, err);
}

int streams_open(struct streams *streams, const Task__Io *io, const struct logger_labels *labels,
		 struct bh_fds *out, struct bh_err *err)
{
	*out = (struct bh_fds){ 3, { -1, -1, -1 } };
	if (open_stream(streams, STDIN_FILENO, io->input, out, err) < 0 ||
	    open_outputs(streams, io, labels, out, err) < 0)
		return bh_err_result(err);
	if (out->fd[STDERR_FILENO] < 0)
		out->fd[STDERR_FILENO] = fcntl(out->fd[STDOUT_FILENO], F_DUPFD_CLOEXEC, 0);
	if (out->fd[STDERR_FILENO] < 0)
		return bh_fail(err, errno, "duplicate stdout");
	if (streams->input_ended)
		streams_end_input(streams);
	return 0;
}

void streams_end_input(struct streams *streams)
{
	streams->input_ended = true;
	bh_closep(&streams->held_fds[STDIN_FILENO]);
}

void streams_close(struct streams *streams)
{
	for (size_t i = 0; i < bh_countof(streams->held_fds); i++)
		bh_closep(&streams->held_fds[i]);
	logger_stop(&streams->logger_pidfd);
}
