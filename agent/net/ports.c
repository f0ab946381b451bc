/* BPF programs say when to look at the kernel's tables of sockets, so nothing polls. */
#include "agent/net/ports.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <uthash.h>
#include <utlist.h>

#include "agent/net/bpf.h"
#include "agent/net/net.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "net/tcp_table.h"
#include "relay/channel.h"

/* A program hears of a close just before it happens. */
#define RECHECK_MS 50
/* With many sockets a look is slow, so the pause before the next is this many times as long. */
#define PAUSE_FACTOR 10
/* A UDP port is opened before its bind, which may fail. */
#define BIND_MS 2000
/* No table lists the sockets that wait for the answer to a ping. */
#define PING_MS 60000
#define EPHEMERAL_PORT_FIRST 32768
#define OPS_FIELD(name) offsetof(struct bpf_sock_ops, name)

struct port {
	struct port_key key;
	bool is_ephemeral; /* as in the host's struct net_port */
	bool seen;	   /* by the current look */
	int64_t keep_until_ms;
	UT_hash_handle hh;
};

struct question {
	ports_answer_fn *answer; /* or NULL */
	void *context;
	bool opens;
	struct question *prev, *next;
};

static bool on_message(struct channel *unused, struct bh_reader bytes);
static void on_end(struct channel *unused);
static void on_timer(struct bh_timer *timer);

static struct channel channel = { .received = on_message, .ended = on_end };
static struct bh_timer soon = { on_timer }, recheck = { on_timer }, expiry = { on_timer };
static struct port *ports;
static struct question *questions;
static bool follows_udp, is_claimed;
static int pause_ms = RECHECK_MS;

static struct port *find(struct port_key key)
{
	struct port *port;

	HASH_FIND(hh, ports, &key, sizeof(key), port);
	return port;
}

static struct port *add(struct port_key key)
{
	struct port *port = bh_new(struct port);

	*port = (struct port){ key, .seen = true };
	HASH_ADD(hh, ports, key, sizeof(key), port);
	return port;
}

static void drop(struct port *port)
{
	HASH_DEL(ports, port);
	free(port);
}

static void ask(struct port_message message, ports_answer_fn *answer, void *context)
{
	struct question *question;

	if (channel.has_ended) {
		if (answer)
			answer(context, 0, 0);
		return;
	}
	question = bh_new(struct question);
	*question = (struct question){ answer, context, message.op == PORT_OPEN };
	DL_APPEND(questions, question);
	channel_send(&channel, &message, sizeof(message), NULL, 0);
}

static void answer_next(int error, uint16_t port)
{
	bh_auto(bh_freep) struct question *question = questions;

	DL_DELETE(questions, question);
	if (question->answer)
		question->answer(question->context, error, port);
}

static bool on_message(struct channel *unused, struct bh_reader bytes)
{
	struct port_message message;
	struct port *failed;

	if (!port_message_read(&bytes, &message))
		return false;
	if (message.op != PORT_ANSWER) {
		net_datagrams_deliver(&message, bytes);
		return true;
	}
	if (!questions)
		return false;
	/* One that nobody waits for is kept, or each look would try it again. */
	failed = message.error && questions->opens && questions->answer ? find(message.key) : NULL;
	if (failed)
		drop(failed);
	answer_next((int)message.error, message.key.local.port);
	return true;
}

static void on_end(struct channel *unused)
{
	struct port *port, *next;

	while (questions)
		answer_next(0, 0);
	HASH_ITER(hh, ports, port, next)
		drop(port);
}

/* Marks a port as seen, and returns whether it is open. */
static bool mark(struct port_key key)
{
	struct port *port = find(key);

	if (port)
		*port = (struct port){ key, port->is_ephemeral, .seen = true, .hh = port->hh };
	return port != NULL;
}

/* The table does not say whether a socket on "::" takes IPv4 too, as most do. */
static void note_socket(struct port_key key, bool is_server)
{
	struct port_key twin = { key.protocol, net_endpoint_ipv4(INADDR_ANY, key.local.port) };
	bool has_twin = IN6_IS_ADDR_UNSPECIFIED(&key.local.address);
	bool is_open = mark(key), twin_is_open = has_twin && mark(twin);

	if (key.protocol == IPPROTO_UDP)
		is_open |= mark(port_key_anywhere(key)) || twin_is_open;
	if (is_open || !is_server)
		return;
	ask((struct port_message){ PORT_OPEN, .key = add(key)->key }, NULL, NULL);
	if (has_twin && !twin_is_open)
		ask((struct port_message){ PORT_OPEN, .key = add(twin)->key }, NULL, NULL);
}

