/* bulkhead-front: enters its jail, and serves for as long as its broker lives. See exchange.h. */
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/process.h"
#include "base/thread.h"
#include "broker.h"
#include "builds/build.h"
#include "jail/jail.h"
#include "mcp/message.h"
#include "peer.h"
#include "protocol/serve_launch.h"
#include "server.h"

#define CONFIG_SIZE_MAX (4 * BH_MIB)
#define TICK_MS 1000

/* It can open no file, and make no connection. */
static const struct jail_syscall front_syscalls[] = {
	JAIL_ALLOW(accept4),
	JAIL_ALLOW(eventfd2),
	JAIL_ALLOW(fcntl),
	JAIL_ALLOW(getrusage), /* GnuTLS stirs it into its random numbers */
	JAIL_ALLOW(getsockname),
	JAIL_ALLOW(getsockopt),
	JAIL_ALLOW(gettimeofday),
	JAIL_ALLOW(poll),
	JAIL_ALLOW_IF(prctl, 0, PR_SET_NAME),
	JAIL_ALLOW(read),
	JAIL_ALLOW(recvfrom),
	JAIL_ALLOW(recvmsg),
	JAIL_ALLOW_BITS(sendmsg, 2, MSG_FASTOPEN, 0), /* that flag connects */
	JAIL_ALLOW_BITS(sendto, 3, MSG_FASTOPEN, 0),
	JAIL_ALLOW(setsockopt),
	JAIL_ALLOW(shutdown),
	JAIL_ALLOW_IF(socketpair, 0, AF_UNIX),
	JAIL_ALLOW(sysinfo),
	JAIL_ALLOW(time),
	JAIL_ALLOW(writev),
	JAIL_FAIL(access, ENOENT), /* libraries look for their settings, and for the time zone */
	JAIL_FAIL(newfstatat, ENOENT),
	JAIL_FAIL(openat, ENOENT),
	JAIL_END,
};

/* A build runs beside its sandbox, so it lasts as long as that replica and needs no other. */
static const struct broker_sequel sequels[] = {
	{ "StartBuild", build_start },
	{ 0 },
};

static int read_config(Serve__FrontConfig **out, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf packed = { 0 };
	bh_auto(bh_closep) int fd = FRONT_FD_CONFIG;

	if (bh_read_fd(fd, CONFIG_SIZE_MAX, &packed, err) < 0)
		return bh_err_result(err);
	*out = serve__front_config__unpack(NULL, packed.size, packed.data);
	return *out ? 0 : bh_refuse(err, EPROTO, "the front's options are malformed");
}

static int enter_jail(struct bh_err *err)
{
	if (jail_enter_root(NULL, 0, NULL, err) < 0 || jail_become_nobody(err) < 0)
		return bh_err_result(err);
	prctl(PR_SET_DUMPABLE, 0);
	return jail_allow_only(
		JAIL_LISTS(jail_basic_syscalls, jail_thread_syscalls, front_syscalls), err);
}

static void *run_stdio(void *unused)
{
	Serve__Call call = SERVE__CALL__INIT;
	struct bh_err ignored; /* the broker has then gone already */

	mcp_serve_stdio(FRONT_FD_MCP_INPUT, FRONT_FD_MCP_OUTPUT);
	call.key = mcp_config->stdio_key;
	broker_call("End", &call, NULL, NULL, &ignored);
	return NULL;
}

static int serve(const Serve__FrontConfig *config, struct bh_err *err)
{
	mcp_config = config;
	if (peer_server_start(FRONT_FD_PEERS, config, err) < 0 ||
	    server_start(FRONT_FD_LISTENER, config, err) < 0)
		return bh_err_result(err);
	return config->stdio_key ? bh_thread_start(NULL, run_stdio, NULL, err) : 0;
}

int main(void)
{
	static Serve__FrontConfig *config;
	struct bh_err err;
	int result;

	/* Anywhere but in namespaces of its own, entering the jail would change others' mounts. */
	if (getpid() != 1) {
		fputs(FRONT_PROGRAM " is started by bulkhead, not by hand\n", stderr);
		return 1;
	}
	signal(SIGPIPE, SIG_IGN);
	mallopt(M_ARENA_MAX,
		1); /* as bh_thread_start does, which the library's threads do not use */
	bh_raise_descriptor_limit();
	broker_connect(FRONT_FD_BROKER, sequels);
	result = read_config(&config, &err) ?: enter_jail(&err) ?: serve(config, &err);
	bh_write_all(FRONT_FD_REPORT, result < 0 ? err.text : FRONT_READY,
		     strlen(result < 0 ? err.text : FRONT_READY));
	close(FRONT_FD_REPORT);
	while (result == 0 && bh_wait_fd(FRONT_FD_BROKER, POLLRDHUP, TICK_MS) == -ETIMEDOUT)
		server_enforce_deadlines(bh_now_ms());
	_exit(result < 0);
}
