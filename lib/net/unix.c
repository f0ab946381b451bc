#include "net/unix.h"

#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/fd.h"
#include "base/unix_socket.h"

static int connect_to(int fd, int path_fd)
{
	struct sockaddr_un address = bh_unix_address_at(path_fd, "");

	return connect(fd, &address, sizeof(address)) < 0 ? -errno : 0;
}

/* The kernel looks at the server before it finds that one of a pair is connected already. */
int net_unix_probe(int path_fd)
{
	bh_auto(bh_closep) int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bh_auto(bh_fds_close) struct bh_fds pair = { 0 };
	int result = fd < 0 ? -errno : connect_to(fd, path_fd);

	if (result != -EPROTOTYPE)
		return result ?: SOCK_DGRAM;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair.fd) < 0)
		return -errno;
	pair.count = 2;
	result = connect_to(pair.fd[0], path_fd);
	if (result == -ECONNREFUSED)
		return -ENOTCONN; /* it is bound, and may be about to listen */
	return result == -EISCONN || result == -EAGAIN ? SOCK_STREAM : -EPROTOTYPE;
}

/* The raw calls change only this thread. */
int net_unix_dial(int path_fd, int type, uid_t uid, gid_t gid)
{
	bh_auto(bh_closep) int fd = socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	int dumpable = prctl(PR_GET_DUMPABLE), result;
	uid_t own_uid = geteuid();
	gid_t own_gid = getegid();

	if (fd < 0)
		return -errno;
	syscall(SYS_setresgid, -1, gid, -1);
	syscall(SYS_setresuid, -1, uid, -1);
	setfsuid(own_uid);
	result = connect_to(fd, path_fd);
	if (syscall(SYS_setresuid, -1, own_uid, -1) < 0 ||
	    syscall(SYS_setresgid, -1, own_gid, -1) < 0)
		abort();
	prctl(PR_SET_DUMPABLE, dumpable);
	return result ?: bh_take_fd(&fd);
}

int net_unix_accept(int listener_fd, uid_t *uid, gid_t *gid)
{
	bh_auto(bh_closep) int fd = accept4(listener_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	struct ucred client;

	if (fd < 0 ||
	    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &client, &(socklen_t){ sizeof(client) }) < 0)
		return -errno;
	*uid = client.uid;
	*gid = client.gid;
	return bh_take_fd(&fd);
}
