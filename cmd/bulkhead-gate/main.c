/*
 * bulkhead-gate: a gated guest's only way out. It takes the guest's connections and lookups, and
 * makes them from the sandbox's network namespace. All that it reads is the hostile guest's.
 */
#include <fcntl.h>
#include <linux/sockios.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "base/process.h"
#include "gate.h"
#include "jail/jail.h"

static const struct jail_syscall relay_syscalls[] = {
	JAIL_ALLOW(connect),
	JAIL_ALLOW(epoll_ctl),
	JAIL_ALLOW(epoll_wait),
	JAIL_ALLOW(getsockopt),
	JAIL_ALLOW_IF(ioctl, 1, SIOCOUTQ),
	JAIL_ALLOW(poll),
	JAIL_ALLOW(recvmsg),
	JAIL_ALLOW(sendmsg),
	JAIL_ALLOW(setsockopt),
	JAIL_ALLOW(shutdown),
	JAIL_ALLOW_IF(socket, 0, AF_INET),
	JAIL_ALLOW_IF(socket, 0, AF_INET6),
	JAIL_END,
};

/* For the C library's resolver and for OpenSSL. The only files are those of names_configure. */
static const struct jail_syscall policy_syscalls[] = {
	JAIL_ALLOW(fcntl),
	JAIL_ALLOW(fstat),
	JAIL_ALLOW(getsockname),
	JAIL_ALLOW(gettimeofday),
	JAIL_ALLOW_IF(ioctl, 1, FIONREAD),
	JAIL_ALLOW(lseek),
	JAIL_ALLOW(newfstatat),
	JAIL_ALLOW_BITS(openat, 2, O_ACCMODE | O_CREAT, O_RDONLY),
	JAIL_ALLOW(read),
	JAIL_ALLOW(recvfrom),
	JAIL_ALLOW(sendmmsg),
	JAIL_ALLOW(sendto),
	{ SYS_socket, EAFNOSUPPORT, 0, UINT32_MAX, AF_NETLINK }, /* to sort addresses */
	{ SYS_socket, EAFNOSUPPORT, 0, UINT32_MAX, AF_UNIX },	 /* to ask nscd */
	JAIL_ALLOW(sched_getaffinity),
	JAIL_ALLOW(sysinfo),
	JAIL_ALLOW(time),
	JAIL_ALLOW(uname),
	JAIL_ALLOW(writev),
	JAIL_END,
};

struct policy *gate_policy;

static int dial(struct relay_set *set, const struct relay_call *call)
{
	return gate_policy ? serve_call(call) : relay_dial_out(set, call);
}

static struct relay_set relays = { .dial = dial };

static void on_stream(struct bh_watch *watch, uint32_t events)
{
	int fd = relay_accept(watch->fd);

	if (fd >= 0)
		relay_serve(&relays, fd);
	else if (fd == -EPIPE)
		bh_loop_close(relays.loop, watch);
}

/* New rules have come, or else the supervisor has hung up. */
static void on_control(struct bh_watch *watch, uint32_t events)
{
	bh_auto(bh_message_freep) Policy__File *file =
		gate_policy ? gate_receive_step(watch->fd, &policy__file__descriptor) : NULL;
	Gate__Event answer = GATE__EVENT__INIT;

	if (!file)
		_exit(0);
	decide_set_egress(file);
	headers_end_passing();
	names_read_hosts();
	answer.kind = GATE__EVENT__KIND__RULES_CHANGED;
	answer.reason = "";
	gate_send(watch->fd, &answer);
}

static int take_rules(Gate__Authority **authority, struct bh_err *err)
{
	bh_auto(bh_message_freep) Gate__Rules *rules =
		gate_receive_step(GATE_FD_CONTROL, &gate__rules__descriptor);

	if (!rules)
		return bh_refuse(err, EPROTO, "the rules did not arrive");
	if (!rules->has_policy)
		return 0;
	if (policy_unpack(rules->policy.data, rules->policy.len, &gate_policy, err) < 0)
		return bh_err_result(err);
	if (rules->proxies)
		proxies_parse(rules->proxies, &gate_proxies);
	return policy_needs_authority(gate_policy) ? authority_prepare(rules, authority, err) : 0;
}

static int make_loop(struct bh_err *err)
{
	static struct bh_watch streams = { GATE_FD_STREAMS, on_stream };
	static struct bh_watch control = { GATE_FD_CONTROL, on_control };

	relays.confined = gate_policy != NULL;
	if (bh_loop_new(&relays.loop, err) < 0 ||
	    bh_loop_add(relays.loop, &streams, EPOLLIN, err) < 0)
		return bh_err_result(err);
	return bh_loop_add(relays.loop, &control, EPOLLIN, err);
}

static int make_root(struct bh_err *err)
{
	bh_auto(bh_message_freep) Gate__Resolver *resolver =
		gate_receive_step(GATE_FD_CONTROL, &gate__resolver__descriptor);
	bh_auto(bh_closep) int root_fd = -1;

	if (!resolver)
		return bh_refuse(err, EPROTO, "the resolver's files did not arrive");
	if (jail_enter_root(NULL, 0, &root_fd, err) < 0)
		return bh_err_result(err);
	return gate_policy ? names_configure(root_fd, resolver, err) : 0;
}

static int enter_jail(struct bh_err *err)
{
	if (make_loop(err) < 0 || make_root(err) < 0 || jail_become_nobody(err) < 0)
		return bh_err_result(err);
	prctl(PR_SET_DUMPABLE, 0);
	if (!gate_policy)
		return jail_allow_only(JAIL_LISTS(jail_basic_syscalls, relay_syscalls), err);
	return jail_allow_only(JAIL_LISTS(jail_basic_syscalls, jail_thread_syscalls, relay_syscalls,
					  policy_syscalls),
			       err);
}

static void end_step(int result, struct bh_err *err)
{
	Gate__Outcome outcome = GATE__OUTCOME__INIT;

	outcome.error = result < 0 ? err->text : NULL;
	gate_send(GATE_FD_CONTROL, &outcome);
	if (result < 0)
		_exit(1);
}

int main(void)
{
	Gate__Authority *authority = NULL;
	struct bh_err err;

	/* Anywhere but in namespaces of its own, entering the jail would change others' mounts. */
	if (getpid() != 1) {
		fputs(GATE_PROGRAM " is started by bulkhead, not by hand\n", stderr);
		return 1;
	}
	prctl(PR_SET_NAME, GATE_PROGRAM); /* it was run by descriptor */
	umask(022);
	signal(SIGPIPE, SIG_IGN);
	bh_raise_descriptor_limit();
	end_step(take_rules(&authority, &err), &err);
	if (authority && gate_send_step(GATE_FD_CONTROL, authority, &err) < 0)
		return 1;
	bh_message_free(authority);
	end_step(enter_jail(&err), &err);
	bh_loop_run(relays.loop);
}
