/* The parts that move data between the host and a guest: through files, and over TCP. */
#include <arpa/inet.h>
#include <linux/veth.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/file.h"
#include "check/parts.h"
#include "net/netlink.h"
#include "policy/file.h"
#include "protocol/selftest_pattern.h"

/* From the range that is kept for examples. They exist only in the trial's two namespaces. */
#define HOST_ADDRESS "192.0.2.1"
#define GUEST_ADDRESS "192.0.2.2"
#define PREFIX_BITS 24
#define HOST_LINK "host0"
#define GUEST_LINK "eth0"
#define READ_BYTES (64 * BH_KIB)

static void *new_pattern(void)
{
	void *data = bh_alloc(1, PATTERN_BYTES);

	pattern_fill(data, PATTERN_BYTES, PATTERN_FROM_HOST);
	return data;
}

/* Checks that a file holds the guest's pattern. The guest made it, so it may be anything. */
static int verify_file(const char *path, const char *name, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	bh_auto(bh_buf_free) struct bh_buf data = { 0 };
	struct stat file;

	if (fd < 0 || fstat(fd, &file) < 0)
		return bh_fail(err, errno, "open %s", name);
	if (!S_ISREG(file.st_mode))
		return bh_refuse(err, EIO, "%s is no regular file", name);
	if (bh_read_fd(fd, 2 * PATTERN_BYTES, &data, err) < 0)
		return bh_wrap(err, "read %s", name);
	return pattern_verify(name, data.data, data.size, PATTERN_FROM_GUEST, err);
}

int part_files(struct part_run *run, struct bh_err *err)
{
	bh_auto(subject_close) struct subject subject = SUBJECT_NONE;
	bh_auto(bh_freep) void *data = new_pattern();

	if (bh_replace_file(AT_FDCWD, TRIAL_ROOTFS "/from-host", data, PATTERN_BYTES, 0644, err) <
		    0 ||
	    subject_start(&subject, run->trial, NULL, err) < 0 ||
	    subject_ask(&subject, "files", err) < 0 ||
	    verify_file(TRIAL_ROOTFS "/written", "the file that the guest wrote", err) < 0 ||
	    verify_file(TRIAL_ROOTFS "/mapped", "the file that the guest mapped", err) < 0)
		return bh_err_result(err);
	bh_buf_printf(&run->detail, "reads, writes and mappings carry the right bytes");
	return subject_finish(&subject, err);
}

/* Sets a link of our own namespace up, with an address if one is given. */
static int raise_link(const char *name, const char *address, struct bh_err *err)
{
	struct ifaddrmsg header = { AF_INET, PREFIX_BITS, .ifa_index = if_nametoindex(name) };
	bh_auto(netlink_closep) struct mnl_socket *netlink = NULL;
	struct netlink_message message;
	struct nlmsghdr *request =
		netlink_begin(&message, RTM_NEWADDR, NLM_F_CREATE, &header, sizeof(header));
	int result = 0;

	if (netlink_open(0, &netlink, err) < 0)
		return bh_err_result(err);
	if (address) {
		mnl_attr_put_u32(request, IFA_LOCAL, inet_addr(address));
		result = netlink_request(netlink, request);
	}
	result = result ?: netlink_set_up(netlink, header.ifa_index, true);
	return result < 0 ? bh_fail(err, -result, "set up %s", name) : 0;
}

static int make_veth(int peer_namespace_fd, struct bh_err *err)
{
	bh_auto(netlink_closep) struct mnl_socket *netlink = NULL;
	const struct ifinfomsg link = { 0 };
	struct netlink_message message;
	struct nlmsghdr *request =
		netlink_begin(&message, RTM_NEWLINK, NLM_F_CREATE, &link, sizeof(link));
	struct nlattr *info, *data, *peer;
	int result;

	if (netlink_open(0, &netlink, err) < 0)
		return bh_err_result(err);
	mnl_attr_put_strz(request, IFLA_IFNAME, GUEST_LINK);
	info = mnl_attr_nest_start(request, IFLA_LINKINFO);
	mnl_attr_put_strz(request, IFLA_INFO_KIND, "veth");
	data = mnl_attr_nest_start(request, IFLA_INFO_DATA);
	peer = mnl_attr_nest_start(request, VETH_INFO_PEER);
	mnl_nlmsg_put_extra_header(request, sizeof(link));
	mnl_attr_put_strz(request, IFLA_IFNAME, HOST_LINK);
	mnl_attr_put_u32(request, IFLA_NET_NS_FD, peer_namespace_fd);
	mnl_attr_nest_end(request, peer);
	mnl_attr_nest_end(request, data);
	mnl_attr_nest_end(request, info);
	result = netlink_request(netlink, request);
	return result < 0 ? bh_fail(err, -result, "make a veth pair") : 0;
}

static int furnish_namespace(const char *path, int outer_fd, struct bh_err *err)
{
	if (mknod(path, S_IFREG | 0600, 0) < 0 ||
	    mount("/proc/self/ns/net", path, NULL, MS_BIND, NULL) < 0)
		return bh_fail(err, errno, "mount a network namespace");
	if (make_veth(outer_fd, err) < 0 || raise_link("lo", NULL, err) < 0)
		return bh_err_result(err);
	return raise_link(GUEST_LINK, GUEST_ADDRESS, err);
}

