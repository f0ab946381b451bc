#include "unit.h"

#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/loop.h"

static struct bh_loop *loop;
static struct bh_watch watches[2];
static struct bh_timer timers[3];
static char fired[8];

static void close_both(struct bh_watch *watch, uint32_t events)
{
	fired[strlen(fired)] = 'w';
	bh_loop_close(loop, &watches[0]);
	bh_loop_close(loop, &watches[1]);
}

static void a_watch_removed_by_a_callback_is_not_called(void **unused)
{
	struct bh_err err;

	for (size_t i = 0; i < bh_countof(watches); i++) {
		watches[i] =
			(struct bh_watch){ .fd = eventfd(1, EFD_CLOEXEC), .ready = close_both };
		assert_int_equal(bh_loop_add(loop, &watches[i], EPOLLIN, &err), 0);
	}
	bh_loop_run_once(loop, BH_FOREVER);
	assert_string_equal(fired, "w");
}

static void note_timer(struct bh_timer *timer)
{
	fired[strlen(fired)] = (char)('0' + (timer - timers));
	if (timer == &timers[0])
		bh_loop_quit(loop);
}

static void timers_fire_in_order_unless_stopped(void **unused)
{
	for (size_t i = 0; i < bh_countof(timers); i++) {
		timers[i].expired = note_timer;
		bh_timer_start(loop, &timers[i], 1);
	}
	bh_timer_start(loop, &timers[0], 5);
	bh_timer_stop(loop, &timers[1]);
	bh_loop_run(loop);
	assert_string_equal(fired, "20");
}

static int new_loop(void **unused)
{
	memset(fired, 0, sizeof(fired));
	return bh_loop_new(&loop, &(struct bh_err){ 0 });
}

static int free_loop(void **unused)
{
	bh_loop_free(loop);
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(a_watch_removed_by_a_callback_is_not_called,
						new_loop, free_loop),
		cmocka_unit_test_setup_teardown(timers_fire_in_order_unless_stopped, new_loop,
						free_loop),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
