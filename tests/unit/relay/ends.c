/* How ends and resets cross two relays, as the guest's and the host's are joined. */
#include <poll.h>

#include "base/clock.h"
#include "base/fd.h"
#include "relay/relay.h"
#include "unit.h"

#define PATIENCE_MS 60000

static struct relay_set near, far;
static int client, server;
static uint8_t bytes[64 * BH_KIB];

/* Returns the relay's end. */
static int tcp_pair(int *other)
{
	struct net_endpoint address = net_endpoint_ipv4(INADDR_LOOPBACK, 0), from;
	bh_auto(bh_closep) int listener = net_listen(&address);
	union net_sockaddr bound;

	assert_int_equal(getsockname(listener, &bound.any, &(socklen_t){ sizeof(bound) }), 0);
	address = net_endpoint_from_sockaddr(&bound.any);
	*other = net_dial(&address, SOCK_STREAM);
	assert_true(bh_wait_fd(listener, POLLIN, PATIENCE_MS) > 0);
	return net_accept(listener, &address, &from);
}

static int unix_pair(int *other)
{
	int fds[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds), 0);
	*other = fds[1];
	return fds[0];
}

static int join(int (*pair)(int *other))
{
	struct bh_err err;
	int stream_fd;

	near = (struct relay_set){ 0 };
	if (bh_loop_new(&near.loop, &err) < 0)
		return -1;
	far = near;
	relay_join(&near, unix_pair(&stream_fd), pair(&client));
	relay_join(&far, stream_fd, pair(&server));
	return 0;
}

static int over_tcp(void **unused)
{
	return join(tcp_pair);
}

static int over_unix(void **unused)
{
	return join(unix_pair);
}

static int tear_down(void **unused)
{
	relay_set_clear(&near);
	relay_set_clear(&far);
	bh_loop_free(near.loop);
	bh_closep(&client);
	bh_closep(&server);
	return 0;
}

#define run_until(condition)                                                \
	for (int64_t end_ms = bh_deadline_ms(PATIENCE_MS); !(condition);) { \
		assert_true(bh_left_ms(end_ms) > 0);                        \
		bh_loop_run_once(near.loop, 1);                             \
	}

static void say(int fd, size_t size)
{
	assert_int_equal(bh_send(fd, bytes, size, NULL, 0), size);
}

/* Sends until every buffer on the way is full. Returns how much. */
static size_t fill(int fd)
{
	size_t total = 0;

	for (int refusals = 0; refusals < 20; bh_loop_run_once(near.loop, 1)) {
		ssize_t sent;

		for (size_t i = 0; i < sizeof(bytes); i++)
			bytes[i] = (total + i) % 251;
		sent = bh_send(fd, bytes, sizeof(bytes), NULL, 0);
		refusals = sent < 0 ? refusals + 1 : 0;
		total += bh_max(sent, 0);
		assert_true(total < 256 * BH_MIB);
	}
	return total;
}

static ssize_t hear(int fd)
{
	ssize_t got;

	run_until((got = bh_receive(fd, bytes, sizeof(bytes), NULL, 0)) != -EAGAIN);
	return got;
}

/* Reads what fill sent. Returns how much came, and checks how it ended. */
static size_t hear_all(int fd, int end)
{
	size_t total = 0;
	ssize_t got;

	while ((got = hear(fd)) > 0)
		for (ssize_t i = 0; i < got; i++)
			if (bytes[i] != total++ % 251)
				fail_msg("byte %zu is wrong", total - 1);
	assert_int_equal(got, end);
	return total;
}

static void reset(int *fd)
{
	net_reset_on_close(*fd, true);
	bh_closep(fd);
}

static void note_sender(const struct relay_sender *sender, void *found)
{
	*(bool *)found = true;
}

static bool is_sending(void)
{
	bool found = false;

	relay_for_each_sender(&near, note_sender, &found);
	return found;
}

static void each_direction_ends_by_itself(void **unused)
{
	say(client, 4);
	shutdown(client, SHUT_WR);
	assert_int_equal(hear(server), 4);
	assert_int_equal(hear(server), 0);
	say(server, 5);
	bh_closep(&server);
	assert_int_equal(hear(client), 5);
	assert_int_equal(hear(client), 0);
	run_until(near.count + far.count == 0);
	assert_int_equal(hear(client), 0);
}

