/* Two fronts in one process. Their broker dials by socketpair, and its guests echo. */
#include "peer.h"

#include <stdatomic.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/message.h"
#include "base/thread.h"
#include "link.h"
#include "unit.h"

#define SELF 7

static void *(*far_end)(void *);
static atomic_uint beats, dials;
static Serve__Call call = SERVE__CALL__INIT;
static struct bh_err err;

static void *answer(void *argument)
{
	struct bh_err ignored;
	bh_auto(bh_closep) int fd = link_open((int)(intptr_t)argument, true, BH_FOREVER, &ignored);

	peer_answer(fd);
	return NULL;
}

static void *speak_http(void *argument)
{
	bh_auto(bh_closep) int fd = (int)(intptr_t)argument;

	bh_send(fd, "HTTP/1.1 400 No\r\n\r\n", strlen("HTTP/1.1 400 No\r\n\r\n"), NULL, 0);
	return NULL;
}

static void *echo(void *argument)
{
	bh_auto(bh_closep) int fd = (int)(intptr_t)argument;
	char data[4096];
	ssize_t size;

	while ((size = bh_read_some(fd, data, sizeof(data))) > 0)
		bh_write_all(fd, data, size);
	return NULL;
}

static int lease(const struct ttrpc_request *request, void *(*run)(void *), struct bh_err *error)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) < 0)
		abort();
	bh_send(request->fds->fd[0], "", 1, &(struct bh_fds){ 1, { pair[0] } }, 0);
	close(pair[0]);
	return bh_thread_start(NULL, run, (void *)(intptr_t)pair[1], error);
}

int broker_call_here(const struct ttrpc_request *request, void *reply, struct bh_err *error)
{
	Serve__Opened opened = SERVE__OPENED__INIT;

	if (bh_streq(request->method, "ListReplicas")) {
		beats++;
		return 0;
	}
	if (bh_streq(request->method, "DialPeer")) {
		dials++;
		return lease(request, far_end, error);
	}
	if (bh_streq(request->method, "Open")) {
		opened.id = "opened";
		*(void **)reply = bh_message_copy(&opened);
		return lease(request, echo, error);
	}
	while (bh_streq(request->method, "Pause") && beats < 2)
		usleep(10000);
	return bh_refuse(error, EDQUOT, "%s for %s", request->method,
			 ((const Serve__Call *)request->message)->key);
}

static int start(void **unused)
{
	peer_self = SELF;
	call.key = "a key";
	return link_set_secret("a secret", &err);
}

static int reset(void **unused)
{
	far_end = answer;
	beats = dials = 0;
	return 0;
}

static int ask(uint32_t number, const char *method, const void *message)
{
	return peer_call(number,
			 &(struct ttrpc_request){ &serve__broker__descriptor, method, message },
			 NULL, &err);
}

static void a_refusal_crosses_whole_after_beats(void **unused)
{
	assert_int_equal(ask(SELF, "Pause", &call), -EDQUOT);
	assert_string_equal(err.text, "Pause for a key");
}

static void a_peer_cannot_make_us_dial(void **unused)
{
	assert_int_equal(ask(SELF, "DialPeer", &(Serve__Peer)SERVE__PEER__INIT), -ENOSYS);
	assert_int_equal(dials, 1);
}

static void no_call_goes_to_the_wrong_replica_or_to_a_stranger(void **unused)
{
	assert_int_equal(ask(SELF + 1, "Kill", &call), -EHOSTUNREACH);
	assert_contains(err.text, "another replica has the address");
	far_end = speak_http;
	assert_int_equal(ask(SELF, "Kill", &call), -EHOSTUNREACH);
	assert_contains(err.text, "TLS has failed");
}

static void a_silent_peer_is_given_up(void **unused)
{
	bh_auto(bh_fds_close) struct bh_fds pair = { 2 };

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair.fd), 0);
	assert_int_equal(link_open(bh_take_fd(&pair.fd[0]), false, bh_deadline_ms(1), &err),
			 -ETIMEDOUT);
}

static uint8_t sent[4 * BH_MIB], returned[sizeof(sent)];

static void *send_all(void *argument)
{
	bh_write_all(*(int *)argument, sent, sizeof(sent));
	return NULL;
}

static void a_leased_connection_carries_both_ways_at_once(void **unused)
{
	bh_auto(bh_fds_close) struct bh_fds pair = { 2 }, received = { 0 };
	bh_auto(bh_message_freep) Serve__Opened *opened = NULL;
	Serve__Access access = SERVE__ACCESS__INIT;
	struct bh_fds fds = { 1 };
	pthread_t sender;

	for (size_t i = 0; i < sizeof(sent); i++)
		sent[i] = i % 251;
	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair.fd), 0);
	fds.fd[0] = pair.fd[1];
	assert_works(peer_call(
		SELF, &(struct ttrpc_request){ &serve__broker__descriptor, "Open", &access, &fds },
		&opened, &err));
	assert_string_equal(opened->id, "opened");
	assert_int_equal(bh_receive(pair.fd[0], returned, 1, &received, MSG_DONTWAIT), 1);
	assert_works(bh_thread_start(&sender, send_all, &received.fd[0], &err));
	assert_int_equal(bh_read_full(received.fd[0], returned, sizeof(returned)), sizeof(sent));
	assert_memory_equal(returned, sent, sizeof(sent));
	pthread_join(sender, NULL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(a_refusal_crosses_whole_after_beats, reset),
		cmocka_unit_test_setup(a_peer_cannot_make_us_dial, reset),
		cmocka_unit_test_setup(no_call_goes_to_the_wrong_replica_or_to_a_stranger, reset),
		cmocka_unit_test(a_silent_peer_is_given_up),
		cmocka_unit_test_setup(a_leased_connection_carries_both_ways_at_once, reset),
	};

	return cmocka_run_group_tests(tests, start, NULL);
}
