#include "named/notices.h"

#include <fcntl.h>

#include "base/fd.h"
#include "base/thread.h"

#define CHECK_INTERVAL_S 1

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int notices_fd = -1;
static off_t start;

void notices_flush(void)
{
	bh_guard(&lock);
	char text[4 * BH_KIB];
	ssize_t size;

	while ((size = read(notices_fd, text, sizeof(text))) > 0)
		bh_write_all(STDERR_FILENO, text, size);
}

static void *follow(void *unused)
{
	while (sleep(CHECK_INTERVAL_S) == 0)
		notices_flush();
	return NULL;
}

void notices_follow(const struct named_link *link, bool held_back)
{
	struct bh_err ignored; /* they come at the end */

	notices_fd = openat(link->dir_fd, NAMED_NOTICES, O_RDONLY | O_CLOEXEC);
	start = lseek(notices_fd, 0, SEEK_END);
	if (start >= 0 && !held_back)
		bh_thread_start(NULL, follow, NULL, &ignored);
}

void notices_read_all(struct bh_buf *out)
{
	char text[4 * BH_KIB];
	ssize_t size;

	for (off_t at = start; (size = pread(notices_fd, text, sizeof(text), at)) > 0; at += size)
		bh_buf_append(out, text, size);
}
