#include "../../../cmd/bulkhead/check/advice.h"

#include "unit.h"

#define REMOUNT "mount -o remount,favordynmods "

static const struct bh_mount root = { .point = "/", .type = "ext4", .fs_options = "rw" };
static const struct bh_mount v1 = { .point = "/v1", .type = "cgroup", .fs_options = "rw,cpu" };
static const struct bh_mount v2 = { .point = "/v2", .type = "cgroup2", .fs_options = "rw" };

static void expect(const char *release, const char *nx_huge_pages, struct bh_mount one,
		   struct bh_mount other, const char *expected)
{
	const struct bh_mounts mounts = { (struct bh_mount[]){ one, other }, 2 };
	bh_auto(bh_freep) char *advice = advice_favordynmods(release, nx_huge_pages, &mounts);

	assert_string_equal(advice ?: "none", expected);
}

static void only_kernels_from_6_0_to_6_11_get_advice(void **unused)
{
	expect("5.15.0-91-generic", "N\n", root, v2, "none");
	expect("6.0.0", "N\n", root, v2, REMOUNT "/v2");
	expect("6.1.0-28-amd64", "Y\n", root, v2, REMOUNT "/v2");
	expect("6.11-rc1", "", root, v2, REMOUNT "/v2");
	expect("6.12.9+bpo-amd64", "N\n", root, v2, "none");
	expect("7.1.0", "N\n", root, v2, "none");
}

static void a_host_that_does_not_wait_gets_none(void **unused)
{
	struct bh_mount tuned_v1 = v1, tuned_v2 = v2;

	tuned_v1.fs_options = "rw,cpu,favordynmods";
	tuned_v2.fs_options = "rw,nsdelegate,favordynmods,memory_recursiveprot";
	expect("6.1.0", "N\n", root, tuned_v2, "none");
	expect("6.1.0", "N\n", v2, tuned_v1, "none");
	expect("6.1.0", "never\n", root, v2, "none");
}

static void the_command_suits_the_hosts_hierarchies(void **unused)
{
	expect("6.1.0", "N\n", v1, v2, REMOUNT "/v2");
	expect("6.1.0", "N\n", root, v1,
	       "mount --mkdir -t cgroup2 -o favordynmods none /run/cgroup2");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_kernels_from_6_0_to_6_11_get_advice),
		cmocka_unit_test(a_host_that_does_not_wait_gets_none),
		cmocka_unit_test(the_command_suits_the_hosts_hierarchies),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
