#include "enforce/refusals.h"

#include "unit.h"

#define LOOKUP(host) \
	"bulkhead: refused to look up " host ": no rule allows it: add --allow " host "\n"
#define CONNECTION(reason) "bulkhead: refused a connection to a.test port 80: " reason "\n"
#define PRIVATE     \
	CONNECTION( \
		"it resolves to a private or loopback address: add --allow [fd00::1]:80 or --allow-private")
#define DISK "bulkhead: the disk is full\n"

static void assert_summary(const char *notices, const char *expected)
{
	bh_auto(bh_buf_free) struct bh_buf summary = { 0 };

	refusals_sum_up(notices, &summary);
	refusals_advise(notices, &summary);
	assert_string_equal(bh_buf_text(&summary), expected);
}

static void refusals_become_one_line_and_their_flags_another(void **unused)
{
	assert_summary("", "");
	assert_summary(DISK DISK, DISK);
	assert_summary(LOOKUP("b.test") DISK PRIVATE LOOKUP("b.test")
			       CONNECTION("no rule allows it: add --allow a.test:80"),
		       DISK PRIVATE "bulkhead: refused to reach b.test, a.test:80\n"
				    "bulkhead: to allow what was refused, add --allow b.test "
				    "--allow '[fd00::1]:80' --allow a.test:80\n");
}

static void no_flag_is_advised_that_would_not_help_or_that_a_guest_has_forged(void **unused)
{
	static const char *const notices[] = {
		CONNECTION("no rule allows it: add \"a.test:80\" to \"allow\" in policy.json"),
		CONNECTION("denied by the rule \"a.test\" of /etc/bulkhead/deny.json"),
		"bulkhead: refused a change to /x: no rule allows it: add --allow a.test : protected\n",
		LOOKUP("*"),
		LOOKUP("10.0.0.0/8"),
		LOOKUP("a.test;id"),
	};

	for (size_t i = 0; i < bh_countof(notices); i++)
		assert_summary(notices[i], notices[i]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(refusals_become_one_line_and_their_flags_another),
		cmocka_unit_test(no_flag_is_advised_that_would_not_help_or_that_a_guest_has_forged),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