static void a_sender_counts_until_its_slow_peer_has_everything(void **unused)
{
	size_t size = fill(client);

	bh_closep(&client);
	for (int i = 0; i < 20; i++)
		bh_loop_run_once(near.loop, 1);
	assert_true(is_sending());
	assert_int_equal(hear_all(server, 0), size);
	run_until(!is_sending());
}

static void a_reset_follows_the_bytes_that_came_before_it(void **unused)
{
	struct relay_socket sender;
	size_t size = 0;

	/* More than the client's socket holds, so that the reset has to wait. */
	net_set_option(client, SOL_SOCKET, SO_RCVBUF, 64 * BH_KIB);
	relay_socket_init(&sender, server);
	while (size < 6 * sizeof(bytes)) {
		for (size_t i = 0; i < 4096; i++)
			bytes[i] = size++ % 251;
		say(server, 4096);
		run_until(relay_socket_is_flushed(&sender));
	}
	reset(&server);
	for (int i = 0; i < 20; i++)
		bh_loop_run_once(near.loop, 1);
	assert_int_equal(hear_all(client, -ECONNRESET), size);
	run_until(near.count + far.count == 0);
}

/* The relay's write takes the error, after which its read finds what looks like a clean end. */
static void a_reset_that_a_write_meets_is_still_a_reset(void **unused)
{
	fill(client);
	reset(&server);
	assert_int_equal(hear(client), -ECONNRESET);
}

static void a_reset_after_a_half_close_stops_the_sender(void **unused)
{
	shutdown(client, SHUT_WR);
	assert_int_equal(hear(server), 0);
	reset(&client);
	run_until(bh_send(server, bytes, 1, NULL, 0) == -EPIPE);
	run_until(near.count + far.count == 0);
}

static void the_death_of_a_relay_resets_both_peers(void **unused)
{
	say(server, 3);
	say(client, 3);
	assert_int_equal(hear(client), 3);
	assert_int_equal(hear(server), 3);
	relay_set_clear(&far);
	assert_int_equal(hear(server), -ECONNRESET);
	assert_int_equal(hear(client), -ECONNRESET);
}

static void closing_with_bytes_unread_is_a_reset(void **unused)
{
	say(client, 10);
	run_until(bh_wait_fd(server, POLLIN, 0) > 0);
	say(server, 3);
	bh_closep(&server);
	assert_int_equal(hear(client), 3);
	assert_int_equal(hear(client), -ECONNRESET);
}

static void a_message_with_descriptors_resets_both_peers(void **unused)
{
	say(server, 3);
	assert_int_equal(hear(client), 3);
	assert_int_equal(bh_send(client, bytes, 1, &(struct bh_fds){ 1, { STDIN_FILENO } }, 0), 1);
	assert_int_equal(hear(server), -ECONNRESET);
	assert_int_equal(hear(client), -ECONNRESET);
}

#define tcp_test(test)                                       \
	{                                                    \
#test " over TCP", test, over_tcp, tear_down \
	}
#define unix_test(test)                                        \
	{                                                      \
#test " over unix", test, over_unix, tear_down \
	}

int main(void)
{
	const struct CMUnitTest tests[] = {
		tcp_test(each_direction_ends_by_itself),
		unix_test(each_direction_ends_by_itself),
		tcp_test(a_sender_counts_until_its_slow_peer_has_everything),
		unix_test(a_sender_counts_until_its_slow_peer_has_everything),
		tcp_test(a_reset_follows_the_bytes_that_came_before_it),
		tcp_test(a_reset_that_a_write_meets_is_still_a_reset),
		tcp_test(a_reset_after_a_half_close_stops_the_sender),
		tcp_test(the_death_of_a_relay_resets_both_peers),
		unix_test(the_death_of_a_relay_resets_both_peers),
		tcp_test(closing_with_bytes_unread_is_a_reset),
		unix_test(closing_with_bytes_unread_is_a_reset),
		unix_test(a_message_with_descriptors_resets_both_peers),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
