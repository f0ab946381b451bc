/* Tells the host where containers listen. A BPF program says when to look, so nothing polls. */
#include <fcntl.h>

#include "agent/net/bpf.h"
#include "agent/net/net.h"
#include "base/fd.h"
#include "base/log.h"
#include "net/listeners.h"

/* The program hears of a close just before it happens. */
#define RECHECK_MS 50
#define OPS_FIELD(name) offsetof(struct bpf_sock_ops, name)

static void on_timer(struct bh_timer *timer);

static int stream = -1;
static struct bh_timer look = { on_timer }, recheck = { on_timer };
static struct net_listeners reported;

static void report(void)
{
	struct net_endpoint catcher = net_endpoint_ipv4(NET_CATCHER_ADDRESS, NET_CATCHER_PORT);
	struct net_listeners now;

	net_listeners_read(&now);
	for (uint32_t i = 0; i < now.count; i++)
		if (net_endpoint_equal(&now.items[i], &catcher))
			now.items[i] = now.items[--now.count];
	if (stream < 0 || memcmp(&now, &reported, sizeof(now)) == 0)
		return;
	reported = now;
	if (bh_write_all(stream, &now, sizeof(now)) < 0)
		bh_closep(&stream);
}

static void on_timer(struct bh_timer *timer)
{
	report();
}

static void on_change(const void *data, size_t size)
{
	bh_timer_start(agent_loop, &look, 0);
	bh_timer_start(agent_loop, &recheck, RECHECK_MS);
}

static int watch_listeners(struct net_ring *ring, struct bh_err *err)
{
	enum {
		DONE = -100,
		CHANGE,
		STATE
	};
	bh_auto(bh_closep) int cgroup_fd = open("/sys/fs/cgroup", O_RDONLY | O_CLOEXEC);
	struct net_program program = { 0 }, *p = &program;

	if (cgroup_fd < 0)
		return bh_fail(err, errno, "open the root cgroup");
	if (net_ring_open(ring, sysconf(_SC_PAGESIZE), err) < 0)
		return bh_err_result(err);
	net_emit(p, BPF_GET(BPF_W, BPF_REG_0, BPF_REG_1, OPS_FIELD(op)),
		 BPF_IF(BPF_JNE, BPF_REG_0, BPF_SOCK_OPS_TCP_LISTEN_CB, STATE),
		 BPF_SET(BPF_REG_2, BPF_SOCK_OPS_STATE_CB_FLAG), BPF_HELPER(sock_ops_cb_flags_set),
		 BPF_GOTO(CHANGE));
	net_label(p, STATE);
	net_emit(p, BPF_IF(BPF_JNE, BPF_REG_0, BPF_SOCK_OPS_STATE_CB, DONE),
		 BPF_GET(BPF_W, BPF_REG_0, BPF_REG_1, OPS_FIELD(args[0])), /* the old state */
		 BPF_IF(BPF_JNE, BPF_REG_0, BPF_TCP_LISTEN, DONE));
	net_label(p, CHANGE);
	net_emit(p, BPF_PUT(BPF_DW, BPF_REG_10, -8, 0), BPF_MAP(BPF_REG_1, ring->watch.fd),
		 BPF_STACK(BPF_REG_2, -8), BPF_SET(BPF_REG_3, 8), BPF_SET(BPF_REG_4, 0),
		 BPF_HELPER(ringbuf_output));
	net_label(p, DONE);
	net_emit(p, BPF_RETURN(1));
	return net_program_attach(p, BPF_PROG_TYPE_SOCK_OPS, BPF_CGROUP_SOCK_OPS, cgroup_fd, err);
}

void net_report_listeners(int stream_fd)
{
	static struct net_ring ring = { .record = on_change };
	struct bh_err err;

	bh_closep(&stream);
	stream = stream_fd;
	if (reported.count)
		reported = (struct net_listeners){ 0 };
	if (stream < 0)
		return;
	if (!ring.size && watch_listeners(&ring, &err) < 0)
		bh_warn("watch for listeners: %s", err.text);
	report();
}
