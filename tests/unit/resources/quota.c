#include "decode.h"

#include "resources/quota.h"

static struct bh_err err;

/* The quota after a create and an update; NULL if either is refused. */
static Oci__Resources *after(const char *create, const char *update)
{
	const char *steps[] = { create, update };
	Oci__Resources *quota = quota_new();

	for (size_t i = 0; quota && i < bh_countof(steps); i++) {
		bh_auto(bh_message_freep) Oci__Resources *changes =
			decode(steps[i], &oci__resources__descriptor);
		bh_auto(bh_message_freep) Oci__Resources *before = bh_take(&quota);

		quota_merge(before, changes, &quota, &err);
	}
	return quota;
}

/* Takes resources. */
static void assert_is(Oci__Resources *resources, const char *expected)
{
	bh_auto(bh_freep) char *actual = json_encode(resources, JSON_CAMEL);
	bh_auto(bh_freep) char *json = requote(expected);

	bh_message_free(resources);
	assert_string_equal(actual, json);
}

static void update_changes_only_what_it_sets(void **unused)
{
	assert_is(
		after("{'memory':{'limit':10,'swap':30},'cpu':{'quota':2000,'cpus':'1'},'pids':{'limit':5}}",
		      "{'memory':{'limit':20,'swap':0},'cpu':{'quota':0,'period':5000,'cpus':''},"
		      "'blockIO':{'weight':0},'devices':[{'access':'r'}]}"),
		"{'memory':{'limit':20,'swap':30},'cpu':{'quota':2000,'period':5000,'cpus':'1'},'pids':{'limit':5}}");
	assert_is(after("{'memory':{'limit':10,'swap':30}}", "{'memory':{'limit':-1}}"),
		  "{'memory':{'limit':-1,'swap':-1},'cpu':{}}");
}

static void limits_must_agree_once_merged(void **unused)
{
	assert_null(after("{'memory':{'limit':10,'swap':10}}", "{'memory':{'limit':20}}"));
	assert_contains(err.text, "memory+swap limit should be >= memory limit");
	assert_null(after("{}", "{'memory':{'swap':20}}"));
	assert_contains(err.text, "without memory limit");
}

static void unified_keys_that_size_a_guest_become_fields(void **unused)
{
	assert_is(
		after("{'memory':{'limit':1},'unified':{'memory.max':'2G','memory.high':'1'}}",
		      "{'unified':{'cpu.max':'max 2000','cpuset.cpus':'3','memory.high':'2'}}"),
		"{'memory':{'limit':2147483648},'cpu':{'quota':-1,'period':2000,'cpus':'3'},'unified':{'memory.high':'2'}}");
	assert_null(after("{}", "{'unified':{'memory.max':'99999999999T'}}"));
	assert_null(after("{}", "{'unified':{'cpu.max':'5000 x'}}"));
	assert_contains(err.text, "cpu.max: invalid value");
}

static void io_and_placement_go_to_the_host_and_the_rest_to_the_guest(void **unused)
{
	bh_auto(bh_message_freep) Oci__Resources *quota = after(
		"{'memory':{'limit':1},'cpu':{'shares':2,'cpus':'7','mems':'1'},'pids':{'limit':3}}",
		"{'blockIO':{'weight':10},'unified':{'io.max':'a','memory.high':'b'}}");

	assert_is(
		quota_for_guest(quota, "0"),
		"{'memory':{'limit':1},'cpu':{'shares':2,'cpus':'0'},'pids':{'limit':3},'unified':{'memory.high':'b'}}");
	assert_is(
		quota_for_host(quota),
		"{'memory':{},'cpu':{'shares':2,'cpus':'7','mems':'1'},'blockIo':{'weight':10},'unified':{'io.max':'a'}}");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(update_changes_only_what_it_sets),
		cmocka_unit_test(limits_must_agree_once_merged),
		cmocka_unit_test(unified_keys_that_size_a_guest_become_fields),
		cmocka_unit_test(io_and_placement_go_to_the_host_and_the_rest_to_the_guest),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
