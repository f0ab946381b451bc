/* Gives the sandbox the user's tools, the files of /etc that programs need, and git's settings. */
#include "base/buffer.h"
#include "do/survey.h"

static void announce_private(const struct do_plan *plan, char *folder)
{
	if (do_is_mounted(plan, folder))
		return;
	bh_defang(folder);
	fprintf(stderr,
		"bulkhead: %s is on your PATH, but is left out because other users may not read it: add it with --mount %s\n",
		folder, folder);
}

static int prepare(struct do_plan *plan, struct bh_err *err)
{
	bh_auto(do_survey_free) struct do_survey survey = { 0 };

	if (do_survey_begin(plan, &survey, err) < 0)
		return bh_err_result(err);
	if (plan->host_programs) {
		view_add_etc(&survey.view);
		view_add_tools(&survey.view, do_variable(plan, "PATH"));
	}
	if (view_add_git(&survey.view, plan->working_dir, !plan->host_programs, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < survey.view.private_count; i++)
		announce_private(plan, survey.view.private_folders[i]);
	do_survey_apply(&survey, plan);
	return 0;
}

const struct do_step do_tools_step = { .prepare = prepare };