static bool note_tcp(const struct net_tcp_socket *socket, void *unused)
{
	struct net_endpoint catcher = net_endpoint_ipv4(NET_CATCHER_ADDRESS, NET_CATCHER_PORT);

	if (socket->state == TCP_LISTEN && !net_endpoint_equal(&socket->local, &catcher))
		note_socket((struct port_key){ IPPROTO_TCP, socket->local }, true);
	return socket->state == TCP_LISTEN;
}

/* A server that a checkpoint has restored has claimed no port. */
static bool note_udp(const struct net_tcp_socket *socket, void *unused)
{
	note_socket((struct port_key){ IPPROTO_UDP, socket->local },
		    socket->remote.port == 0 && socket->local.port < EPHEMERAL_PORT_FIRST);
	return true;
}

static void expire_by(int64_t deadline_ms)
{
	if (!expiry.prev || deadline_ms < expiry.deadline_ms)
		bh_timer_start(agent_loop, &expiry, bh_left_ms(deadline_ms));
}

static void look(void)
{
	int64_t start_ms = bh_now_ms();
	struct port *port, *next;

	HASH_ITER(hh, ports, port, next)
		port->seen = false;
	net_tcp_table_read(note_tcp, NULL);
	if (follows_udp)
		net_udp_table_read(note_udp, NULL);
	pause_ms = (int)bh_max(RECHECK_MS, (bh_now_ms() - start_ms) * PAUSE_FACTOR);
	HASH_ITER(hh, ports, port, next) {
		if (port->seen)
			continue;
		if (bh_left_ms(port->keep_until_ms) > 0) {
			expire_by(port->keep_until_ms);
			continue;
		}
		channel_send(&channel, &(struct port_message){ PORT_CLOSE, .key = port->key },
			     sizeof(struct port_message), NULL, 0);
		drop(port);
	}
}

static void on_timer(struct bh_timer *timer)
{
	if (!channel.has_ended)
		look();
}

/* Where programs claim their ports, a new listener is open already. */
static void on_change(const void *data, size_t size)
{
	if (!is_claimed)
		bh_timer_start(agent_loop, &soon, 0);
	if (!is_claimed || !recheck.prev)
		bh_timer_start(agent_loop, &recheck, pause_ms);
	else
		expire_by(bh_deadline_ms(pause_ms + RECHECK_MS));
}

/* Ends a program with a record in the ring at the label CHANGE, and none at DONE. */
enum label {
	DONE = -100,
	CHANGE,
	STATE
};

static int attach_watch(struct net_program *p, enum bpf_prog_type type, uint32_t attach_type,
			struct bh_err *err)
{
	static struct net_ring ring = { .record = on_change };
	bh_auto(bh_closep) int cgroup_fd = open("/sys/fs/cgroup", O_RDONLY | O_CLOEXEC);

	if (cgroup_fd < 0)
		return bh_fail(err, errno, "open the root cgroup");
	if (!ring.size && net_ring_open(&ring, sysconf(_SC_PAGESIZE), err) < 0)
		return bh_err_result(err);
	net_label(p, CHANGE);
	net_emit(p, BPF_PUT(BPF_DW, BPF_REG_10, -8, 0), BPF_MAP(BPF_REG_1, ring.watch.fd),
		 BPF_STACK(BPF_REG_2, -8), BPF_SET(BPF_REG_3, 8), BPF_SET(BPF_REG_4, 0),
		 BPF_HELPER(ringbuf_output));
	net_label(p, DONE);
	net_emit(p, BPF_RETURN(1));
	return net_program_attach(p, type, attach_type, cgroup_fd, err);
}

