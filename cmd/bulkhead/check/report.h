/* What check prints. */
#pragma once

#include "settings/settings.h"

/* Prints one finding at once. Further lines of its detail are indented. */
void report_line(const char *verdict, const char *subject, const char *format, ...) bh_printf(3);

/* What the self-test learns on its way. A figure is 0, and a text empty, if it was not found. */
struct findings {
	char guest_kernel[80];
	char vectors[16];
	unsigned vcpus;
	double start_ms;
	double idle_mib;
	char failed[128], skipped[128]; /* names of parts, each after a space */
	unsigned passed;
	int64_t taken_ms;
};

/* Prints the host's description and the findings, for a bug report. */
void report_summary(const struct settings *settings, enum vm_engine engine,
		    const struct findings *findings);
