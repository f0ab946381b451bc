#include "cgroup/room.h"

#include <fcntl.h>

#include "base/file.h"
#include "unit.h"

static void put(const char *path, const char *text)
{
	struct bh_err err;

	assert_works(bh_replace_file(AT_FDCWD, path, text, strlen(text), 0600, &err));
}

static int enter_folder(void **unused)
{
	struct bh_err err;
	char name[] = "room.XXXXXX";

	return chdir(getenv("TMPDIR") ?: "/tmp") || !mkdtemp(name) || chdir(name) ||
	       bh_make_dirs("top/pod/server", 0700, &err);
}

static void the_tightest_limit_counts_and_cached_files_are_free(void **unused)
{
	const struct cgroup_place place = { "./top/pod/server", "./top", .unified = true };

	put("top/pod/server/memory.max", "max\n");
	assert_int_equal(cgroup_memory_room(&place), UINT64_MAX);
	put("top/pod/memory.max", "1000\n");
	put("top/pod/memory.current", "900\n");
	put("top/pod/memory.stat", "anon 600\ninactive_file 200\nactive_file 100\n");
	assert_int_equal(cgroup_memory_room(&place), 400);
	put("top/memory.max", "5000\n");
	put("top/memory.current", "5001\n");
	assert_int_equal(cgroup_memory_room(&place), 0);
}

static void version_1_has_other_files(void **unused)
{
	const struct cgroup_place place = { "./top/pod/server", "./top" };

	put("top/memory.limit_in_bytes", "9223372036854771712\n");
	assert_int_equal(cgroup_memory_room(&place), UINT64_MAX);
	put("top/pod/server/memory.limit_in_bytes", "1000\n");
	put("top/pod/server/memory.usage_in_bytes", "700\n");
	put("top/pod/server/memory.stat", "inactive_file 1\ntotal_inactive_file 200\n");
	assert_int_equal(cgroup_memory_room(&place), 500);
	assert_int_equal(cgroup_memory_room(&(struct cgroup_place){ 0 }), UINT64_MAX);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_tightest_limit_counts_and_cached_files_are_free),
		cmocka_unit_test(version_1_has_other_files),
	};

	return cmocka_run_group_tests(tests, enter_folder, NULL);
}
