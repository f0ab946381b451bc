#include "check/report.h"

#include <stdio.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/process.h"
#include "cgroup/cgroup.h"
#include "commit.h"

void report_line(const char *verdict, const char *subject, const char *format, ...)
{
	bh_auto(bh_freep) char *detail = NULL;
	va_list arguments;
	char *rest;

	va_start(arguments, format);
	rest = detail = bh_vformat(format, arguments);
	va_end(arguments);
	for (const char *line; (line = strsep(&rest, "\n")); verdict = subject = "")
		printf("%-9s%-14s%s\n", verdict, subject, line);
	fflush(stdout);
}

static bh_printf(2) void row(const char *name, const char *format, ...)
{
	va_list arguments;

	printf("  %-14s", name);
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	putchar('\n');
}

/* Cuts the value of a key out of /proc/cpuinfo. The result is valid until the next call. */
static const char *cpu_fact(const struct bh_buf *cpuinfo, const char *key)
{
	static char value[4096];
	bh_auto(bh_freep) char *start = bh_format("\n%s\t", key);
	const char *found = strstr(bh_buf_text(cpuinfo), start);

	found = found ? strstr(found, ": ") : NULL;
	found = found ? found + 2 : "unknown";
	snprintf(value, sizeof(value), "%.*s", (int)strcspn(found, "\n"), found);
	return value;
}

static void describe_processor(void)
{
	static const char *const keys[] = { "cpu family", "model", "stepping", "microcode" };
	bh_auto(bh_buf_free) struct bh_buf cpuinfo = { 0 };
	bh_auto(bh_buf_free) struct bh_buf details = { 0 };
	struct bh_err ignored;
	bool nested;

	bh_read_file(AT_FDCWD, "/proc/cpuinfo", 16 * BH_MIB, &cpuinfo, &ignored);
	for (size_t i = 0; i < bh_countof(keys); i++)
		bh_buf_printf(&details, "%s %s, ", keys[i], cpu_fact(&cpuinfo, keys[i]));
	nested = strstr(cpu_fact(&cpuinfo, "flags"), " hypervisor");
	row("processor", "%ld x %s", sysconf(_SC_NPROCESSORS_ONLN),
	    cpu_fact(&cpuinfo, "model name"));
	row("", "%s%s", bh_buf_text(&details), nested ? "in a virtual machine" : "bare metal");
}

static void describe_host(void)
{
	bh_auto(bh_buf_free) struct bh_buf clock = { 0 };
	struct utsname kernel = { 0 };
	struct sysinfo host = { 0 };
	struct bh_err ignored;

	uname(&kernel);
	sysinfo(&host);
	bh_read_file(AT_FDCWD, "/sys/devices/system/clocksource/clocksource0/current_clocksource",
		     BH_KIB, &clock, &ignored);
	row("host", "Linux %s, cgroup %s, clock source %.*s", kernel.release,
	    cgroup_is_unified() ? "v2" : "v1", (int)strcspn(bh_buf_text(&clock), "\n"),
	    bh_buf_text(&clock));
	row("", "%.1f GiB of memory, load %.1f",
	    (double)host.totalram * host.mem_unit / (double)BH_GIB,
	    (double)host.loads[0] / (1 << SI_LOAD_SHIFT));
	describe_processor();
}

void report_summary(const struct settings *settings, enum vm_engine engine,
		    const struct findings *findings)
{
	bh_auto(bh_buf_free) struct bh_buf guest = { 0 };

	puts("\nSelf-test report");
	row("bulkhead", "%s, commit %s, %s", BULKHEAD_VERSION, BULKHEAD_COMMIT,
	    bh_in_user_namespace() ? "rootless" : "as root");
	describe_host();
	row("engine", "%s%s%s", vm_engine_name(engine),
	    settings->file->templates ? "" : ", no templates",
	    settings->file->share_pages ? "" : ", no shared pages");
	if (findings->vcpus)
		bh_buf_printf(&guest, ", %u vCPU(s)", findings->vcpus);
	if (*findings->vectors)
		bh_buf_printf(&guest, ", %s", findings->vectors);
	if (*findings->guest_kernel)
		row("guest", "Linux %s%s", findings->guest_kernel, bh_buf_text(&guest));
	if (findings->start_ms > 0)
		row("start time", "%.0f ms", findings->start_ms);
	if (findings->idle_mib > 0)
		row("idle memory", "%.1f MiB", findings->idle_mib);
	row("result", "%u passed in %.0f s%s%s%s%s", findings->passed,
	    (double)findings->taken_ms / 1000, *findings->skipped ? "; skipped:" : "",
	    findings->skipped, *findings->failed ? "; FAILED:" : "", findings->failed);
	if (*findings->failed)
		puts("\nPlease put all of this output in a bug report.");
}
