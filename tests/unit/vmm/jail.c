/* The jail of bulkhead-vm, from the inside. */
#include "vmm/jail.h"

#include <linux/kvm.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/file.h"
#include "jail/inside.h"
#include "vmm/engine.h"

static struct fs_config files;
static struct bh_err err;
static pid_t outsider;

static void confine_process(void)
{
	struct bh_fds handles;

	check(vmm_jail_process(&files, -1, &handles, NULL, &err) == 0);
	bh_fds_close(&handles);
}

static bool is_empty(int dir_fd, const char *path)
{
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(dir_fd, path);

	return dir && !bh_next_entry(dir);
}

static void look_around(void)
{
	const uint64_t for_files = JAIL_CAP(CAP_CHOWN) | JAIL_CAP(CAP_DAC_OVERRIDE) |
				   JAIL_CAP(CAP_FOWNER) | JAIL_CAP(CAP_FSETID) |
				   JAIL_CAP(CAP_SETUID) | JAIL_CAP(CAP_SETGID) |
				   JAIL_CAP(CAP_SETFCAP);
	struct ifreq loopback = { .ifr_name = "lo" };

	confine_process();
	check(is_empty(AT_FDCWD, "/") && is_empty(AT_FDCWD, "..") &&
	      is_empty(files.root_fd, "../.."));
	check(faccessat(files.proc_fds_fd, "../root", F_OK, 0) < 0);
	check(mkdir("/new", 0755) < 0 && errno == EROFS);
	check(getpid() == 1 && (outsider == 1 || (kill(outsider, 0) < 0 && errno == ESRCH)));
	check(ioctl(socket(AF_UNIX, SOCK_DGRAM, 0), SIOCGIFFLAGS, &loopback) == 0);
	check(!(loopback.ifr_flags & IFF_UP));
	check(own_capabilities() == for_files);
}

static void the_process_sees_no_host_file_process_or_network(void **unused)
{
	outsider = getpid();
	assert_int_equal(run_inside(JAIL_NAMESPACES, look_around), 0);
}

/* Each is harmless, should the filter let it through. */
static const struct attempt {
	long number, first, second;
} * attempt, forbidden_to_all[] = {
	{ SYS_execve },		{ SYS_socket, AF_UNIX, SOCK_STREAM },
	{ SYS_connect, -1 },	{ SYS_socketpair, AF_UNIX, SOCK_DGRAM },
	{ SYS_ptrace, -1 },	{ SYS_mount },
	{ SYS_setns, -1 },	{ SYS_unshare, CLONE_NEWUSER },
	{ SYS_prctl, -1 },	{ SYS_ioctl, -1, TIOCSTI },
	{ SYS_bpf, -1 },	{ SYS_open_by_handle_at, -1 },
	{ SYS_io_uring_setup }, { SYS_keyctl, -1 },
};

static const struct engine_ops *engine;
static struct engine_machine machine = { .vcpus = 2, .vcpus_max = 2 };

static void try_on_the_loop(void)
{
	confine_process();
	check(vmm_jail_loop(engine, &machine, &err) == 0);
	syscall(attempt->number, attempt->first, attempt->second, 0, 0, 0);
}

static void try_on_a_worker(void)
{
	confine_process();
	check(jail_allow_only(
		      JAIL_LISTS(jail_basic_syscalls, jail_thread_syscalls, fs_server_syscalls),
		      &err) == 0);
	syscall(attempt->number, attempt->first, attempt->second, 0, 0, 0);
}

static int status_of(const struct attempt *chosen, void (*try)(void))
{
	attempt = chosen;
	return run_inside(JAIL_NAMESPACES, try);
}

static void assert_all_forbidden(void (*try)(void))
{
	assert_int_equal(status_of(&(struct attempt){ SYS_getpid }, try), 0);
	for (size_t i = 0; i < bh_countof(forbidden_to_all); i++)
		if (status_of(&forbidden_to_all[i], try) != KILLED_BY_FILTER)
			fail_msg("system call %ld was allowed", forbidden_to_all[i].number);
}

static void the_loop_dies_on_a_call_outside_its_list_and_can_open_nothing(void **unused)
{
	const struct engine_ops *engines[] = { &kvm_engine_ops, &qemu_engine_ops };

	for (size_t i = 0; i < bh_countof(engines); i++) {
		engine = engines[i];
		assert_all_forbidden(try_on_the_loop);
		assert_int_equal(status_of(&(struct attempt){ SYS_openat, -1 }, try_on_the_loop),
				 KILLED_BY_FILTER);
		assert_int_equal(status_of(&(struct attempt){ SYS_pwrite64, -1 }, try_on_the_loop),
				 KILLED_BY_FILTER);
	}
}

static void only_a_vm_that_lacks_vcpus_may_create_one(void **unused)
{
	const struct attempt create = { SYS_ioctl, -1, KVM_CREATE_VCPU };

	engine = &kvm_engine_ops;
	assert_int_equal(status_of(&create, try_on_the_loop), KILLED_BY_FILTER);
	machine.vcpus_max++;
	assert_int_equal(status_of(&create, try_on_the_loop), 0);
}

static void a_file_worker_dies_on_a_call_outside_its_list_and_can_connect_nowhere(void **unused)
{
	assert_all_forbidden(try_on_a_worker);
	assert_int_equal(status_of(&(struct attempt){ SYS_connect, -1 }, try_on_a_worker),
			 KILLED_BY_FILTER);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_process_sees_no_host_file_process_or_network),
		cmocka_unit_test(the_loop_dies_on_a_call_outside_its_list_and_can_open_nothing),
		cmocka_unit_test(only_a_vm_that_lacks_vcpus_may_create_one),
		cmocka_unit_test(
			a_file_worker_dies_on_a_call_outside_its_list_and_can_connect_nowhere),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
