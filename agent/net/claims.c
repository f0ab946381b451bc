#include "agent/net/claims.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "agent/net/net.h"
#include "agent/net/ports.h"
#include "agent/net/x86/arch.h"
#include "agent/thread.h"
#include "base/alloc.h"
#include "base/file.h"

#define IMAGE_FILE "seccomp.img"

static const struct sock_filter filter[] = {
	BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, arch)),
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, NET_AUDIT_ARCH, 0, 3),
	BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_bind, 2, 0),
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_listen, 1, 0),
	BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
};

/* A call that waits. */
struct claim {
	int listener_fd;
	uint64_t id;
	int socket_fd; /* our copy of the caller's */
	struct port_key key;
	bool is_listen;
	bool is_done; /* we have made the call ourselves */
	unsigned waiting;
	int error;
};

static void finish(struct claim *claim)
{
	struct seccomp_notif_resp response = { claim->id, .error = -claim->error };

	if (claim->error && claim->is_listen && claim->is_done)
		shutdown(claim->socket_fd, SHUT_RD); /* which makes it stop listening */
	if (!claim->error && !claim->is_done)
		response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
	bh_closep(&claim->socket_fd); /* first, or the caller's close would not free the port */
	ioctl(claim->listener_fd, SECCOMP_IOCTL_NOTIF_SEND, &response);
	close(claim->listener_fd);
	free(claim);
}

/* Any other error is about an address or a family that only the guest has. */
static void on_answer(void *context, int error, uint16_t port)
{
	struct claim *claim = context;

	if (error == EADDRINUSE || error == EACCES || error == EMFILE || error == ENOBUFS)
		claim->error = error;
	if (--claim->waiting == 0)
		finish(claim);
}

/* A TCP port is only probed until it listens. */
static void ask_for(struct claim *claim, struct port_key key)
{
	bool reused = net_get_option(claim->socket_fd, SOL_SOCKET, SO_REUSEADDR);

	claim->waiting += key.protocol == IPPROTO_UDP ? 2 : 1;
	if (!claim->is_listen)
		ports_probe(key, on_answer, claim);
	if (claim->is_listen || key.protocol == IPPROTO_UDP)
		ports_open(key, reused ? PORT_REUSED : 0, on_answer, claim);
}

static void ask_host(struct claim *claim)
{
	struct port_key twin = { claim->key.protocol,
				 net_endpoint_ipv4(INADDR_ANY, claim->key.local.port) };

	claim->waiting = 1;
	ask_for(claim, claim->key);
	if (IN6_IS_ADDR_UNSPECIFIED(&claim->key.local.address) &&
	    !net_get_option(claim->socket_fd, IPPROTO_IPV6, IPV6_V6ONLY))
		ask_for(claim, twin);
	on_answer(claim, 0, 0);
}

/* If the host's choice is taken in the guest, the guest's kernel makes its own. */
static void on_free_port(void *context, int error, uint16_t port)
{
	struct claim *claim = context;
	struct sockaddr_in6 mapped = { AF_INET6, htons(port),
				       .sin6_addr = claim->key.local.address };

	claim->key.local.port = port;
	if (!error && port && net_get_option(claim->socket_fd, SOL_SOCKET, SO_DOMAIN) == AF_INET6)
		claim->is_done = bind(claim->socket_fd, &mapped, sizeof(mapped)) == 0;
	else if (!error && port)
		claim->is_done = net_bind(claim->socket_fd, &claim->key.local) == 0;
	if (claim->is_done && claim->key.protocol == IPPROTO_UDP)
		ask_host(claim);
	else
		finish(claim);
}

static uint64_t namespace_of(int fd)
{
	uint64_t cookie = 0;

	getsockopt(fd, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &(socklen_t){ sizeof(cookie) });
	return cookie;
}

/* A container may make network namespaces of its own. */
static bool is_ours(const struct claim *claim)
{
	static uint64_t own_namespace;
	int family = net_get_option(claim->socket_fd, SOL_SOCKET, SO_DOMAIN);
	int type = net_get_option(claim->socket_fd, SOL_SOCKET, SO_TYPE);

	if (!own_namespace) {
		bh_auto(bh_closep) int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

		own_namespace = namespace_of(fd);
	}
	return (family == AF_INET || family == AF_INET6) &&
	       type == (claim->key.protocol == IPPROTO_TCP ? SOCK_STREAM : SOCK_DGRAM) &&
	       namespace_of(claim->socket_fd) == own_namespace;
}

