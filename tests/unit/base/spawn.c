#include "base/spawn.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/process.h"
#include "unit.h"

/* Runs a script with a file as its stdout, and returns what it wrote. */
static const char *output_of(const char *script, struct bh_program program)
{
	bh_auto(bh_closep) int fd = memfd_create("output", 0);
	bh_auto(bh_closep) int pidfd = -1;
	static char text[256];
	struct bh_err err;

	program.path = "/bin/sh";
	program.argv = (char *[]){ "sh", "-c", (char *)script, NULL };
	program.fds = (int[]){ BH_FD_NULL, fd, STDERR_FILENO };
	program.fd_count = 3;
	assert_true(bh_spawn_program(&program, &pidfd, &err) > 0);
	assert_int_equal(bh_process_reap(pidfd), 0);
	memset(text, 0, sizeof(text));
	assert_true(pread(fd, text, sizeof(text) - 1, 0) >= 0);
	return text;
}

static void a_program_gets_only_the_listed_descriptors(void **unused)
{
	assert_string_equal(
		output_of("ls /proc/$$/fd; readlink /proc/$$/fd/0", (struct bh_program){ 0 }),
		"0\n1\n2\n/dev/null\n");
}

static void a_program_inherits_no_ignored_or_blocked_signal(void **unused)
{
	signal(SIGUSR1, SIG_IGN);
	assert_string_equal(
		output_of("exec grep -cE '^Sig(Blk:.0*|Ign:.*00000)$' /proc/self/status",
			  (struct bh_program){ 0 }),
		"2\n");
	signal(SIGUSR1, SIG_DFL);
}

static void descriptors_can_swap_numbers(void **unused)
{
	pid_t pid = fork();
	int status;

	if (pid == 0) {
		int ends[2];

		if (pipe(ends) < 0 || bh_install_fds((int[]){ ends[0], ends[1], 2 }, 3) < 0 ||
		    bh_install_fds((int[]){ 1, 0, 2 }, 3) < 0)
			_exit(2);
		_exit(write(0, "x", 1) != 1 || read(1, &(char){ 0 }, 1) != 1);
	}
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_int_equal(status, 0);
}

static void a_failed_exec_is_reported_and_leaves_no_child(void **unused)
{
	const struct bh_program program = { "/missing", (char *[]){ "x", NULL }, NULL,
					    (int[]){ 0, 1, 2 }, 3 };
	struct bh_err err;
	int pidfd = -1;

	assert_int_equal(bh_spawn_program(&program, &pidfd, &err), -ENOENT);
	assert_string_equal(err.text, "run /missing: no such file or directory");
	assert_int_equal(pidfd, -1);
	assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
}

static void a_daemon_lets_go_of_its_callers_output(void **unused)
{
	int output[2], kept[2], status;
	struct bh_err err;
	pid_t pid;

	assert_int_equal(pipe(output) | pipe(kept), 0);
	pid = fork();
	if (pid == 0)
		_exit(dup2(output[1], STDOUT_FILENO) < 0 ||
		      bh_daemonize(BH_FD_NULL, kept, 1, &err) < 0 || getsid(0) != getpid() ||
		      read(kept[0], &(char){ 0 }, 1) != 1);
	close(output[1]);
	assert_int_equal(read(output[0], &(char){ 0 }, 1), 0);
	assert_int_equal(write(kept[1], "x", 1), 1);
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_int_equal(status, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_program_gets_only_the_listed_descriptors),
		cmocka_unit_test(a_program_inherits_no_ignored_or_blocked_signal),
		cmocka_unit_test(descriptors_can_swap_numbers),
		cmocka_unit_test(a_failed_exec_is_reported_and_leaves_no_child),
		cmocka_unit_test(a_daemon_lets_go_of_its_callers_output),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
