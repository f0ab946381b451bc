/* The parts that start clones, and work their vCPUs. */
#include <sched.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "check/parts.h"

#define STARTS 5
#define CLONES 3

/*
 * Finishes a container, and fails if it booted instead of being cloned, which only a warning shows.
 */
static int finish_as_clone(struct subject *subject, struct bh_err *err)
{
	bh_auto(bh_freep) char *warning = NULL;

	if (subject_finish(subject, err) < 0)
		return bh_err_result(err);
	warning = trial_warning(&subject->command);
	if (warning && strstr(warning, "without a template"))
		return bh_refuse(err, EIO, "%s", warning);
	return 0;
}

static int compare_times(const void *a, const void *b)
{
	double first = *(const double *)a, second = *(const double *)b;

	return (first > second) - (first < second);
}

int part_start(struct part_run *run, struct bh_err *err)
{
	double times_ms[STARTS];

	for (size_t i = 0; i < STARTS; i++) {
		bh_auto(subject_close) struct subject subject = SUBJECT_NONE;
		int64_t began_ns = bh_clock_ns(CLOCK_MONOTONIC);

		if (subject_start(&subject, run->trial, NULL, err) < 0 ||
		    finish_as_clone(&subject, err) < 0)
			return bh_err_result(err);
		times_ms[i] = (double)(bh_clock_ns(CLOCK_MONOTONIC) - began_ns) / BH_NS_PER_MS;
	}
	qsort(times_ms, STARTS, sizeof(*times_ms), compare_times);
	run->findings->start_ms = times_ms[STARTS / 2];
	bh_buf_printf(&run->detail, "a whole run takes %.0f ms (%.0f to %.0f in %d runs)",
		      times_ms[STARTS / 2], times_ms[0], times_ms[STARTS - 1], STARTS);
	return 0;
}

struct clones {
	struct subject each[CLONES];
};

static void clones_close(struct clones *clones)
{
	for (size_t i = 0; i < CLONES; i++)
		subject_close(&clones->each[i]);
}

static int ask_all(struct clones *clones, const char *request, struct bh_err *err)
{
	for (size_t i = 0; i < CLONES; i++)
		subject_tell(&clones->each[i], request);
	for (size_t i = 0; i < CLONES; i++)
		if (subject_listen(&clones->each[i], err) < 0)
			return bh_err_result(err);
	return 0;
}

static int check_boot_ids(struct clones *clones, struct bh_err *err)
{
	if (ask_all(clones, "boot-id", err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < CLONES; i++)
		for (size_t k = 0; k < i; k++)
			if (bh_streq(clones->each[i].answer, clones->each[k].answer))
				return bh_refuse(err, EIO, "two clones drew the same boot id");
	return 0;
}

static bool expects_several_vcpus(const struct settings *settings)
{
	cpu_set_t cpus;

	return settings->file->max_vcpus > 1 && sched_getaffinity(0, sizeof(cpus), &cpus) == 0 &&
	       CPU_COUNT(&cpus) > 1;
}

int part_clones(struct part_run *run, struct bh_err *err)
{
	bh_auto(clones_close) struct clones clones = { { SUBJECT_NONE, SUBJECT_NONE,
							 SUBJECT_NONE } };
	const struct settings *settings = run->trial->settings;
	unsigned vcpus;

	for (size_t i = 0; i < CLONES; i++)
		if (subject_start(&clones.each[i], run->trial, NULL, err) < 0)
			return bh_err_result(err);
	if (check_boot_ids(&clones, err) < 0 || ask_all(&clones, "cpus", err) < 0)
		return bh_err_result(err);
	vcpus = run->findings->vcpus = (unsigned)strtoul(clones.each[0].answer, NULL, 10);
	if (vcpus < 2 && expects_several_vcpus(settings))
		return bh_refuse(err, EIO, "a guest has one vCPU, on a host that has several CPUs");
	for (size_t i = 0; i < CLONES; i++)
		if (finish_as_clone(&clones.each[i], err) < 0)
			return bh_err_result(err);
	bh_buf_printf(&run->detail, "%d %s ran at once, each on %u vCPU(s)", CLONES,
		      settings->file->templates ? "clones" : "booted guests", vcpus);
	return 0;
}

int part_vectors(struct part_run *run, struct bh_err *err)
{
	bh_auto(subject_close) struct subject subject = SUBJECT_NONE;
	struct findings *findings = run->findings;

	if (subject_start(&subject, run->trial, NULL, err) < 0 ||
	    subject_ask(&subject, "switch", err) < 0)
		return bh_err_result(err);
	snprintf(findings->vectors, sizeof(findings->vectors), "%.15s", subject.answer);
	bh_buf_printf(&run->detail, "%s registers keep their values on every vCPU",
		      findings->vectors);
	return subject_finish(&subject, err);
}
