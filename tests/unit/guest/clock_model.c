/* Runs the model against a host and a guest that are simulated, a tenth of a second at a time. */
#include "guest/clock_model.h"
#include "base/clock.h"
#include "unit.h"

#define TICK_NS (100 * BH_NS_PER_MS)
#define HOUR_S 3600
#define BOUND_NS (30 * BH_NS_PER_MS) /* 50 ms, less what the agent may still be slewing */

static struct world {
	struct host_time host;
	double host_rate, skew;
	int64_t guest_raw_ns, sample_error_ns;
	Clock__Setting setting;

	struct clock_model model;
	int64_t next_look_ns;
	int wakes;
} w;

static void begin(double host_rate, double skew)
{
	w = (struct world){
		.host = { 5 * BH_NS_PER_S, 6 * BH_NS_PER_S, 7 * BH_NS_PER_S,
			  1800000000 * BH_NS_PER_S },
		.host_rate = host_rate,
		.skew = skew,
		.sample_error_ns = BH_NS_PER_MS,
	};
	w.setting.realtime_ns = w.host.real_ns - 5 * BH_NS_PER_MS;
	w.model = clock_model_new(w.host, 5 * BH_NS_PER_MS);
}

static int64_t guest_error_ns(void)
{
	double since_ns = (double)(w.guest_raw_ns - w.setting.raw_ns);

	return llabs(w.setting.realtime_ns - w.host.real_ns +
		     (int64_t)(since_ns * (1 + (double)w.setting.rate_ppb / BH_NS_PER_S)));
}

/* Each sample is as wrong as it may be, in turn to one side and to the other. */
static void look(void)
{
	int64_t wrong_ns = w.wakes % 2 ? w.sample_error_ns : -w.sample_error_ns;
	struct clock_sample sample = { w.host, w.guest_raw_ns + wrong_ns, w.sample_error_ns };

	if (clock_model_is_due(&w.model, w.host)) {
		w.setting = clock_model_update(&w.model, &sample);
		w.wakes++;
	}
	w.next_look_ns = w.host.raw_ns + w.model.look_again_ms * BH_NS_PER_MS;
}

/* Returns the guest's largest error. */
static int64_t pass(int64_t seconds)
{
	int64_t worst_ns = 0;

	for (int64_t tick = 0; tick < seconds * BH_NS_PER_S / TICK_NS; tick++) {
		int64_t adjusted_ns = (int64_t)(TICK_NS * (1 + w.host_rate));

		w.host.raw_ns += TICK_NS;
		w.host.monotonic_ns += adjusted_ns;
		w.host.boot_ns += adjusted_ns;
		w.host.real_ns += adjusted_ns;
		w.guest_raw_ns += (int64_t)(TICK_NS * (1 + w.skew));
		worst_ns = bh_max(worst_ns, guest_error_ns());
		if (w.host.raw_ns >= w.next_look_ns)
			look();
	}
	return worst_ns;
}

static void a_drifting_guest_stays_in_step_and_is_seldom_woken(void **unused)
{
	for (int ppm = -400; ppm <= 400; ppm += 200) {
		begin(40e-6, ppm * 1e-6);
		pass(20);
		assert_int_equal(w.wakes, 0);
		assert_in_range(pass(24 * HOUR_S), 0, BOUND_NS);
		assert_in_range(w.wakes, 1, 20);
	}
}

static void the_guest_follows_changes_of_the_hosts_rate(void **unused)
{
	begin(0, 0);
	pass(HOUR_S);
	w.host_rate = 1000e-6;
	assert_in_range(pass(HOUR_S), 0, BOUND_NS);
	w.host_rate = -0.08;
	pass(6);
	assert_in_range(pass(HOUR_S), 0, BOUND_NS);
	assert_in_range(w.wakes, 1, 15);
}

static void a_step_is_passed_on_as_one(void **unused)
{
	begin(10e-6, 20e-6);
	for (int64_t step_s = -1000000; step_s <= 1000000; step_s += 2000000) {
		pass(HOUR_S);
		w.host.real_ns += step_s * BH_NS_PER_S;
		look();
		assert_true(w.setting.stepped);
		assert_in_range(pass(3 * HOUR_S), 0, BOUND_NS);
		assert_false(w.setting.stepped);
	}
}

static void a_suspend_is_made_up_for_whether_or_not_the_guest_counted_it(void **unused)
{
	for (int counted = 0; counted <= 1; counted++) {
		begin(10e-6, 20e-6);
		pass(HOUR_S);
		w.host.real_ns += HOUR_S * BH_NS_PER_S;
		w.host.boot_ns += HOUR_S * BH_NS_PER_S;
		w.guest_raw_ns += BH_NS_PER_S * HOUR_S * counted;
		look();
		assert_false(w.setting.stepped);
		assert_in_range(pass(6 * HOUR_S), 0, BOUND_NS);
		assert_in_range(w.wakes, 1, 20);
	}
}

static void a_guest_whose_counter_is_far_off_is_brought_into_step(void **unused)
{
	begin(0, 0.005);
	pass(120);
	assert_in_range(pass(6 * HOUR_S), 0, BOUND_NS);
	assert_in_range(w.wakes, 1, 20);
}

static void a_vague_sample_is_taken_again_soon(void **unused)
{
	begin(0, 0);
	w.sample_error_ns = 300 * BH_NS_PER_MS;
	pass(60);
	w.sample_error_ns = BH_NS_PER_MS;
	pass(5);
	assert_in_range(pass(HOUR_S), 0, BOUND_NS);
}

static void no_reading_gives_a_rate_out_of_range(void **unused)
{
	static const int64_t readings[] = { INT64_MIN, INT64_MAX, 0, -1, INT64_MAX, INT64_MAX };

	begin(0, 0);
	for (size_t i = 0; i < bh_countof(readings); i++) {
		w.host.raw_ns += (int64_t)(i % 2) * BH_NS_PER_S;
		w.setting =
			clock_model_update(&w.model, &(struct clock_sample){ w.host, readings[i] });
		assert_in_range(llabs(w.setting.rate_ppb), 0, BH_NS_PER_S / 8);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_drifting_guest_stays_in_step_and_is_seldom_woken),
		cmocka_unit_test(the_guest_follows_changes_of_the_hosts_rate),
		cmocka_unit_test(a_step_is_passed_on_as_one),
		cmocka_unit_test(a_suspend_is_made_up_for_whether_or_not_the_guest_counted_it),
		cmocka_unit_test(a_guest_whose_counter_is_far_off_is_brought_into_step),
		cmocka_unit_test(a_vague_sample_is_taken_again_soon),
		cmocka_unit_test(no_reading_gives_a_rate_out_of_range),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
