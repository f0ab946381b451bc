#include "decode.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/file.h"
#include "oci/seccomp.h"

#define DENY_GETPGID "{'defaultAction':'SCMP_ACT_ALLOW','syscalls':[{'names':['made_up','getpgid'],"

static struct bh_buf compile(const char *json, const char *cache_dir)
{
	bh_auto(bh_message_freep) Oci__Seccomp *profile = decode(json, &oci__seccomp__descriptor);
	struct bh_buf program = { 0 };
	struct bh_err err;
	uint32_t flags;

	if (oci_seccomp_compile(profile, cache_dir, &program, &flags, &err) < 0)
		fail_msg("%s", err.text);
	return program;
}

/* What a child under the program gets from one system call: 0, an errno, or minus a signal. */
static int outcome(const struct bh_buf *program, long number, long first, long second)
{
	struct sock_fprog filter = { program->size / sizeof(struct sock_filter),
				     (void *)program->data };
	pid_t child = fork();
	int status;

	if (child == 0) {
		setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
		if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
		    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) < 0)
			_exit(255);
		syscall(SYS_exit_group, syscall(number, first, second, 0) < 0 ? errno : 0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

static void rules_take_effect_and_unknown_names_are_skipped(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf plain =
		compile(DENY_GETPGID "'action':'SCMP_ACT_ERRNO'}]}", NULL);
	bh_auto(bh_buf_free) struct bh_buf chosen =
		compile(DENY_GETPGID "'action':'SCMP_ACT_ERRNO','errnoRet':42}]}", NULL);
	bh_auto(bh_buf_free) struct bh_buf fatal =
		compile(DENY_GETPGID "'action':'SCMP_ACT_KILL_PROCESS'}]}", NULL);

	assert_int_equal(outcome(&plain, SYS_getsid, 0, 0), 0);
	assert_int_equal(outcome(&plain, SYS_getpgid, 0, 0), EPERM);
	assert_int_equal(outcome(&chosen, SYS_getpgid, 0, 0), 42);
	assert_int_equal(outcome(&fatal, SYS_getpgid, 0, 0), -SIGSYS);
}

static void comparisons_all_hold_unless_they_share_an_argument(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf both = compile(
		DENY_GETPGID
		"'action':'SCMP_ACT_ERRNO','args':[{'index':0,'value':0,'op':'SCMP_CMP_EQ'},"
		"{'index':1,'value':6,'valueTwo':2,'op':'SCMP_CMP_MASKED_EQ'}]}]}",
		NULL);
	bh_auto(bh_buf_free) struct bh_buf either = compile(
		DENY_GETPGID
		"'action':'SCMP_ACT_ERRNO','args':[{'index':1,'value':1,'op':'SCMP_CMP_EQ'},"
		"{'index':1,'value':2,'op':'SCMP_CMP_EQ'}]}]}",
		NULL);

	assert_int_equal(outcome(&both, SYS_getpgid, 0, 3), EPERM);
	assert_int_equal(outcome(&both, SYS_getpgid, 0, 6), 0);
	assert_int_equal(outcome(&either, SYS_getpgid, 0, 1), EPERM);
	assert_int_equal(outcome(&either, SYS_getpgid, 0, 2), EPERM);
	assert_int_equal(outcome(&either, SYS_getpgid, 0, 3), 0);
}

static void calls_newer_than_the_profile_fail_with_enosys(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf program = compile(
		"{'defaultAction':'SCMP_ACT_ERRNO','architectures':['SCMP_ARCH_X86','SCMP_ARCH_X32'],"
		"'syscalls':[{'names':['exit_group'],'action':'SCMP_ACT_ALLOW'}]}",
		NULL);

	assert_int_equal(outcome(&program, SYS_exit_group - 1, 0, 0), EPERM);
	assert_int_equal(outcome(&program, SYS_getrandom, 0, 0), ENOSYS);
}

static void default_profile_of_docker_allows_and_denies(void **unused)
{
	bh_auto(bh_freep) char *path =
		bh_format("%s/oci/docker-run.config.json", getenv("TEST_DATA"));
	bh_auto(bh_message_freep) Oci__Spec *spec = NULL;
	bh_auto(bh_buf_free) struct bh_buf program = { 0 };
	struct bh_err err;
	uint32_t flags;

	assert_int_equal(json_load(AT_FDCWD, path, &oci__spec__descriptor, 0, &spec, &err), 0);
	assert_int_equal(oci_seccomp_compile(spec->linux_->seccomp, NULL, &program, &flags, &err),
			 0);
	assert_int_equal(outcome(&program, SYS_getpid, 0, 0), 0);
	assert_int_equal(outcome(&program, SYS_unshare, 0, 0), EPERM);
}

static void empty_profile_is_no_filter(void **unused)
{
	assert_int_equal(compile("{}", NULL).size, 0);
}

static void bad_profiles_are_refused_by_name(void **unused)
{
	static const char *const cases[][2] = {
		{ "{'defaultAction':'allow'}",
		  "linux.seccomp: defaultAction: action: unknown value" },
		{ "{'defaultAction':'SCMP_ACT_ERRNO','defaultErrnoRet':65536}",
		  "65536 is out of range" },
		{ "{'defaultAction':'SCMP_ACT_LOG','architectures':['x86']}",
		  "architectures: unknown" },
		{ "{'flags':['SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV']}",
		  "RECV\" is not supported" },
		{ DENY_GETPGID "'action':'SCMP_ACT_NOTIFY'}]}",
		  "syscalls[0]: SCMP_ACT_NOTIFY is not supported" },
		{ DENY_GETPGID "'action':'SCMP_ACT_LOG','args':[{'op':'SCMP_CMP_EQ','index':6}]}]}",
		  "args.index" },
	};

	for (size_t i = 0; i < bh_countof(cases); i++) {
		bh_auto(bh_message_freep) Oci__Seccomp *profile =
			decode(cases[i][0], &oci__seccomp__descriptor);
		struct bh_buf program = { 0 };
		struct bh_err err;
		uint32_t flags;

		assert_true(oci_seccomp_compile(profile, NULL, &program, &flags, &err) < 0);
		assert_contains(err.text, cases[i][1]);
		assert_int_equal(program.size, 0);
	}
}

static char *only_entry(const char *dir_path)
{
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(AT_FDCWD, dir_path);

	return bh_format("%s/%s", dir_path, bh_next_entry(dir)->d_name);
}

/* Compiles through the cache, checks the program, and tells whether the entry was written anew. */
static bool recompiles(const char *json, const char *dir, const char *entry)
{
	bh_auto(bh_closep) int fd = open(entry, O_RDONLY | O_CLOEXEC);
	bh_auto(bh_buf_free) struct bh_buf expected = compile(json, NULL);
	bh_auto(bh_buf_free) struct bh_buf program = compile(json, dir);
	struct stat info;

	assert_int_equal(program.size, expected.size);
	assert_memory_equal(program.data, expected.data, expected.size);
	assert_int_equal(fstat(fd, &info), 0);
	return info.st_nlink == 0;
}

static void cache_is_used_only_while_it_is_sound(void **unused)
{
	static const char json[] = DENY_GETPGID "'action':'SCMP_ACT_ERRNO'}]}";
	char dir[] = "/tmp/bulkhead-seccomp.XXXXXX";
	bh_auto(bh_buf_free) struct bh_buf first = compile(json, mkdtemp(dir));
	bh_auto(bh_freep) char *entry = only_entry(dir);
	struct bh_err err;
	struct stat info;

	assert_false(recompiles(json, dir, entry));
	assert_false(recompiles(json, "/proc/unwritable", entry));
	assert_int_equal(stat(entry, &info), 0);
	for (off_t offset = 0; offset < info.st_size; offset += 13) {
		bh_auto(bh_closep) int fd = open(entry, O_RDWR | O_CLOEXEC);
		uint8_t byte;

		assert_int_equal(pread(fd, &byte, 1, offset), 1);
		byte ^= 1;
		assert_int_equal(pwrite(fd, &byte, 1, offset), 1);
		assert_true(recompiles(json, dir, entry));
		assert_int_equal(truncate(entry, offset), 0);
		assert_true(recompiles(json, dir, entry));
	}
	assert_int_equal(chmod(entry, 0666), 0);
	assert_true(recompiles(json, dir, entry));
	assert_int_equal(bh_remove_tree(AT_FDCWD, dir, &err), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(rules_take_effect_and_unknown_names_are_skipped),
		cmocka_unit_test(comparisons_all_hold_unless_they_share_an_argument),
		cmocka_unit_test(calls_newer_than_the_profile_fail_with_enosys),
		cmocka_unit_test(default_profile_of_docker_allows_and_denies),
		cmocka_unit_test(empty_profile_is_no_filter),
		cmocka_unit_test(bad_profiles_are_refused_by_name),
		cmocka_unit_test(cache_is_used_only_while_it_is_sound),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
