/* Connections to the guest's own TCP ports. */
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include "agent/envd/request.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/process.h"
#include "base/spawn.h"
#include "base/thread.h"
#include "net/endpoint.h"
#include "protocol/serve_launch.h"

#define CONNECT_TIMEOUT_MS 20000
#define VARIABLES_FILE "/dev/.bulkhead-env"
#define INTERPRETER "/opt/interpreter/server.py"

struct direction {
	int from_fd, to_fd;
};

static int connect_to(struct net_endpoint endpoint)
{
	bh_auto(bh_closep) int fd = net_dial(&endpoint, SOCK_STREAM);

	if (fd < 0 || bh_wait_fd(fd, POLLOUT, CONNECT_TIMEOUT_MS) < 0 || net_connect_result(fd) < 0)
		return -ECONNREFUSED;
	net_set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	return bh_take_fd(&fd);
}

/* Copies until the source ends. A sink that has gone is no reason to stop the other direction. */
static void copy(struct direction way)
{
	char data[ENVD_DATA_MAX];
	bool has_sink = true;
	ssize_t size;

	while ((size = bh_read_some(way.from_fd, data, sizeof(data))) > 0)
		has_sink = has_sink && envd_send_bytes(way.to_fd, data, size, BH_FOREVER) == 0;
}

static void *copy_to_host(void *argument)
{
	const struct direction *way = argument;

	copy(*way);
	shutdown(way->to_fd, SHUT_WR);
	return NULL;
}

/* The interpreter was started in a template, before this sandbox had its variables. */
static int share_variables(const Store__Defaults *defaults, struct bh_err *err)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	bh_auto(bh_buf_free) struct bh_buf entries = { 0 };
	bh_guard(&lock);

	for (size_t i = 0; defaults && i < defaults->n_env; i++)
		bh_buf_append(&entries, defaults->env[i], strlen(defaults->env[i]) + 1);
	return bh_replace_file(AT_FDCWD, VARIABLES_FILE, bh_buf_text(&entries), entries.size, 0644,
			       err);
}

/* It is not running if the sandbox has started from its disk, or if it was killed. */
static int connect_to_interpreter(void)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	const struct net_endpoint endpoint =
		net_endpoint_ipv4(INADDR_LOOPBACK, SERVE_PORT_INTERPRETER);
	char *const argv[] = {
		"sh", "-c",
		"echo 0 >/proc/self/oom_score_adj; exec /usr/bin/python3 " INTERPRETER " --cold",
		NULL
	};
	const struct bh_program program = { "/bin/sh", argv, environ,
					    (int[]){ BH_FD_NULL, BH_FD_NULL, BH_FD_NULL }, 3 };
	bh_auto(bh_closep) int pidfd = -1;
	struct bh_err ignored;
	bh_guard(&lock);
	int fd = connect_to(endpoint);

	if (fd >= 0 || access(INTERPRETER, F_OK) < 0 ||
	    bh_spawn_program(&program, &pidfd, &ignored) < 0)
		return fd;
	bh_process_reap(pidfd);
	return connect_to(endpoint);
}

/* The host never shuts down one direction alone, so its end is the end of both. */
int tunnel_dial(struct request *request, struct bh_err *err)
{
	uint16_t port = (uint16_t)request->asked->port;
	bh_auto(bh_closep) int fd = port == SERVE_PORT_INTERPRETER
					    ? connect_to_interpreter()
					    : connect_to(net_endpoint_ipv4(INADDR_LOOPBACK, port));
	struct direction back;
	pthread_t thread;

	if (fd < 0)
		fd = connect_to(net_endpoint_make(AF_INET6, &in6addr_loopback, port));
	if (fd < 0)
		return bh_refuse(err, ECONNREFUSED, "nothing listens on port %u", port);
	back = (struct direction){ fd, request->fd };
	if ((port == SERVE_PORT_INTERPRETER &&
	     share_variables(request->asked->defaults, err) < 0) ||
	    request_reply(request, NULL, err) < 0)
		return bh_err_result(err);
	if (bh_thread_start(&thread, copy_to_host, &back, err) < 0)
		return 0; /* the host would take an error for the port's own bytes */
	copy((struct direction){ request->fd, fd });
	shutdown(fd, SHUT_RDWR);
	pthread_join(thread, NULL);
	return 0;
}
