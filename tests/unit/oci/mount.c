#include "decode.h"

#include <sys/mount.h>

#include "oci/mount.h"

static struct oci_mount_options parse(const char *json)
{
	bh_auto(bh_message_freep) Oci__Mount *mount = decode(json, &oci__mount__descriptor);
	struct oci_mount_options options;
	struct bh_err err;

	assert_int_equal(oci_mount_parse(mount, &options, &err), 0);
	return options;
}

static void flags_are_split_from_data(void **unused)
{
	struct oci_mount_options o =
		parse("{'options':['nosuid','mode=755','','rslave','size=1k','tmpcopyup']}");

	assert_int_equal(o.set, MS_NOSUID);
	assert_int_equal(o.propagation, MS_SLAVE | MS_REC);
	assert_string_equal(o.data, "mode=755,size=1k");
	assert_true(o.tmpcopyup && !o.bind && !o.idmap);
}

static void last_of_two_contradicting_options_counts(void **unused)
{
	struct oci_mount_options o =
		parse("{'options':['ro','rw','exec','noexec','noatime','relatime',"
		      "'rrw','rro','rnoatime','rstrictatime','shared','private']}");

	assert_int_equal(o.set, MS_NOEXEC | MS_RELATIME);
	assert_int_equal(o.cleared, MS_RDONLY);
	assert_int_equal(o.recursive_set, MOUNT_ATTR_RDONLY | MOUNT_ATTR_STRICTATIME);
	assert_int_equal(o.recursive_cleared, MOUNT_ATTR__ATIME);
	assert_int_equal(o.propagation, MS_PRIVATE);
}

static void bind_comes_from_the_type_or_an_option(void **unused)
{
	assert_true(parse("{'type':'bind'}").bind);
	assert_false(parse("{'type':'none','options':['bind']}").recursive);
	assert_true(parse("{'type':'none','options':['rbind']}").bind);
	assert_true(parse("{'options':['rbind','bind']}").recursive);
}

static void every_listed_option_is_kept_out_of_the_data(void **unused)
{
	size_t count = 0;

	for (; oci_mount_option_name(count); count++) {
		bh_auto(bh_freep) char *json =
			bh_format("{'options':['%s']}", oci_mount_option_name(count));

		assert_int_equal(parse(json).data[0], '\0');
	}
	assert_string_equal(oci_mount_option_name(count - 1), "runbindable");
}

static void data_longer_than_a_page_is_refused(void **unused)
{
	bh_auto(bh_freep) char *json = bh_format("{'options':['a','%04094d']}", 0);
	bh_auto(bh_message_freep) Oci__Mount *mount = decode(json, &oci__mount__descriptor);
	struct oci_mount_options options;
	struct bh_err err;

	assert_int_equal(oci_mount_parse(mount, &options, &err), -E2BIG);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(flags_are_split_from_data),
		cmocka_unit_test(last_of_two_contradicting_options_counts),
		cmocka_unit_test(bind_comes_from_the_type_or_an_option),
		cmocka_unit_test(every_listed_option_is_kept_out_of_the_data),
		cmocka_unit_test(data_longer_than_a_page_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
