#include "named/input.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/thread.h"

/* Each window waits for the guest's answer, so a small one would be slow. */
#define WINDOW_BYTES BH_MIB
#define USUAL_PIPE_BYTES (64 * BH_KIB)

struct named_input {
	int fd;
	mode_t type;
	int copies[2]; /* a pipe, to which a pipe's bytes are duplicated */
	char window[WINDOW_BYTES];

	pthread_mutex_t lock; /* for the rest */
	uint64_t sent_bytes, taken_bytes;
	bool finished;
};

static bool can_look_ahead(int fd, mode_t mode)
{
	int type = 0;

	if (S_ISSOCK(mode))
		getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) });
	return S_ISFIFO(mode) || type == SOCK_STREAM ||
	       (S_ISREG(mode) && lseek(fd, 0, SEEK_CUR) >= 0);
}

struct named_input *named_input_new(int fd)
{
	struct named_input *input;
	int copies[2] = { -1, -1 };
	struct stat found;

	if (fstat(fd, &found) < 0 || !can_look_ahead(fd, found.st_mode) ||
	    (S_ISFIFO(found.st_mode) && pipe2(copies, O_CLOEXEC) < 0))
		return NULL;
	input = bh_new(struct named_input);
	input->fd = fd;
	input->type = found.st_mode & S_IFMT;
	memcpy(input->copies, copies, sizeof(copies));
	pthread_mutex_init(&input->lock, NULL);
	return input;
}

void named_input_free(struct named_input *input)
{
	if (!input)
		return;
	bh_closep(&input->copies[0]);
	bh_closep(&input->copies[1]);
	free(input);
}

/* A pipe shows only what it holds, so one that is read in earnest is made larger. */
static ssize_t look_at_pipe(struct named_input *input)
{
	ssize_t size = tee(input->fd, input->copies[1], WINDOW_BYTES, 0);

	if (size >= (ssize_t)USUAL_PIPE_BYTES / 2 && input->sent_bytes > 0 &&
	    fcntl(input->fd, F_GETPIPE_SZ) < (int)WINDOW_BYTES) {
		fcntl(input->fd, F_SETPIPE_SZ, WINDOW_BYTES);
		fcntl(input->copies[1], F_SETPIPE_SZ, WINDOW_BYTES);
	}
	/* A pipe in packet mode gives one packet for each read. */
	for (ssize_t done = 0, got; done < size; done += got)
		if ((got = read(input->copies[0], input->window + done, size - done)) < 0)
			return -1;
	return size;
}

/* Fills the window. Returns its size, which is 0 at the end of the input, or -errno. */
static ssize_t look(struct named_input *input)
{
	for (;;) {
		ssize_t size;

		if (S_ISREG(input->type))
			size = pread(input->fd, input->window, WINDOW_BYTES,
				     lseek(input->fd, 0, SEEK_CUR));
		else if (S_ISSOCK(input->type))
			size = recv(input->fd, input->window, WINDOW_BYTES, MSG_PEEK);
		else
			size = look_at_pipe(input);
		if (size >= 0 || (errno != EAGAIN && errno != EINTR))
			return size < 0 ? -errno : size;
		bh_wait_fd(input->fd, POLLIN, BH_FOREVER);
	}
}

/* It does not wait, since another reader may have taken the bytes first. */
static void skip(const struct named_input *input, size_t size)
{
	char bytes[USUAL_PIPE_BYTES];
	ssize_t got;

	if (S_ISREG(input->type))
		lseek(input->fd, (off_t)size, SEEK_CUR);
	else
		while (size > 0 && bh_wait_fd(input->fd, POLLIN, 0) > 0 &&
		       (got = read(input->fd, bytes, bh_min(size, sizeof(bytes)))) > 0)
			size -= got;
}

/* Returns true if some of what was sent is still to be read. */
static bool take(struct named_input *input, uint64_t read_bytes, bool last)
{
	bh_guard(&input->lock);

	read_bytes = bh_min(read_bytes, input->sent_bytes);
	if (!input->finished && read_bytes > input->taken_bytes) {
		skip(input, read_bytes - input->taken_bytes);
		input->taken_bytes = read_bytes;
	}
	input->finished |= last;
	return input->taken_bytes < input->sent_bytes;
}

static bool note_sent(struct named_input *input, size_t size)
{
	bh_guard(&input->lock);

	input->sent_bytes += size;
	return !input->finished;
}

/* Returns false if the stream has ended before the command had read all of the window. */
static bool deliver(struct named_input *input, size_t size, int stream_fd)
{
	uint64_t read_bytes;

	if (!note_sent(input, size) || bh_write_all(stream_fd, input->window, size) < 0)
		return false;
	do {
		if (TEMP_FAILURE_RETRY(recv(stream_fd, &read_bytes, sizeof(read_bytes),
					    MSG_WAITALL)) != sizeof(read_bytes))
			return false;
	} while (take(input, le64toh(read_bytes), false));
	return true;
}

int named_input_copy(struct named_input *input, int stream_fd)
{
	ssize_t size;

	bh_set_nonblocking(stream_fd, false);
	while ((size = look(input)) > 0 && deliver(input, size, stream_fd))
		continue;
	return size < 0 && input->sent_bytes > 0 ? (int)size : 0;
}

void named_input_finish(struct named_input *input, uint64_t read_bytes)
{
	take(input, read_bytes, true);
}