/* Makes a namespace at path that a veth pair joins to the trial's, as Docker would. */
static int make_namespace(const char *path, struct bh_err *err)
{
	bh_auto(bh_closep) int outer_fd = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	int result;

	if (outer_fd < 0 || unshare(CLONE_NEWNET) < 0)
		return bh_fail(err, errno, "make a network namespace");
	result = furnish_namespace(path, outer_fd, err);
	if (setns(outer_fd, CLONE_NEWNET) < 0)
		return bh_fail(err, errno, "leave a network namespace");
	return result ?: raise_link(HOST_LINK, HOST_ADDRESS, err);
}

/* Returns the host's end of a connection that the guest makes to an address of ours. */
static int accept_guest(struct subject *subject, const char *address, struct bh_err *err)
{
	bh_auto(bh_closep) int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct sockaddr_in local = { AF_INET, .sin_addr = { inet_addr(address) } };
	bh_auto(bh_freep) char *request = NULL;
	socklen_t size = sizeof(local);
	int fd;

	if (listener < 0 || bind(listener, (struct sockaddr *)&local, size) < 0 ||
	    listen(listener, 1) < 0 || getsockname(listener, (struct sockaddr *)&local, &size) < 0)
		return bh_fail(err, errno, "listen on %s", address);
	request = bh_format("connect %s %u", address, ntohs(local.sin_port));
	if (subject_ask(subject, request, err) < 0 ||
	    trial_wait(subject->trial, listener, POLLIN, err) < 0)
		return bh_err_result(err);
	fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	return fd < 0 ? bh_fail(err, errno, "accept the guest's connection") : fd;
}

static int receive_pattern(const struct trial *trial, int fd, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf data = { 0 };
	ssize_t got;

	do {
		if (trial_wait(trial, fd, POLLIN, err) < 0)
			return bh_wrap(err, "receive from the guest");
		got = bh_read_some(fd, bh_buf_reserve(&data, READ_BYTES), READ_BYTES);
		if (got < 0)
			return bh_fail(err, (int)-got, "receive from the guest");
		bh_buf_commit(&data, got);
	} while (got > 0 && data.size <= PATTERN_BYTES);
	return pattern_verify("what the guest sent", data.data, data.size, PATTERN_FROM_GUEST, err);
}

static int send_pattern(const struct trial *trial, int fd, struct bh_err *err)
{
	bh_auto(bh_freep) uint8_t *data = new_pattern();

	for (size_t done = 0; done < PATTERN_BYTES;) {
		ssize_t sent;

		if (trial_wait(trial, fd, POLLOUT, err) < 0)
			return bh_wrap(err, "send to the guest");
		sent = bh_send(fd, data + done, PATTERN_BYTES - done, NULL, MSG_DONTWAIT);
		if (sent < 0 && sent != -EAGAIN)
			return bh_fail(err, (int)-sent, "send to the guest");
		done += bh_max(sent, 0);
	}
	shutdown(fd, SHUT_WR);
	return 0;
}

static int exchange(const struct trial *trial, const struct subject_config *config,
		    const char *address, struct bh_err *err)
{
	bh_auto(subject_close) struct subject subject = SUBJECT_NONE;
	bh_auto(bh_closep) int fd =
		subject_start(&subject, trial, config, err) ?: accept_guest(&subject, address, err);

	if (fd < 0)
		return fd;
	subject_tell(&subject, "exchange");
	if (receive_pattern(trial, fd, err) < 0 || send_pattern(trial, fd, err) < 0 ||
	    subject_listen(&subject, err) < 0)
		return bh_err_result(err);
	return subject_finish(&subject, err);
}

static bool denials_limit_connections(void)
{
	bh_auto(policy_freep) struct policy *policy = policy_new();
	struct bh_err ignored; /* check has reported it */

	return policy_add_denials(policy, &ignored) == 0 && policy_gates(policy);
}

int part_network(struct part_run *run, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format("%s/network", run->trial->dir);
	const struct subject_config gated = { .shares_network = true };
	const struct subject_config direct = { .network_path = path };

	if (denials_limit_connections()) {
		bh_buf_printf(&run->detail, POLICY_DENIALS_PATH " limits every connection");
		return PART_SKIPPED;
	}
	if (raise_link("lo", NULL, err) < 0 || exchange(run->trial, &gated, "127.0.0.1", err) < 0)
		return bh_wrap(err, "gated mode");
	if (access("/dev/net/tun", R_OK | W_OK) < 0) {
		bh_buf_printf(&run->detail, "gated mode works; direct mode needs /dev/net/tun");
		return PART_SKIPPED;
	}
	if (make_namespace(path, err) < 0 || exchange(run->trial, &direct, HOST_ADDRESS, err) < 0)
		return bh_wrap(err, "direct mode");
	bh_buf_printf(&run->detail, "TCP carries the right bytes both ways, gated and direct");
	return 0;
}
