#include "notify.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/unix_socket.h"
#include "mounts/share_check.h"
#include "oci/edit.h"

#define PATH_IN_CONTAINER "/run/notify/notify.sock"
#define MESSAGE_SIZE_MAX 4096

int notify_open(const struct state *state, Oci__Spec *spec, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	bh_auto(bh_freep) char *path = bh_format("%s/" SHARE_NOTIFY_SOCKET, state->path);
	struct sockaddr_un address = bh_unix_address_at(state->dir_fd, SHARE_NOTIFY_SOCKET);

	if (fd < 0 || bind(fd, &address, sizeof(address)) < 0 || chmod(path, ACCESSPERMS) < 0)
		return bh_fail(err, errno, "make the container's NOTIFY_SOCKET");
	oci_add_mount(spec, oci_mount_new("bind", path, PATH_IN_CONTAINER,
					  "bind,nosuid,noexec,nodev,ro"));
	oci_set_variable(spec->process, "NOTIFY_SOCKET", PATH_IN_CONTAINER);
	return bh_take_fd(&fd);
}

static bool receive_ready(int fd)
{
	char lines[MESSAGE_SIZE_MAX + 2] = "\n";

	return recv(fd, lines + 1, MESSAGE_SIZE_MAX, 0) > 0 && strstr(lines, "\nREADY=1");
}

/* Later messages then fail at once, as under runc, and do not fill the socket's queue. */
int notify_await_ready(int fd, int standin_pidfd, struct bh_err *err)
{
	struct pollfd watched[] = { { fd, POLLIN }, { standin_pidfd, POLLIN } };

	if (fd < 0)
		return bh_refuse(err, ESRCH, "the container has no NOTIFY_SOCKET");
	while (TEMP_FAILURE_RETRY(poll(watched, bh_countof(watched), BH_FOREVER)) > 0 &&
	       watched[0].revents == POLLIN)
		if (receive_ready(fd))
			return shutdown(fd, SHUT_RDWR) < 0
				       ? bh_fail(err, errno, "close NOTIFY_SOCKET")
				       : 0;
	return container_refuse_gone(err);
}