/* Each of these two returns false if the call is no business of the host's. */
static bool claim_bind(struct claim *claim, const struct seccomp_notif *call)
{
	union net_sockaddr address = { 0 };

	if (!thread_read_memory(call->pid, call->data.args[1], &address,
				bh_min(call->data.args[2], sizeof(address))) ||
	    address.any.sa_family != net_get_option(claim->socket_fd, SOL_SOCKET, SO_DOMAIN) ||
	    net_get_option(claim->socket_fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT))
		return false;
	claim->key.local = net_endpoint_from_sockaddr(&address.any);
	if (claim->key.local.port)
		ask_host(claim);
	else
		ports_probe(claim->key, on_free_port, claim);
	return true;
}

/* We listen first, so that no client finds the port open on the host's side alone. */
static bool claim_listen(struct claim *claim, const struct seccomp_notif *call)
{
	if (listen(claim->socket_fd, (int)call->data.args[1]) < 0)
		return false;
	claim->is_done = claim->is_listen = true;
	claim->key.local = net_socket_name(claim->socket_fd);
	ask_host(claim);
	return true;
}

static void on_call(struct bh_watch *watch, uint32_t events)
{
	struct seccomp_notif call = { 0 };
	struct claim *claim;
	int protocol;

	if (!(events & EPOLLIN)) { /* its last process has gone */
		bh_loop_close(agent_loop, watch);
		free(watch);
		return;
	}
	if (ioctl(watch->fd, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
		return;
	claim = bh_new(struct claim);
	*claim = (struct claim){ fcntl(watch->fd, F_DUPFD_CLOEXEC, 0), call.id,
				 thread_copy_fd(call.pid, (int)call.data.args[0]) };
	protocol = net_get_option(claim->socket_fd, SOL_SOCKET, SO_PROTOCOL);
	claim->key.protocol = protocol == IPPROTO_MPTCP ? IPPROTO_TCP : protocol;
	if ((claim->key.protocol != IPPROTO_TCP && protocol != IPPROTO_UDP) || !is_ours(claim) ||
	    !(call.data.nr == SYS_bind ? claim_bind : claim_listen)(claim, &call))
		finish(claim);
}

static void on_door(struct bh_watch *door, uint32_t events)
{
	bh_auto(bh_fds_close) struct bh_fds fds = { 0 };
	struct bh_watch *watch;
	struct bh_err ignored; /* its calls then fail, with ENOSYS */

	if (bh_receive(door->fd, &(char){ 0 }, 1, &fds, MSG_DONTWAIT) <= 0 || fds.count != 1)
		return;
	watch = bh_new(struct bh_watch);
	*watch = (struct bh_watch){ fds.fd[0], on_call };
	if (bh_loop_add(agent_loop, watch, EPOLLIN, &ignored) < 0)
		free(watch);
	else
		fds.count = 0;
}

int claims_watch_door(int fd, struct bh_err *err)
{
	static struct bh_watch door = { .ready = on_door };

	door.fd = fd;
	return bh_loop_add(agent_loop, &door, EPOLLIN, err);
}

int claims_open_door(struct bh_err *err)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, pair) < 0)
		return bh_fail(err, errno, "create a socket pair");
	return claims_watch_door(pair[0], err) ?: pair[1];
}

int claims_install(int door_fd, struct bh_err *err)
{
	const struct sock_fprog program = { bh_countof(filter), (struct sock_filter *)filter };
	const unsigned flags = SECCOMP_FILTER_FLAG_NEW_LISTENER |
			       SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV |
			       SECCOMP_FILTER_FLAG_SPEC_ALLOW;
	bh_auto(bh_closep) int fd =
		(int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);

	if (fd < 0 || bh_send(door_fd, "", 1, &(struct bh_fds){ 1, { fd } }, 0) < 0)
		return bh_fail(err, errno, "make bind and listen wait for the host");
	return 0;
}

int claims_remove_from_image(int images_fd, struct bh_err *err)
{
	const struct sock_filter *last = &filter[bh_countof(filter) - 1];
	bh_auto(bh_buf_free) struct bh_buf image = { 0 };
	bool found = false;

	if (bh_read_file(images_fd, IMAGE_FILE, 64 * BH_MIB, &image, err) < 0)
		return err->code == ENOENT ? 0 : bh_err_result(err);
	for (uint8_t *copy;
	     image.size && (copy = memmem(image.data, image.size, filter, sizeof(filter)));
	     found = true)
		memcpy(copy + sizeof(filter) - sizeof(*last), last - 1, sizeof(*last));
	return found ? bh_replace_file(images_fd, IMAGE_FILE, image.data, image.size, 0600, err)
		     : 0;
}
