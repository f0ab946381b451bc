#include "enforce/trust.h"

#include <stdio.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/fd.h"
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

#define BLOCK(label, text) "-----BEGIN " label "-----\r\n" text "\r\n-----END " label "-----\r\n"

static void a_key_among_the_hosts_roots_stays_on_the_host(void **unused)
{
	bh_auto(bh_closep) int fd = memfd_create("roots", MFD_CLOEXEC);
	bh_auto(bh_freep) char *path = bh_format("/proc/self/fd/%d", fd);
	bh_auto(bh_buf_free) struct bh_buf roots = { 0 };

	dprintf(fd, "%s# a remark\n%s%s", BLOCK("CERTIFICATE", "one"), BLOCK("PRIVATE KEY", "key"),
		BLOCK("TRUSTED CERTIFICATE", "two"));
	setenv("SSL_CERT_FILE", path, 1);
	trust_read(TRUST_PEM, &(Gate__Authority){ .pem = "ours" }, &roots);
	assert_string_equal(bh_buf_text(&roots),
			    BLOCK("CERTIFICATE", "one") BLOCK("TRUSTED CERTIFICATE", "two") "ours");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(javas_own_options_stay_and_ours_is_added_once),
		cmocka_unit_test(a_key_among_the_hosts_roots_stays_on_the_host),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
