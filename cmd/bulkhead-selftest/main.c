/*
 * bulkhead-selftest: the program that `bulkhead check` runs in its containers. Each line of stdin
 * is a request, and is answered by a line that starts with "ok" or "failed".
 */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "selftest.h"

static int tell_kernel(const char *unused, struct bh_buf *reply, struct bh_err *err)
{
	struct utsname guest = { 0 };

	uname(&guest);
	bh_buf_printf(reply, "%s", guest.release);
	return 0;
}

static int tell_boot_id(const char *unused, struct bh_buf *reply, struct bh_err *err)
{
	return bh_read_file(AT_FDCWD, "/proc/sys/kernel/random/boot_id", BH_KIB, reply, err);
}

static int tell_time(const char *unused, struct bh_buf *reply, struct bh_err *err)
{
	bh_buf_printf(reply, "%" PRId64 " %" PRId64, bh_clock_ns(CLOCK_REALTIME),
		      bh_clock_ns(CLOCK_MONOTONIC));
	return 0;
}

static int tell_ram_mib(const char *unused, struct bh_buf *reply, struct bh_err *err)
{
	struct sysinfo guest = { 0 };

	sysinfo(&guest);
	bh_buf_printf(reply, "%" PRIu64, guest.totalram * guest.mem_unit / BH_MIB);
	return 0;
}

static int sleep_seconds(const char *seconds, struct bh_buf *reply, struct bh_err *err)
{
	struct timespec left = { .tv_sec = strtol(seconds, NULL, 10) };

	return TEMP_FAILURE_RETRY(nanosleep(&left, &left)) < 0 ? bh_fail(err, errno, "sleep") : 0;
}

static const struct {
	const char *name;
	selftest_request *serve;
} requests[] = {
	/* clang-format off */
	{ "boot-id", tell_boot_id },
	{ "connect", data_connect },
	{ "cpus", cpus_exercise },
	{ "exchange", data_exchange },
	{ "files", data_use_files },
	{ "fill", data_fill_memory },
	{ "hold", vectors_hold },
	{ "kernel", tell_kernel },
	{ "ram", tell_ram_mib },
	{ "sleep", sleep_seconds },
	{ "switch", vectors_switch },
	{ "time", tell_time },
	/* clang-format on */
};

static int serve(char *line, struct bh_buf *reply, struct bh_err *err)
{
	const char *name = strsep(&line, " ");

	for (size_t i = 0; i < bh_countof(requests); i++)
		if (bh_streq(name, requests[i].name))
			return requests[i].serve(line ?: "", reply, err);
	return bh_refuse(err, ENOSYS, "no request \"%s\": bulkhead check runs this program", name);
}

int main(void)
{
	char line[256];

	signal(SIGPIPE, SIG_IGN);
	while (fgets(line, sizeof(line), stdin)) {
		bh_auto(bh_buf_free) struct bh_buf reply = { 0 };
		struct bh_err err;
		const char *text;
		bool good;

		line[strcspn(line, "\n")] = '\0';
		good = serve(line, &reply, &err) == 0;
		text = good ? bh_buf_text(&reply) : err.text;
		printf("%s %.*s\n", good ? "ok" : "failed", (int)strcspn(text, "\n"), text);
		fflush(stdout);
	}
	_exit(0); /* a sanitizer's search for leaks needs ptrace, which we may lack */
}
