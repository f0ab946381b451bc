#include "base/fd.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/clock.h"

union fd_control {
	struct cmsghdr align;
	char bytes[CMSG_SPACE(sizeof(int) * BH_FDS_MAX)];
};

void bh_fds_close(struct bh_fds *fds)
{
	for (size_t i = 0; i < fds->count; i++)
		bh_closep(&fds->fd[i]);
	fds->count = 0;
}

int bh_wait_fd(int fd, short events, int timeout_ms)
{
	struct pollfd entry = { .fd = fd, .events = events };
	int64_t deadline_ms = bh_deadline_ms(timeout_ms);
	int ready = TEMP_FAILURE_RETRY(poll(&entry, 1, bh_left_ms(deadline_ms)));

	if (ready < 0)
		return -errno;
	return ready ? entry.revents : -ETIMEDOUT;
}

int bh_write_all(int fd, const void *data, size_t size)
{
	const uint8_t *next = data;

	while (size > 0) {
		ssize_t written = write(fd, next, size);

		if (written >= 0) {
			next += written;
			size -= written;
		} else if (errno == EAGAIN) {
			bh_wait_fd(fd, POLLOUT, BH_FOREVER);
		} else if (errno != EINTR) {
			return -errno;
		}
	}
	return 0;
}

ssize_t bh_read_some(int fd, void *out, size_t size)
{
	for (;;) {
		ssize_t got = read(fd, out, size);

		if (got >= 0)
			return got;
		if (errno == EAGAIN)
			bh_wait_fd(fd, POLLIN, BH_FOREVER);
		else if (errno != EINTR)
			return -errno;
	}
}

ssize_t bh_read_full(int fd, void *out, size_t size)
{
	size_t done = 0;

	while (done < size) {
		ssize_t got = bh_read_some(fd, (uint8_t *)out + done, size - done);

		if (got < 0)
			return got;
		if (got == 0)
			break;
		done += got;
	}
	return (ssize_t)done;
}

ssize_t bh_send(int socket_fd, const void *data, size_t size, const struct bh_fds *fds, int flags)
{
	struct iovec iov = { .iov_base = (void *)data, .iov_len = size };
	struct msghdr message = { .msg_iov = &iov, .msg_iovlen = 1 };
	union fd_control control = { .bytes = { 0 } };
	ssize_t sent;

	if (fds && fds->count > 0) {
		size_t fds_size = fds->count * sizeof(int);

		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(fds_size);
		control.align.cmsg_level = SOL_SOCKET;
		control.align.cmsg_type = SCM_RIGHTS;
		control.align.cmsg_len = CMSG_LEN(fds_size);
		memcpy(control.bytes + CMSG_LEN(0), fds->fd, fds_size);
	}
	sent = TEMP_FAILURE_RETRY(sendmsg(socket_fd, &message, flags | MSG_NOSIGNAL));
	return sent < 0 ? -errno : sent;
}

static void collect_fds(struct msghdr *message, struct bh_fds *fds)
{
	for (struct cmsghdr *c = CMSG_FIRSTHDR(message); c; c = CMSG_NXTHDR(message, c)) {
		if (c->cmsg_level != SOL_SOCKET || c->cmsg_type != SCM_RIGHTS)
			continue;
		for (size_t at = CMSG_LEN(0); at + sizeof(int) <= c->cmsg_len; at += sizeof(int)) {
			int fd;

			memcpy(&fd, (char *)c + at, sizeof(fd));
			if (fds->count < BH_FDS_MAX)
				fds->fd[fds->count++] = fd;
			else
				close(fd);
		}
	}
}

ssize_t bh_receive(int socket_fd, void *out, size_t size, struct bh_fds *fds, int flags)
{
	struct iovec iov = { .iov_base = out, .iov_len = size };
	union fd_control control;
	struct msghdr message = {
		.msg_iov = &iov,
		.msg_iovlen = 1,
		.msg_control = fds ? &control : NULL,
		.msg_controllen = fds ? sizeof(control) : 0,
	};
	ssize_t got = TEMP_FAILURE_RETRY(recvmsg(socket_fd, &message, flags | MSG_CMSG_CLOEXEC));

	if (got < 0)
		return -errno;
	if (fds)
		collect_fds(&message, fds);
	return got;
}

int bh_set_nonblocking(int fd, bool nonblocking)
{
	int flags = fcntl(fd, F_GETFL);

	if (flags < 0 || fcntl(fd, F_SETFL, nonblocking ? flags | O_NONBLOCK : flags & ~O_NONBLOCK))
		return -errno;
	return 0;
}

void bh_close_others(const int *keep, size_t count)
{
	for (int from = STDERR_FILENO + 1;;) {
		int next_kept = INT_MAX;

		for (size_t i = 0; i < count; i++)
			if (keep[i] >= from && keep[i] < next_kept)
				next_kept = keep[i];
		if (next_kept > from)
			close_range(from, next_kept - 1, 0);
		if (next_kept == INT_MAX)
			return;
		from = next_kept + 1;
	}
}
