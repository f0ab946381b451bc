/* What a supervisor makes of a VM process that misbehaves. */
#include "protocol/vm_control.h"

#include <sys/socket.h>

#include "unit.h"
#include "vm/console.h"

static int ours, theirs;
static struct bh_err err;

static int set_up(void **unused)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) < 0)
		return -1;
	ours = pair[0];
	theirs = pair[1];
	return 0;
}

static int tear_down(void **unused)
{
	bh_closep(&ours);
	bh_closep(&theirs);
	return 0;
}

static void a_late_reply_is_not_taken_for_the_next(void **unused)
{
	assert_int_equal(control_await_reply(ours, 1, 1, NULL, &err), -ETIMEDOUT);
	control_send_reply(theirs, 1, NULL, NULL);
	control_send_reply(theirs, 2, &(struct bh_err){ .code = ENOSPC, .text = "full" }, NULL);
	assert_int_equal(control_await_reply(ours, 2, 60000, NULL, &err), -ENOSPC);
	assert_string_equal(err.text, "full");
}

static void a_hostile_reply_is_still_a_printable_failure(void **unused)
{
	struct control_reply reply = { .serial = 1, .code = INT32_MIN };

	memset(reply.text, '\033', sizeof(reply.text));
	assert_int_equal(write(theirs, &reply, sizeof(reply)), sizeof(reply));
	assert_int_equal(control_await_reply(ours, 1, 60000, NULL, &err), -EIO);
	assert_int_equal(strspn(err.text, "?"), sizeof(reply.text) - 1);

	assert_int_equal(write(theirs, &reply, 3), 3);
	assert_int_equal(control_await_reply(ours, 1, 60000, NULL, &err), -EPIPE);
}

static void a_launch_from_another_release_is_refused(void **unused)
{
	struct launch sent = launch_new(), got;

	sent.vcpus = 3;
	sent.fds[LAUNCH_RAM] = STDERR_FILENO;
	assert_int_equal(launch_send(ours, &sent, &err), 0);
	assert_int_equal(launch_receive(theirs, &got, &err), 0);
	assert_int_equal(got.vcpus, 3);
	assert_true(got.fds[LAUNCH_RAM] > STDERR_FILENO && got.fds[LAUNCH_KVM] < 0);
	launch_close(&got);

	sent.version++;
	assert_int_equal(launch_send(ours, &sent, &err), 0);
	assert_int_equal(launch_receive(theirs, &got, &err), -EPROTO);
}

static void the_console_keeps_whole_last_lines_and_no_control_codes(void **unused)
{
	static const char last[] = "\nKernel panic - \033[2Jno init\r\nend\0\r\n";
	static struct console console = { PTHREAD_MUTEX_INITIALIZER };
	static char flood[3 * CONSOLE_SIZE];
	char text[40];

	memset(flood, 'x', sizeof(flood));
	console_append(&console, flood, sizeof(flood));
	console_tail(&console, text, sizeof(text));
	assert_int_equal(strlen(text), sizeof(text) - 1);

	console_append(&console, last, sizeof(last) - 1);
	console_tail(&console, text, sizeof(text));
	assert_string_equal(text, "Kernel panic - ?[2Jno init\nend");
	assert_true(console_find(&console, "no ", text, sizeof(text)));
	assert_string_equal(text, "no init");
}

#define socket_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		socket_test(a_late_reply_is_not_taken_for_the_next),
		socket_test(a_hostile_reply_is_still_a_printable_failure),
		socket_test(a_launch_from_another_release_is_refused),
		cmocka_unit_test(the_console_keeps_whole_last_lines_and_no_control_codes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
