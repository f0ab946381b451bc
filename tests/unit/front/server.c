#include "server.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "net/endpoint.h"
#include "stage.h"
#include "unit.h"

static struct net_endpoint ours;

static int start(void **unused)
{
	static Serve__FrontConfig config = SERVE__FRONT_CONFIG__INIT;
	struct net_endpoint any = net_endpoint_ipv4(INADDR_LOOPBACK, 0);
	int fd = net_listen(&any);
	union net_sockaddr bound;
	struct bh_err err;

	assert_int_equal(getsockname(fd, &bound.any, &(socklen_t){ sizeof(bound) }), 0);
	ours = net_endpoint_from_sockaddr(&bound.any);
	assert_works(server_start(fd, &config, &err));
	return 0;
}

static int send_text(const char *text)
{
	int fd = net_dial(&ours, SOCK_STREAM);

	assert_int_equal(bh_write_all(fd, text, strlen(text)), 0);
	return fd;
}

static void assert_reads(int fd, const char *end)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };

	while (!strstr(bh_buf_text(&text), end)) {
		assert_int_equal(bh_read_some(fd, bh_buf_reserve(&text, 1), 1), 1);
		bh_buf_commit(&text, 1);
	}
}

static void a_client_that_stalls_anywhere_is_cut_off(void **unused)
{
	static const char *const halves[] = {
		"",
		"GET /hea",
		"GET /health HTTP/1.1\r\nHost: a\r\n",
		"POST /sandboxes HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n{",
	};
	char byte;

	for (size_t i = 0; i < bh_countof(halves); i++) {
		bh_auto(bh_closep) int fd = send_text(halves[i]);

		do
			server_enforce_deadlines(bh_deadline_ms(61000));
		while (bh_wait_fd(fd, POLLIN, 10) < 0);
		assert_true(read(fd, &byte, 1) <= 0);
	}
}

static void a_connection_outlasts_a_refusal(void **unused)
{
	bh_auto(bh_closep) int fd =
		send_text("POST /volumes HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n{}"
			  "GET /health HTTP/1.1\r\nHost: a\r\n\r\n");

	assert_reads(fd, "does not support volumes");
	assert_reads(fd, "\r\n\r\nok\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_client_that_stalls_anywhere_is_cut_off),
		cmocka_unit_test(a_connection_outlasts_a_refusal),
	};

	return cmocka_run_group_tests(tests, start, NULL);
}
