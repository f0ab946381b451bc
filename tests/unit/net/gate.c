#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/message.h"
#include "network/internal.h"
#include "unit.h"

static void hear(void *heard, const char *text)
{
	bh_buf_printf(heard, "%s\n", text);
}

static void a_dormant_gate_that_cannot_start_says_so_and_refuses_calls(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf heard = { 0 };
	bh_auto(bh_fds_close) struct bh_fds ends = { 2 };
	struct network network = {
		.config = { .notify = hear, .context = &heard },
		.gate = { .pidfd = -1, .control.fd = -1, .program_fd = -1 },
	};
	struct bh_err err;

	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.fd), 0);
	network.gate.streams.fd = bh_take_fd(&ends.fd[1]);
	network.gate.rules = bh_message_new(&gate__rules__descriptor);
	assert_works(bh_loop_new(&network.loop, &err));
	assert_works(net_gate_start(&network, &err));
	assert_int_equal(bh_send(ends.fd[0], "", 1, NULL, 0), 1);
	bh_loop_run_once(network.loop, BH_FOREVER);
	assert_contains(bh_buf_text(&heard),
			"reach nothing until it starts again: start the gate: ");
	assert_true(bh_send(ends.fd[0], "", 1, NULL, 0) < 0);
	bh_loop_free(network.loop);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_dormant_gate_that_cannot_start_says_so_and_refuses_calls),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
