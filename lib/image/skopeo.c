#include "image/skopeo.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/process.h"
#include "base/spawn.h"
#include "image/source.h"
#include "image/unpacker.h"

#define SKOPEO "skopeo"
#define SIZE_CHECK_INTERVAL_MS 500
#define LOG_KEPT (4 * BH_KIB)
#define MESSAGE_KEY "msg=\""

static char *find_skopeo(void)
{
	bh_auto(bh_freep) char *folders = bh_strdup(getenv("PATH") ?: "/usr/local/bin:/usr/bin");

	for (char *rest = folders; rest;) {
		const char *folder = strsep(&rest, ":");
		bh_auto(bh_freep) char *path = bh_format("%s/" SKOPEO, folder);

		if (folder[0] == '/' && access(path, X_OK) == 0)
			return bh_take(&path);
	}
	return NULL;
}

static int start(const struct image_pull *pull, const char *image_path, const char *scratch_path,
		 int log_fd, int *pidfd, struct bh_err *err)
{
	const int fds[] = { BH_FD_NULL, pull->progress_fd, log_fd };
	bh_auto(bh_freep) char *program = find_skopeo();
	bh_auto(bh_freep) char *source = image_source_for_skopeo(pull->source);
	bh_auto(bh_freep) char *destination = bh_format("dir:%s", image_path);
	char *argv[10] = { program, "--tmpdir", (char *)scratch_path, "copy",
			   "--remove-signatures" };
	char **next = argv + 5;

	if (!program)
		return bh_refuse(err, ENOTSUP,
				 SKOPEO " fetches images, and is not on the PATH: install it");
	if (pull->tls == IMAGE_TLS_REQUIRED)
		*next++ = "--src-tls-verify=true";
	else if (pull->tls == IMAGE_TLS_OPTIONAL || image_source_is_loopback(source))
		*next++ = "--src-tls-verify=false";
	*next++ = source;
	*next++ = destination;
	return bh_spawn_program(&(struct bh_program){ program, argv, environ, fds, bh_countof(fds),
						      .dies_with_thread = true },
				pidfd, err);
}

static uint64_t folder_bytes(const char *path)
{
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(AT_FDCWD, path);
	uint64_t total = 0;
	struct stat file;

	for (struct dirent *found; dir && (found = bh_next_entry(dir));)
		if (fstatat(dirfd(dir), found->d_name, &file, AT_SYMLINK_NOFOLLOW) == 0)
			total += file.st_size;
	return total;
}

/* Keeps the end of its log until it closes that. A registry may send more than it announced. */
static int watch(int log_fd, const char *image_path, struct bh_buf *log, struct bh_err *err)
{
	while (folder_bytes(image_path) <= IMAGE_BYTES_MAX) {
		ssize_t got;

		if (bh_wait_fd(log_fd, POLLIN, SIZE_CHECK_INTERVAL_MS) == -ETIMEDOUT)
			continue;
		got = bh_read_some(log_fd, bh_buf_reserve(log, LOG_KEPT), LOG_KEPT);
		if (got <= 0)
			return 0;
		bh_buf_commit(log, got);
		if (log->size > LOG_KEPT)
			bh_buf_consume(log, log->size - LOG_KEPT);
	}
	return bh_refuse(err, EFBIG, "the image is larger than %" PRIu64 " GiB",
			 IMAGE_BYTES_MAX / BH_GIB);
}

/* The message of the last line, such as: time="..." level=fatal msg="no \"x\"". */
static char *last_message(const char *log)
{
	const char *last = log;
	char *message, *end;

	for (const char *found; (found = strstr(last, MESSAGE_KEY));)
		last = found + strlen(MESSAGE_KEY);
	end = message = bh_strdup(last);
	for (const char *c = last; *c && *c != '\n' && (*c != '"' || last == log); c++) {
		c += c[0] == '\\' && c[1] == '"';
		*end++ = *c;
	}
	*end = '\0';
	bh_defang(message);
	return message;
}

static int report_failure(const char *log, int status, struct bh_err *err)
{
	bh_auto(bh_freep) char *message = last_message(log);
	bool is_refused =
		strstr(message, "unauthorized") || strstr(message, "authentication required");

	if (!*message)
		return bh_refuse(err, EIO, SKOPEO " ended with status %d", status);
	return bh_refuse(
		err, is_refused ? EACCES : EINVAL, "%s%s", message,
		is_refused ? " (check the name, or log in with skopeo login or docker login)" : "");
}

int skopeo_fetch(const struct image_pull *pull, const char *image_path, const char *scratch_path,
		 struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf log = { 0 };
	bh_auto(bh_closep) int log_fd = -1;
	bh_auto(bh_closep) int pidfd = -1;
	int ends[2], result, status;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return bh_fail(err, errno, "create a pipe");
	log_fd = ends[0];
	result = start(pull, image_path, scratch_path, ends[1], &pidfd, err);
	close(ends[1]);
	if (result < 0)
		return result;
	result = watch(log_fd, image_path, &log, err);
	if (result < 0)
		bh_process_signal(pidfd, SIGKILL);
	status = bh_process_reap(pidfd);
	if (result < 0)
		return result;
	return status == 0 ? 0 : report_failure(bh_buf_text(&log), status, err);
}
