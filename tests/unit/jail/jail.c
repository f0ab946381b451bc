#include <grp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "base/file.h"
#include "inside.h"

static struct bh_err err;

static void look_around(void)
{
	const struct jail_bind binds[] = {
		{ "/etc/passwd", "/deep/users" },
		{ "/nowhere", .optional = true },
		{ "/dev/zero", .for_anyone = true },
	};
	int writable_fd;

	check(jail_enter_root(binds, bh_countof(binds), &writable_fd, &err) == 0);
	check(access("/etc", F_OK) < 0 && access("/../etc", F_OK) < 0);
	check(open("/deep/users", O_WRONLY) < 0 && errno == EROFS);
	check(mkdir("/made", 0755) < 0 && errno == EROFS);
	check(mkdirat(writable_fd, "made", 0755) == 0 && access("/made", F_OK) == 0);
	check(jail_become_nobody(&err) == 0 && own_capabilities() == 0);
	check(open("/deep/users", O_RDONLY) >= 0 && open("/dev/zero", O_RDWR) >= 0);
}

static void the_root_holds_only_its_binds_and_is_read_only(void **unused)
{
	assert_int_equal(run_inside(JAIL_NAMESPACES, look_around), 0);
}

static void look_around_as_mapped_root(void)
{
	check(bh_write_setting(AT_FDCWD, "/proc/self/setgroups", "deny", &err) == 0);
	check(bh_write_setting(AT_FDCWD, "/proc/self/uid_map", "0 0 1", &err) == 0);
	check(bh_write_setting(AT_FDCWD, "/proc/self/gid_map", "0 0 1", &err) == 0);
	check(jail_open_own_fds(&err) >= 0);
	look_around();
}

static void a_jail_can_be_made_in_a_user_namespace_with_one_id(void **unused)
{
	assert_int_equal(run_inside(JAIL_NAMESPACES | CLONE_NEWUSER, look_around_as_mapped_root),
			 0);
}

static void miss_a_bind(void)
{
	check(jail_enter_root(&(struct jail_bind){ "/nowhere" }, 1, NULL, &err) == -ENOENT);
	check(strstr(err.text, "/nowhere"));
}

static void a_missing_bind_is_named(void **unused)
{
	assert_int_equal(run_inside(JAIL_NAMESPACES, miss_a_bind), 0);
}

static void give_up_privileges(void)
{
	const uint64_t two = JAIL_CAP(CAP_CHOWN) | JAIL_CAP(CAP_SETUID);

	check(setgroups(1, (gid_t[]){ 5 }) == 0);
	check(jail_keep_capabilities(two, &err) == 0 && own_capabilities() == two);
	check(getgroups(0, NULL) == 0 && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1);
	check(prctl(PR_CAPBSET_READ, CAP_SYS_ADMIN) == 0);
	check(jail_keep_capabilities(0, &err) == 0);
	check(jail_keep_capabilities(two, &err) == 0 && own_capabilities() == 0);
}

static void capabilities_only_ever_shrink(void **unused)
{
	assert_int_equal(run_inside(0, give_up_privileges), 0);
}

static void filter(void)
{
	static const struct jail_syscall calls[] = {
		JAIL_ALLOW_IF(umask, 0, 022),
		JAIL_ALLOW_IF(umask, 0, 077),
		JAIL_FAIL(chdir, EDOM),
		JAIL_END,
	};

	check(jail_allow_only(JAIL_LISTS(calls, jail_basic_syscalls, jail_thread_syscalls), &err) ==
	      0);
}

static void make_listed_calls(void)
{
	filter();
	umask(022);
	check(umask(077) == 022);
	check(chdir("/") < 0 && errno == EDOM);
}

static void pass_another_argument(void)
{
	filter();
	umask(0);
}

static void make_unlisted_call(void)
{
	filter();
	syscall(SYS_getppid);
}

static void map_code(void)
{
	filter();
	check(mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

static void make_process(void)
{
	filter();
	syscall(SYS_clone, SIGCHLD, NULL, NULL, NULL, 0);
}

static void use_another_abi(void)
{
	filter();
	syscall(__X32_SYSCALL_BIT | SYS_getpid);
}

static void a_filter_allows_its_list_and_kills_for_the_rest(void **unused)
{
	assert_int_equal(run_inside(0, make_listed_calls), 0);
	assert_int_equal(run_inside(0, pass_another_argument), KILLED_BY_FILTER);
	assert_int_equal(run_inside(0, make_unlisted_call), KILLED_BY_FILTER);
	assert_int_equal(run_inside(0, map_code), KILLED_BY_FILTER);
	assert_int_equal(run_inside(0, make_process), KILLED_BY_FILTER);
	assert_int_equal(run_inside(0, use_another_abi), KILLED_BY_FILTER);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_root_holds_only_its_binds_and_is_read_only),
		cmocka_unit_test(a_jail_can_be_made_in_a_user_namespace_with_one_id),
		cmocka_unit_test(a_missing_bind_is_named),
		cmocka_unit_test(capabilities_only_ever_shrink),
		cmocka_unit_test(a_filter_allows_its_list_and_kills_for_the_rest),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
