#include "unit.h"

#include "base/alloc.h"
#include "base/message.h"
#include "json/json.h"
#include "named/agreement.h"

#define SETUP "'setup':{'user':{'name':'u','uid':1,'gid':1,'home':'/h'}}"
#define RUNNING                                                              \
	"'policy':{'allow':['a.test','b.test'],'limits':{'memory_mib':64}}," \
	"'publish':['80'],'mounts':[{'destination':'/data','source':'/data'}]"

static Store__Sandbox *sandbox_with(const char *workspace, const char *fields)
{
	bh_auto(bh_freep) char *json = bh_format(
		"{'policy_origin':'flags','workspace':{%s," SETUP "},%s}", workspace, fields);
	Store__Sandbox *sandbox = NULL;
	struct bh_err err;

	for (char *quote = json; (quote = strchr(quote, '\''));)
		*quote = '"';
	assert_works(
		json_decode(json, strlen(json), &store__sandbox__descriptor, 0, &sandbox, &err));
	return sandbox;
}

/* Returns the refusal, or an empty text. */
static const char *visit(const char *workspace, const char *fields, const char *image)
{
	bh_auto(bh_message_freep) Store__Sandbox *running =
		sandbox_with("'path':'/w','lower':{}", RUNNING);
	bh_auto(bh_message_freep) Store__Sandbox *asked = sandbox_with(workspace, fields);
	const struct named_config config = { "box", image, .sandbox = asked };
	Store__Record record = STORE__RECORD__INIT;
	const struct store_entry entry = { .name = "box", .record = &record };
	static struct bh_err err;

	record.sandbox = running;
	if (agreement_check_root(&entry, &config, &err) < 0 ||
	    agreement_check_running(&entry, &config, NULL, &err) < 0)
		return err.text;
	return "";
}

static const char *join(const char *fields)
{
	return visit("'path':'/w/part','lower':{}", fields, NULL);
}

static void a_visitor_may_repeat_flags_or_leave_them_out(void **unused)
{
	assert_string_equal(join(RUNNING), "");
	assert_string_equal(join("'policy':{}"), "");
	assert_string_equal(join("'policy':{'allow':['b.test','a.test']}"), "");
}

static void a_flag_that_is_not_in_force_is_refused_by_name(void **unused)
{
	assert_contains(join("'policy':{'allow':['c.test']}"), "another --allow:");
	assert_contains(join("'policy':{'allow':['a.test']}"), "another --allow:");
	assert_contains(join("'policy':{'protect':['Makefile']}"), "another --protect:");
	assert_contains(join("'policy':{'limits':{'memory_mib':32}}"), "another --memory:");
	assert_contains(join("'policy':{'deny':['a.test']}"), "another --policy:");
	assert_contains(join("'policy':{},'publish':['81']"), "another --publish:");
	assert_contains(join("'policy':{},'mounts':[{'destination':'/x'}]"), "another --mount:");
}

static void another_workspace_or_root_is_refused(void **unused)
{
	assert_contains(visit("'path':'/wide','lower':{}", RUNNING, NULL), "is running in /w:");
	assert_contains(visit("'path':'/w'", RUNNING, "debian"), "neither --image nor --rootfs");
	assert_contains(visit("'path':'/w','lower':{'tree':'/r'}", RUNNING, NULL),
			"neither --image");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_visitor_may_repeat_flags_or_leave_them_out),
		cmocka_unit_test(a_flag_that_is_not_in_force_is_refused_by_name),
		cmocka_unit_test(another_workspace_or_root_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
