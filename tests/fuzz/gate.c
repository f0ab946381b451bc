/*
 * A guest's lookups and connections, through the whole gate under a policy. Nothing that the policy
 * forbids may be looked up, dialled or named to a server. The linker puts stand-ins in the place of
 * the resolver and of the network.
 *
 * The first byte chooses the kind of call and its destination, and the second how the rest is cut.
 */
#include "gate.h"

#include <assert.h>
#include <netdb.h>
#include <resolv.h>

#include "base/fd.h"
#include "fuzz.h"
#include "json/json.h"
#include "tls.h"

#define INPUT_MAX 2048 /* all answers fit in a socket */
#define PIECES_MAX 32

#define NAMED_ADDRESS 0x0a000001 /* of every name */
#define OPEN_ADDRESS 0x0a000002
#define CLOSED_ADDRESS 0x0a000003
#define POLICY                                                                                           \
	"{\"version\": 1, \"allow\": [\"a.test\", \"*.b.test\", \"10.0.0.2\"], \"allow_private\": true," \
	" \"deny\": [\"x.b.test\"]}"

struct policy *gate_policy;
static int server_fd = -1;

static bool is_allowed(const char *name)
{
	const char *suffix = name ? strstr(name, ".b.test") : NULL;

	return bh_streq(name, "a.test") || (suffix && !bh_streq(name, "x.b.test"));
}

typeof(getaddrinfo) __wrap_getaddrinfo;
typeof(freeaddrinfo) __wrap_freeaddrinfo;
typeof(res_query) __wrap_res_query;
typeof(net_dial) __wrap_net_dial;
typeof(gate_send) __wrap_gate_send;
int __wrap_bh_thread_start(pthread_t *thread, void *(*run)(void *), void *argument,
			   struct bh_err *err);

int __wrap_getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
		       struct addrinfo **out)
{
	static struct sockaddr_in address = { AF_INET };
	static struct addrinfo found = { .ai_addr = (struct sockaddr *)&address };

	assert(is_allowed(name));
	address.sin_addr.s_addr = htonl(NAMED_ADDRESS);
	*out = &found;
	return name[0] == 'n' ? EAI_NONAME : 0;
}

void __wrap_freeaddrinfo(struct addrinfo *found)
{
}

int __wrap_res_query(const char *name, int class, int type, uint8_t *response, int size)
{
	/* One or two labels may name a service. */
	const char *host = name[0] == '_' ? strstr(name, "a.test") : NULL;

	assert(is_allowed(name) || is_allowed(host));
	h_errno = NO_DATA;
	return -1;
}

int __wrap_net_dial(const struct net_endpoint *to, int type)
{
	int pair[2];

	assert(to->address.s6_addr32[3] != htonl(CLOSED_ADDRESS));
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) < 0)
		abort();
	server_fd = pair[1];
	bh_send(server_fd, "HTTP/1.1 200 OK\r\n\r\n", 19, NULL, 0);
	shutdown(server_fd, SHUT_WR);
	return pair[0];
}

void __wrap_gate_send(int fd, const void *message)
{
	assert(protobuf_c_message_get_packed_size(message) < GATE_MESSAGE_SIZE_MAX);
}

int __wrap_bh_thread_start(pthread_t *thread, void *(*run)(void *), void *argument,
			   struct bh_err *err)
{
	run(argument);
	return 0;
}

static int assert_host_allowed(struct http_filter *filter, const char *name, struct bh_err *err)
{
	assert(is_allowed(name));
	return 0;
}

static void check_what_the_server_got(void)
{
	bh_auto(http_filter_free) struct http_filter filter = { assert_host_allowed,
								.sniff = true };
	bh_auto(bh_buf_free) struct bh_buf passed = { 0 };
	uint8_t bytes[4 * INPUT_MAX];
	ssize_t size = bh_receive(server_fd, bytes, sizeof(bytes), NULL, 0);
	struct tls_hello hello;
	struct bh_err err;

	if (size <= 0)
		return;
	if (tls_begins(bytes, size))
		assert(tls_hello_parse(bytes, size, &hello) == 0 && is_allowed(hello.name));
	else
		assert(http_filter_feed(&filter, bytes, size, &passed, &err) == 0);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	static const char query[] = "\0\1\1\0\0\1\0\0\0\0\0\0\1a\4test\0\0\1\0\1";
	bh_auto(bh_buf_free) struct bh_buf answer = { 0 };
	Policy__File *file;
	struct bh_err err;

	if (json_decode(POLICY, strlen(POLICY), &policy__file__descriptor, 0, &file, &err) < 0)
		abort();
	gate_policy = policy_new();
	policy_add(gate_policy, POLICY__ROLE__INSTALLED, "fuzz", file);
	names_answer(query, sizeof(query) - 1, NS_PACKETSZ, &answer);
	return 0;
}

/* Returns the gate's end of a stream that holds the bytes, in frames of step bytes. */
static int open_stream(const uint8_t *data, size_t size, size_t step, int *guest_fd)
{
	struct relay_stream stream = { 0 };
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) < 0)
		abort();
	net_set_option(pair[0], SOL_SOCKET, SO_SNDBUF, BH_MIB);
	stream.fd = *guest_fd = pair[1];
	for (size_t at = 0; at < size; at += step)
		relay_stream_write(&stream, data + at, bh_min(step, size - at));
	relay_stream_send(&stream, RELAY_FRAME_END);
	relay_stream_flush(&stream);
	shutdown(pair[1], SHUT_WR);
	return pair[0];
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct {
		uint32_t kind, address;
		uint16_t port;
	} calls[] = {
		{ RELAY_CONNECT, NAMED_ADDRESS, 443 },
		{ RELAY_CONNECT, OPEN_ADDRESS, 443 },
		{ RELAY_CONNECT, CLOSED_ADDRESS, 443 },
		{ RELAY_CONNECT, CLOSED_ADDRESS, RELAY_DNS_PORT },
		{ RELAY_DATAGRAM, CLOSED_ADDRESS, RELAY_DNS_PORT },
	};
	struct bh_reader in = { data, bh_min(size, INPUT_MAX) };
	const typeof(calls[0]) *chosen = &calls[bh_read_u8(&in) % bh_countof(calls)];
	size_t step = bh_read_u8(&in) + 1 + bh_min(size, INPUT_MAX) / PIECES_MAX;
	struct relay_call call = { { chosen->kind }, in.next };
	bh_auto(bh_closep) int guest_fd = -1;

	call.request.to = net_endpoint_ipv4(chosen->address, chosen->port);
	if (chosen->kind == RELAY_DATAGRAM)
		call.request.size = bh_min(in.left, RELAY_DATAGRAM_MAX);
	call.stream_fd = open_stream(in.next, in.left, step, &guest_fd);
	if (serve_call(&call) != RELAY_TAKEN)
		abort();
	if (chosen->address == NAMED_ADDRESS) {
		assert(server_fd >= 0);
		check_what_the_server_got();
	}
	bh_closep(&server_fd);
	return 0;
}
