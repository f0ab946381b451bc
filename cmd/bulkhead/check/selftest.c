/* Runs one container to prove check's verdict, and then the parts of the self-test. */
#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "check/parts.h"

static const struct {
	const char *name;
	part_fn *run;
} parts[] = {
	/* clang-format off */
	{ "start", part_start },
	{ "idle", part_idle },
	{ "clones", part_clones },
	{ "vectors", part_vectors },
	{ "clock", part_clock },
	{ "restore", part_restore },
	{ "files", part_files },
	{ "network", part_network },
	{ "memory", part_memory },
	/* clang-format on */
};

int selftest_check_names(const struct selftest *selftest, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf known = { 0 };

	if (selftest->names[0] && !selftest->full)
		return bh_refuse(err, EINVAL, "parts can be named only with --full");
	for (size_t i = 0; i < bh_countof(parts); i++)
		bh_buf_printf(&known, "%s%s", i ? ", " : "", parts[i].name);
	for (char **name = selftest->names; *name; name++) {
		size_t i = 0;

		while (i < bh_countof(parts) && !bh_streq(*name, parts[i].name))
			i++;
		if (i == bh_countof(parts))
			return bh_refuse(err, EINVAL, "no part \"%s\": choose from %s", *name,
					 bh_buf_text(&known));
	}
	return 0;
}

static bool is_chosen(const struct selftest *selftest, const char *part)
{
	for (char **name = selftest->names; *name; name++)
		if (bh_streq(*name, part))
			return true;
	return selftest->full && !selftest->names[0];
}

/* Builds the template beforehand, so that the container's time is that of any later start. */
static void make_template(const struct trial *trial)
{
	int64_t began_ms = bh_now_ms();
	struct bh_err err;

	if (!trial->settings->file->templates)
		report_line("no", "template", "the settings turn them off, so every start boots");
	else if (trial_do(trial, TRIAL_WORDS("template", "build"), &err) == 0)
		report_line("ok", "template", "ready after %.1f s",
			    (double)(bh_now_ms() - began_ms) / 1000);
	else if (err.code != ECANCELED)
		report_line("no", "template", "every start must boot: %s", err.text);
}

static int run_container(const struct trial *trial, struct findings *findings, struct bh_err *err)
{
	bh_auto(subject_close) struct subject subject = SUBJECT_NONE;
	bh_auto(bh_freep) char *warning = NULL;
	int64_t began_ms = bh_now_ms();

	if (subject_start(&subject, trial, NULL, err) < 0 ||
	    subject_ask(&subject, "kernel", err) < 0 || subject_finish(&subject, err) < 0)
		return bh_err_result(err);
	snprintf(findings->guest_kernel, sizeof(findings->guest_kernel), "%.64s", subject.answer);
	warning = trial_warning(&subject.command);
	report_line("ok", "container", "ran on Linux %s in %d ms%s%s", findings->guest_kernel,
		    (int)(bh_now_ms() - began_ms), warning ? "\nwarning: " : "", warning ?: "");
	return 0;
}

static void add_name(char *list, size_t size, const char *name)
{
	snprintf(list + strlen(list), size - strlen(list), " %s", name);
}

static void note_failure(struct findings *findings, const char *name, const struct bh_err *err)
{
	if (err->code != ECANCELED)
		report_line("FAILED", name, "%s", err->text);
	add_name(findings->failed, sizeof(findings->failed), name);
}

static void run_part(const struct trial *trial, size_t index, struct findings *findings)
{
	struct part_run run = { trial, findings };
	const char *name = parts[index].name;
	struct bh_err err;
	int result = parts[index].run(&run, &err);

	if (result < 0)
		note_failure(findings, name, &err);
	else
		report_line(result == 0 ? "ok" : "skipped", name, "%s", bh_buf_text(&run.detail));
	if (result == PART_SKIPPED)
		add_name(findings->skipped, sizeof(findings->skipped), name);
	findings->passed += result == 0;
	bh_buf_free(&run.detail);
	trial_sweep(trial);
}

int selftest_run(struct trial *trial, void *context)
{
	const struct selftest *selftest = context;
	struct findings findings = { 0 };
	int64_t began_ms = bh_now_ms();
	struct bh_err err;
	bool runs;

	make_template(trial);
	if (trial_is_cancelled(trial))
		return EXIT_FAILURE;
	runs = run_container(trial, &findings, &err) == 0;
	if (!runs)
		note_failure(&findings, "container", &err);
	for (size_t i = 0; runs && i < bh_countof(parts) && !trial_is_cancelled(trial); i++)
		if (is_chosen(selftest, parts[i].name))
			run_part(trial, i, &findings);
	if (trial_is_cancelled(trial))
		return EXIT_FAILURE;
	findings.taken_ms = bh_now_ms() - began_ms;
	if (selftest->full)
		report_summary(trial->settings, trial->engine, &findings);
	return *findings.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
