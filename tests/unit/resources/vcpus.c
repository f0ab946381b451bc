#include "decode.h"

#include "resources/vcpus.h"

static struct vcpu_pool pool;

static void boot(unsigned count, unsigned max)
{
	pool = (struct vcpu_pool){ .max = max };
	for (unsigned i = 0; i < count; i++)
		CPU_SET(i, &pool.present);
}

static void assert_list(const cpu_set_t *set, const char *expected)
{
	bh_auto(bh_freep) char *list = vcpus_format(set);

	assert_string_equal(list, expected);
}

/* Places a container with these limits, and checks where. */
static void join(const char *json, const char *expected)
{
	bh_auto(bh_message_freep) Oci__Cpu *cpu = decode(json, &oci__cpu__descriptor);
	cpu_set_t chosen;

	vcpus_choose(&pool, cpu, &chosen);
	assert_list(&chosen, expected);
	vcpus_note_user(&pool, cpu, &chosen);
}

static unsigned at_boot(const char *json)
{
	bh_auto(bh_message_freep) Oci__Cpu *cpu = decode(json, &oci__cpu__descriptor);

	return vcpus_at_boot(cpu, 32);
}

static void a_guest_boots_with_the_vcpus_that_its_limits_can_use(void **unused)
{
	assert_int_equal(at_boot("{}"), 32);
	assert_int_equal(at_boot("{'quota':-1}"), 32);
	assert_int_equal(at_boot("{'quota':1}"), 1);
	assert_int_equal(at_boot("{'quota':100000}"), 1);
	assert_int_equal(at_boot("{'quota':100001}"), 2);
	assert_int_equal(at_boot("{'quota':3000,'period':1000}"), 3);
	assert_int_equal(at_boot("{'quota':9223372036854775807,'period':1}"), 32);
	assert_int_equal(at_boot("{'cpus':'0-3'}"), 4);
	assert_int_equal(at_boot("{'cpus':'0-7','quota':200000}"), 2);
	assert_int_equal(at_boot("{'cpus':'40-42'}"), 3);
	assert_int_equal(at_boot("{'cpus':'17'}"), 1);
}

static void a_quota_rounds_up_to_the_least_used_vcpus(void **unused)
{
	boot(4, 4);
	join("{'quota':1000}", "0");
	join("{'quota':1001,'period':1000}", "1-2");
	join("{'quota':150000}", "0,3");
	join("{'quota':900000}", "0-3");
	join("{'quota':-1}", "0-3");
}

static void a_cpuset_keeps_its_numbers_if_the_guest_can_have_them(void **unused)
{
	boot(1, 32);
	join("{'cpus':'17,19'}", "17,19");
	assert_list(&pool.present, "0,17,19");
	join("{'cpus':'0,17','quota':100000}", "0");
	join("{'cpus':'0,62-63'}", "1-3");
	join("{'cpus':'0-63'}", "0-31");
}

static void a_pod_gains_vcpus_only_when_its_quotas_need_them(void **unused)
{
	boot(1, 32);
	join("{'quota':30000}", "0");
	join("{'quota':70000}", "0");
	join("{'quota':10000}", "1");
	join("{'quota':90000}", "1");
	assert_list(&pool.present, "0-1");
	join("{'quota':300000}", "2-4");
	join("{}", "0-31");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_guest_boots_with_the_vcpus_that_its_limits_can_use),
		cmocka_unit_test(a_quota_rounds_up_to_the_least_used_vcpus),
		cmocka_unit_test(a_cpuset_keeps_its_numbers_if_the_guest_can_have_them),
		cmocka_unit_test(a_pod_gains_vcpus_only_when_its_quotas_need_them),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