static int watch_listeners(struct bh_err *err)
{
	struct net_program program = { 0 }, *p = &program;

	net_emit(p, BPF_GET(BPF_W, BPF_REG_0, BPF_REG_1, OPS_FIELD(op)),
		 BPF_IF(BPF_JNE, BPF_REG_0, BPF_SOCK_OPS_TCP_LISTEN_CB, STATE),
		 BPF_SET(BPF_REG_2, BPF_SOCK_OPS_STATE_CB_FLAG), BPF_HELPER(sock_ops_cb_flags_set),
		 BPF_GOTO(CHANGE));
	net_label(p, STATE);
	net_emit(p, BPF_IF(BPF_JNE, BPF_REG_0, BPF_SOCK_OPS_STATE_CB, DONE),
		 BPF_GET(BPF_W, BPF_REG_0, BPF_REG_1, OPS_FIELD(args[0])), /* the old state */
		 BPF_IF(BPF_JNE, BPF_REG_0, BPF_TCP_LISTEN, DONE));
	return attach_watch(p, BPF_PROG_TYPE_SOCK_OPS, BPF_CGROUP_SOCK_OPS, err);
}

int ports_follow_udp(struct bh_err *err)
{
	struct net_program program = { 0 }, *p = &program;

	follows_udp = true;
	net_emit(p, BPF_GET(BPF_W, BPF_REG_0, BPF_REG_1, offsetof(struct bpf_sock, type)),
		 BPF_IF(BPF_JNE, BPF_REG_0, SOCK_DGRAM, DONE));
	return attach_watch(p, BPF_PROG_TYPE_CGROUP_SOCK, BPF_CGROUP_INET_SOCK_RELEASE, err);
}

void ports_connect(int stream_fd)
{
	static bool is_watching;
	struct bh_err err;

	channel.loop = agent_loop;
	if (stream_fd < 0) {
		channel_close(&channel);
		on_end(&channel);
		return;
	}
	if (channel_open(&channel, stream_fd, &err) < 0 ||
	    (!is_watching && watch_listeners(&err) < 0))
		bh_warn("watch for listeners: %s", err.text);
	is_watching = true;
	look();
}

static bool has_number(const struct port_key *key)
{
	for (const struct port *port = ports; port; port = port->hh.next)
		if (port->key.protocol == key->protocol && port->key.local.port == key->local.port)
			return true;
	return false;
}

static bool is_followed(const struct port_key *key)
{
	return key->protocol == IPPROTO_TCP || follows_udp;
}

void ports_open(struct port_key key, unsigned flags, ports_answer_fn *answer, void *context)
{
	struct port *port = find(key);
	bool is_open = port && !port->is_ephemeral;

	is_claimed = true;
	if (is_followed(&key)) {
		port = port ?: add(key);
		port->is_ephemeral = false;
		port->keep_until_ms = key.protocol == IPPROTO_UDP ? bh_deadline_ms(BIND_MS) : 0;
	}
	if (is_open || !is_followed(&key)) {
		answer(context, 0, key.local.port);
		return;
	}
	if (key.protocol == IPPROTO_UDP)
		expire_by(port->keep_until_ms);
	ask((struct port_message){ PORT_OPEN, flags | PORT_AWAITED, .key = key }, answer, context);
}

/* The host would find a number taken that we hold ourselves. Then the guest's kernel decides. */
void ports_probe(struct port_key key, ports_answer_fn *answer, void *context)
{
	if (key.local.port && has_number(&key))
		look();
	if (!is_followed(&key) ||
	    (key.local.port && (key.protocol == IPPROTO_UDP || has_number(&key))))
		answer(context, 0, key.local.port);
	else
		ask((struct port_message){ PORT_PROBE, .key = key }, answer, context);
}

void ports_send(struct port_key key, struct net_endpoint remote, const void *payload, size_t size)
{
	struct port *port = find(key) ?: find(port_key_anywhere(key));

	if (channel_is_congested(&channel))
		return;
	if (!port) {
		port = add(port_key_anywhere(key));
		port->is_ephemeral = true;
		on_change(NULL, 0); /* its socket may be gone already */
	}
	if (key.protocol == IPPROTO_ICMP)
		port->keep_until_ms = bh_deadline_ms(PING_MS);
	channel_send(&channel, &(struct port_message){ PORT_DATAGRAM, .key = key, remote },
		     sizeof(struct port_message), payload, size);
}
