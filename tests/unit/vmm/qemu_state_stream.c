#include <signal.h>

#include "base/fd.h"
#include "base/thread.h"
#include "protocol/vm_control.h"
#include "unit.h"
#include "vmm/qemu/state_stream.h"

#define SIZE (BH_MIB + 3) /* more than a socket holds */

static uint8_t sent[SIZE], received[SIZE + 1];
static ssize_t received_size;
static struct bh_err err;

static void *be_saving_qemu(void *fd)
{
	bh_write_all(*(int *)fd, sent, SIZE);
	bh_closep(fd);
	return NULL;
}

static void *be_loading_qemu(void *fd)
{
	received_size = bh_read_full(*(int *)fd, received, sizeof(received));
	bh_closep(fd);
	return NULL;
}

static int carry(struct bh_buf *state, bool saving)
{
	bh_auto(bh_loop_freep) struct bh_loop *loop = NULL;
	bh_auto(state_stream_close) struct state_stream stream = { 0 };
	pthread_t qemu;
	int fd, result;

	assert_int_equal(bh_loop_new(&loop, &err), 0);
	fd = state_stream_open(&stream, loop, state, saving, &err);
	assert_true(fd >= 0);
	assert_int_equal(
		bh_thread_start(&qemu, saving ? be_saving_qemu : be_loading_qemu, &fd, &err), 0);
	result = state_stream_finish(&stream, &err);
	pthread_join(qemu, NULL);
	return result;
}

static void what_was_saved_can_be_loaded_again_and_again(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf state = { 0 };

	for (size_t i = 0; i < SIZE; i++)
		sent[i] = i % 251;
	assert_int_equal(carry(&state, true), 0);
	for (int i = 0; i < 2; i++) {
		assert_int_equal(carry(&state, false), 0);
		assert_int_equal(received_size, SIZE);
		assert_memory_equal(received, sent, SIZE);
	}
}

static void a_state_that_is_too_large_fails_the_save(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf state = { 0 };

	bh_buf_reserve(&state, CONTROL_STATE_BYTES_MAX);
	bh_buf_commit(&state, CONTROL_STATE_BYTES_MAX);
	assert_int_equal(carry(&state, true), -EFBIG);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(what_was_saved_can_be_loaded_again_and_again),
		cmocka_unit_test(a_state_that_is_too_large_fails_the_save),
	};

	signal(SIGPIPE, SIG_IGN); /* a failed save hangs up on the writer */
	return cmocka_run_group_tests(tests, NULL, NULL);
}
