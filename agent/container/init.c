#include "agent/container/init.h"

#include <signal.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/process.h"

#define OWN_CGROUP "/sys/fs/cgroup/init"
#define RESOLV_CONF "/etc/resolv.conf"
#define HOSTS "/etc/hosts"
#define HOSTS_SIZE_MAX (16 * BH_MIB)
#define OWN_NAME_ADDRESS "127.0.1.1"
#define EXIT_POLL_NS 10000000

/* The agent catches a query to any address. An image's own file is its builder's, or a dead link.
 */
static void write_resolv_conf(void)
{
	static const char text[] = "nameserver 127.0.0.53\n";
	bh_auto(bh_buf_free) struct bh_buf old = { 0 };
	struct bh_err ignored;

	bh_read_file(AT_FDCWD, RESOLV_CONF, sizeof(text), &old, &ignored);
	if (!bh_streq(bh_buf_text(&old), text))
		bh_replace_file(AT_FDCWD, RESOLV_CONF, text, strlen(text), 0644, &ignored);
}

/*
 * Keeps the lines that others have added. "localhost" is IPv4 alone, so that a server which binds
 * to that name is where a published port leads.
 */
static void write_hosts(void)
{
	bh_auto(bh_buf_free) struct bh_buf old = { 0 }, new = { 0 };
	struct utsname system;
	struct bh_err err;

	if (uname(&system) < 0 ||
	    (bh_read_file(AT_FDCWD, HOSTS, HOSTS_SIZE_MAX, &old, &err) < 0 && err.code != ENOENT))
		return;
	if (!strstr(bh_buf_text(&old), "localhost"))
		bh_buf_printf(&new, "127.0.0.1 localhost\n::1 ip6-localhost ip6-loopback\n");
	for (const char *line = bh_buf_text(&old), *end; *line; line = end + (*end != '\0')) {
		end = strchrnul(line, '\n');
		if (!bh_skip_prefix(line, OWN_NAME_ADDRESS " "))
			bh_buf_printf(&new, "%.*s\n", (int)(end - line), line);
	}
	bh_buf_printf(&new, OWN_NAME_ADDRESS " %s\n", system.nodename);
	if (!bh_streq(bh_buf_text(&old), bh_buf_text(&new)))
		bh_replace_file(AT_FDCWD, HOSTS, new.data, new.size, 0644, &err);
}

/* Execs follow us there. A cgroup with processes cannot hand controllers down, as dockerd has it
 * do. */
static void leave_top_cgroup(void)
{
	struct bh_err ignored;

	mkdir(OWN_CGROUP, 0755);
	bh_write_setting(AT_FDCWD, OWN_CGROUP "/cgroup.procs", "0", &ignored);
}

static sigset_t awaited_signals(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGQUIT);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, INIT_SIGNAL_RENAMED);
	return signals;
}

void init_prepare(const char *working_dir)
{
	const sigset_t signals = awaited_signals();
	struct bh_err ignored;

	bh_reset_signals(); /* with no handler, a signal does nothing to a first process */
	sigprocmask(SIG_BLOCK, &signals, NULL);
	signal(SIGCHLD, SIG_IGN); /* the kernel then reaps for us */
	bh_write_setting(AT_FDCWD, "/proc/self/oom_score_adj", "-1000", &ignored);
	leave_top_cgroup();
	mkdir("/etc", 0755);
	write_resolv_conf();
	write_hosts();
	bh_make_dirs(working_dir, 0755, &ignored);
}

/* Execs are the agent's children, so no wait would cover them. */
static void end_others(const sigset_t *signals)
{
	kill(-1, SIGTERM);
	kill(-1, SIGHUP); /* an interactive shell ignores the other */
	kill(-1, SIGCONT);
	while (kill(-1, 0) == 0 &&
	       sigtimedwait(signals, NULL, &(struct timespec){ 0, EXIT_POLL_NS }) != SIGQUIT)
		continue;
}

int init_run(void)
{
	const sigset_t signals = awaited_signals();
	int signal;

	close_range(STDIN_FILENO, STDERR_FILENO, 0);
	while ((signal = TEMP_FAILURE_RETRY(sigwaitinfo(&signals, NULL))) == INIT_SIGNAL_RENAMED)
		write_hosts();
	if (signal != SIGQUIT)
		end_others(&signals);
	return EXIT_SUCCESS;
}
