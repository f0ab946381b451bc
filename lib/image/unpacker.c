#include "image/unpacker.h"

#include <signal.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/message.h"
#include "base/process.h"
#include "base/spawn.h"
#include "json/json.h"

#define REPORT_SIZE_MAX (8 * BH_MIB)
#define READ_SIZE (4 * BH_KIB)
#define PERCENT_PER_LINE 25

struct progress {
	int fd;
	bool on_terminal;
	unsigned next; /* the least percentage that is worth showing */
};

static void show(struct progress *progress, unsigned percent)
{
	unsigned step = progress->on_terminal ? 1 : PERCENT_PER_LINE;

	if (progress->fd < 0 || percent < progress->next || percent > 100)
		return;
	dprintf(progress->fd, progress->on_terminal ? "\rUnpacking %u%%" : "Unpacking %u%%\n",
		percent);
	progress->next = percent - percent % step + step;
}

/* Keeps the last report in *last. */
static int take_reports(struct bh_buf *text, struct progress *progress, Unpacker__Report **last,
			struct bh_err *err)
{
	for (const uint8_t *end; text->size > 0 && (end = memchr(text->data, '\n', text->size));) {
		size_t size = end - text->data + 1;

		bh_message_free(bh_take(last));
		if (json_decode(bh_buf_text(text), size, &unpacker__report__descriptor, 0, last,
				err) < 0)
			return bh_wrap(err, "read " UNPACKER_PROGRAM "'s report");
		if ((*last)->has_percent)
			show(progress, (*last)->percent);
		bh_buf_consume(text, size);
	}
	if (text->size > REPORT_SIZE_MAX)
		return bh_refuse(err, EFBIG, "the image's configuration is too large");
	return 0;
}

static int read_reports(int fd, int progress_fd, Unpacker__Report **last, struct bh_err *err)
{
	struct progress progress = { progress_fd, isatty(progress_fd) };
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	int result = 0;
	ssize_t got;

	show(&progress, 0);
	while (result == 0 &&
	       (got = bh_read_some(fd, bh_buf_reserve(&text, READ_SIZE), READ_SIZE)) > 0) {
		bh_buf_commit(&text, got);
		result = take_reports(&text, &progress, last, err);
	}
	if (*last && (*last)->digest)
		show(&progress, 100);
	if (progress.on_terminal)
		dprintf(progress_fd, "\n");
	return result;
}

static int start(const char *libexec_dir, const char *blank, const int fds[static UNPACKER_FD_END],
		 int *pidfd, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format("%s/" UNPACKER_PROGRAM, libexec_dir);
	const struct bh_program program = {
		.path = path,
		.argv = (char *[]){ UNPACKER_PROGRAM, UNPACKER_ARGUMENT, (char *)blank, NULL },
		.fds = fds,
		.fd_count = UNPACKER_FD_END,
		.dies_with_thread = true,
	};

	return bh_spawn_program(&program, pidfd, err);
}

static int run(const char *libexec_dir, const char *blank, int image_fd, int output_fd,
	       int progress_fd, Unpacker__Report **out, struct bh_err *err)
{
	bh_auto(bh_message_freep) Unpacker__Report *last = NULL;
	bh_auto(bh_closep) int reports_fd = -1, pidfd = -1;
	int ends[2], result, status;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return bh_fail(err, errno, "create a pipe");
	reports_fd = ends[0];
	result =
		start(libexec_dir, blank,
		      (int[]){ BH_FD_NULL, ends[1], BH_FD_NULL, image_fd, output_fd }, &pidfd, err);
	close(ends[1]);
	if (result < 0)
		return result;
	result = read_reports(reports_fd, progress_fd, &last, err);
	if (result < 0)
		bh_process_signal(pidfd, SIGKILL);
	status = bh_process_reap(pidfd);
	if (result < 0)
		return result;
	if (last && last->error) {
		bh_defang(last->error);
		return bh_refuse(err, EINVAL, "%s", last->error);
	}
	if (status != 0 || !last || !last->digest)
		return bh_refuse(err, EIO, UNPACKER_PROGRAM " ended with status %d", status);
	bh_defang(last->digest);
	*out = bh_take(&last);
	return 0;
}

int unpacker_run(const char *libexec_dir, int image_fd, int output_fd, int progress_fd,
		 Unpacker__Report **out, struct bh_err *err)
{
	return run(libexec_dir, NULL, image_fd, output_fd, progress_fd, out, err);
}

int unpacker_format(const char *libexec_dir, const char *size, int output_fd, struct bh_err *err)
{
	bh_auto(bh_message_freep) Unpacker__Report *report = NULL;

	return run(libexec_dir, size, BH_FD_NULL, output_fd, -1, &report, err);
}
