/* Finding things by name: programs, home directories, modules and sysctls. */
#include "unit.h"

#include <sys/stat.h>

#include "agent/boot/modules.h"
#include "agent/container/program.h"
#include "agent/container/sysctl.h"
#include "base/alloc.h"
#include "base/file.h"
#include "oci/sysctl.h"

static char folder[] = "/tmp/agent-lookup.XXXXXX";
static struct bh_buf loaded;

static void put(const char *path, const char *text, mode_t mode)
{
	struct bh_err err;

	assert_int_equal(bh_replace_file(AT_FDCWD, path, text, strlen(text), mode, &err), 0);
}

static void assert_found(const char *name, const char *search_path, const char *expected)
{
	bh_auto(bh_freep) char *path = NULL;
	struct bh_err err;

	assert_string_equal(program_find(name, search_path, &path, &err) < 0 ? err.text : path,
			    expected);
}

static void programs_are_found_or_refused_in_the_words_of_runc(void **unused)
{
	assert_int_equal(mkdir("a", 0755) | mkdir("b", 0755), 0);
	put("a/tool", "", 0644);
	put("b/tool", "", 0755);

	assert_found("tool", "missing:a:b", "b/tool");
	assert_found("tool", "a", "\"tool\": executable file not found in $PATH");
	assert_found("tool", NULL, "\"tool\": executable file not found in $PATH");
	assert_found("a/tool", "b", "\"a/tool\": permission denied");
	assert_found("./a", "", "\"./a\": permission denied");
	assert_found("a/x", "", "\"a/x\": stat a/x: no such file or directory");
	assert_found("a/tool/x", "", "\"a/tool/x\": stat a/tool/x: not a directory");
}

static void assert_home(const char *path, uid_t uid, const char *expected)
{
	bh_auto(bh_freep) char *home = program_home(path, uid);

	assert_string_equal(home, expected);
}

static void home_is_the_first_well_formed_entry_of_the_user(void **unused)
{
	put("passwd",
	    "junk\n#old:x:7:7::/old:sh\nblank:x::::/blank:\nx:x:7x:7::/typo:sh\n"
	    "me:x:7:7::/home/me:sh\nagain:x:7:7::/again:sh\nlast:x:9:9::/last",
	    0644);

	assert_home("passwd", 7, "/home/me");
	assert_home("passwd", 9, "/last");
	assert_home("passwd", 0, "/");
}

static void a_passwd_that_is_no_file_is_not_waited_for(void **unused)
{
	assert_int_equal(mkfifo("fifo", 0644), 0);

	assert_home("fifo", 0, "/");
	assert_home("/dev/zero", 0, "/");
	assert_home("missing", 0, "/");
}

static int note_module(int dir_fd, const char *path, struct bh_err *err)
{
	bh_buf_printf(&loaded, "%s ", path);
	return 0;
}

static void assert_loads(const char *name, const char *expected)
{
	struct bh_err err;
	int result = modules_resolve(AT_FDCWD, name, note_module, &err);

	assert_string_equal(result < 0 ? err.text : bh_buf_text(&loaded), expected);
	bh_buf_free(&loaded);
}

static void modules_load_after_those_that_they_need(void **unused)
{
	put("modules.dep",
	    "k/bridge.ko.xz: k/stp.ko.xz k/llc.ko.xz\nk/llc2.ko:\nk/llc.ko.xz:\nk/dm-mod.ko:\n",
	    0644);
	put("modules.alias",
	    "# comment\nalias rtnl-link-bridge bridge\nalias char-major-10-* dm_mod\n", 0644);

	assert_loads("bridge", "k/llc.ko.xz k/stp.ko.xz k/bridge.ko.xz ");
	assert_loads("llc", "k/llc.ko.xz ");
	assert_loads("rtnl-link-bridge", "k/llc.ko.xz k/stp.ko.xz k/bridge.ko.xz ");
	assert_loads("char-major-10-236", "k/dm-mod.ko ");
	assert_loads("bri", "the guest has no module bri");
}

static void assert_sysctl(const char *key, const char *expected, enum sysctl_stage stage)
{
	bh_auto(bh_freep) char *path = oci_sysctl_path(key);

	assert_string_equal(path, expected);
	assert_int_equal(sysctl_stage_of(path), stage);
}

static void sysctls_have_two_spellings_and_a_stage(void **unused)
{
	assert_sysctl("kernel.shmmax", "kernel/shmmax", SYSCTL_IPC);
	assert_sysctl("net.ipv6.conf.all.mtu", "net/ipv6/conf/all/mtu", SYSCTL_GUEST);
	assert_sysctl("fs/mqueue/msg_max", "fs/mqueue/msg_max", SYSCTL_IPC);
	assert_sysctl("net.ipv4.neigh.lo.locktime", "net/ipv4/neigh/lo/locktime", SYSCTL_GUEST);
	assert_sysctl("net.ipv6.conf.a/1.mtu", "net/ipv6/conf/a.1/mtu", SYSCTL_INTERFACE);
	assert_sysctl("net/ipv6/conf/a.1/mtu", "net/ipv6/conf/a.1/mtu", SYSCTL_INTERFACE);
}

static int enter_folder(void **unused)
{
	return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_folder(void **unused)
{
	struct bh_err err;

	return bh_remove_tree(AT_FDCWD, folder, &err);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(programs_are_found_or_refused_in_the_words_of_runc),
		cmocka_unit_test(home_is_the_first_well_formed_entry_of_the_user),
		cmocka_unit_test(a_passwd_that_is_no_file_is_not_waited_for),
		cmocka_unit_test(modules_load_after_those_that_they_need),
		cmocka_unit_test(sysctls_have_two_spellings_and_a_stage),
	};

	return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
