/* Sockets to the host. */
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <linux/vm_sockets.h>

#include "agent/agent.h"

/*
 * Accepts a connection, and drops it unless it is the host's: with vsock_loopback, any process in
 * the guest can connect.
 */
static bool accept_one(struct agent_listener *listener)
{
	struct sockaddr_vm peer = { 0 };
	socklen_t size = sizeof(peer);
	int fd = accept4(listener->watch.fd, (struct sockaddr *)&peer, &size,
			 SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (fd < 0)
		return false;
	if (peer.svm_cid == VMADDR_CID_HOST)
		listener->connected(peer.svm_port, fd);
	else
		close(fd);
	return true;
}

static void on_connection(struct bh_watch *watch, uint32_t events)
{
	accept_one(bh_container_of(watch, struct agent_listener, watch));
}

void agent_accept_all(struct agent_listener *listener)
{
	for (int i = 0; i < SOMAXCONN && accept_one(listener); i++)
		continue;
}

int agent_check_vsock(struct bh_err *err)
{
	bh_auto(bh_closep) int fd = open("/dev/vsock", O_RDONLY | O_CLOEXEC);
	uint32_t cid = VMADDR_CID_ANY;

	if (fd >= 0 && ioctl(fd, IOCTL_VM_SOCKETS_GET_LOCAL_CID, &cid) == 0 &&
	    cid > VMADDR_CID_HOST && cid != VMADDR_CID_ANY)
		return 0;
	return bh_refuse(err, ENODEV,
			 "the guest has no vsock device: its kernel needs "
			 "vmw_vsock_virtio_transport, virtio_mmio and virtio_pci");
}

int agent_listen(struct agent_listener *listener, struct bh_err *err)
{
	int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr_vm any = { .svm_family = AF_VSOCK,
				   .svm_cid = VMADDR_CID_ANY,
				   .svm_port = listener->port };

	listener->watch = (struct bh_watch){ fd, on_connection };
	if (fd < 0 || bind(fd, (struct sockaddr *)&any, sizeof(any)) < 0 ||
	    listen(fd, SOMAXCONN) < 0)
		return bh_fail(err, errno, "listen on vsock port %u", listener->port);
	return bh_loop_add(agent_loop, &listener->watch, EPOLLIN, err);
}

int agent_dial_host(uint32_t port, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct sockaddr_vm host = { .svm_family = AF_VSOCK,
				    .svm_cid = VMADDR_CID_HOST,
				    .svm_port = port };
	struct timeval timeout = { .tv_sec = 60 }; /* the default, 2 s, is short for a busy host */

	if (fd < 0 ||
	    setsockopt(fd, AF_VSOCK, SO_VM_SOCKETS_CONNECT_TIMEOUT, &timeout, sizeof(timeout)) <
		    0 ||
	    connect(fd, (struct sockaddr *)&host, sizeof(host)) < 0)
		return bh_fail(err, errno, "connect to the host's vsock port %u", port);
	bh_set_nonblocking(fd, true);
	return bh_take_fd(&fd);
}
