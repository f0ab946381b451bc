#include "enforce/trust.h"

#include "base/message.h"
#include "oci/edit.h"
#include "unit.h"

static void javas_own_options_stay_and_ours_is_added_once(void **unused)
{
	bh_auto(bh_message_freep) Oci__Process *process = bh_message_new(&oci__process__descriptor);
	size_t found = 0;

	oci_set_variable(process, "JAVA_TOOL_OPTIONS", "-Xmx1g");
	trust_set_variables(process);
	trust_set_variables(process);
	for (size_t i = 0; i < process->n_env; i++)
		found += bh_streq(
			process->env[i],
			"JAVA_TOOL_OPTIONS=-Djavax.net.ssl.trustStore=/dev/.bulkhead-ca.p12 -Xmx1g");
	assert_int_equal(found, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(javas_own_options_stay_and_ours_is_added_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
