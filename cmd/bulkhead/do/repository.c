/*
 * Lets git work where its repository reaches outside the folder that the user chose. A subfolder
 * widens the workspace to the whole work tree, and what changes outside the subfolder is held.
 */
#include "view/repository.h"

#include "base/alloc.h"
#include "base/message.h"
#include "base/path.h"
#include "do/survey.h"

/* A sandbox may have chosen the names in the text. */
static bh_printf(1) void notify(const char *format, ...)
{
	bh_auto(bh_freep) char *text = NULL;
	va_list args;

	va_start(args, format);
	text = bh_vformat(format, args);
	va_end(args);
	bh_defang(text);
	fprintf(stderr, "bulkhead: %s\n", text);
}

static void share_git_dir(struct do_plan *plan, const struct repository *repository)
{
	Policy__File *policy = plan->sandbox->policy;

	plan->git_dir = bh_strdup(repository->git_dir);
	if (do_is_mounted(plan, plan->git_dir))
		return;
	do_add_mount(plan, plan->git_dir, plan->git_dir, true);
	repository_list_inner_worktrees(repository, &policy->hold_paths, &policy->n_hold_paths);
}

static int prepare(struct do_plan *plan, struct bh_err *err)
{
	bh_auto(repository_free) struct repository repository = { 0 };
	bh_auto(do_survey_free) struct do_survey survey = { 0 }, widened = { 0 };

	if (do_survey_begin(plan, &survey, err) < 0 ||
	    repository_find(&survey.view, plan->workspace, &repository, err) < 0)
		return bh_err_result(err);
	if (!repository.top ||
	    (!bh_streq(repository.top, plan->workspace) && do_is_mounted(plan, repository.top)))
		return 0;
	free(plan->workspace);
	plan->workspace = bh_strdup(repository.top);
	if (repository.git_dir)
		share_git_dir(plan, &repository);
	if (repository.disowned && !do_is_mounted(plan, repository.disowned))
		notify("%s is not shared, because it does not name %s as its work tree: if you moved that, run git worktree repair; otherwise share it with --mount",
		       repository.disowned, repository.top);
	if (do_survey_begin(plan, &widened, err) < 0)
		return bh_err_result(err);
	repository_keep_worktrees(&widened.view, &repository);
	do_survey_apply(&widened, plan);
	return 0;
}

static int check_can_join(const struct do_plan *plan, struct bh_err *err)
{
	const char *folder = plan->visit.entry->record->sandbox->policy->hold_outside;

	if (!folder || bh_path_within(plan->working_dir, folder))
		return 0;
	return bh_refuse(
		err, EBUSY,
		"the sandbox \"%s\" is running in %s: go there, wait until it has stopped, or use another --name",
		plan->args->name, folder);
}

static void announce_unproven(const struct do_plan *plan)
{
	size_t others = plan->outside.unproven_count - 1;
	bh_auto(bh_freep) char *more = others ? bh_format(" and %zu more", others) : NULL;

	notify("hidden from the sandbox: your version of %s%s, since git has the name but not that content (if it belongs in the repository, run git add on it)",
	       plan->outside.unproven[0].path, more ?: "");
}

/* The untracked files come and go, so they are no part of what a second visitor must agree with. */
static int before(struct do_plan *plan, struct bh_err *err)
{
	const struct repository repository = { plan->workspace, plan->git_dir };
	bh_auto(bh_freep) char *records = bh_format("%s/tracked", plan->data.store->path);
	Policy__File *policy = plan->sandbox->policy;

	if (!plan->visit.first)
		return check_can_join(plan, err);
	if (bh_streq(plan->working_dir, plan->workspace))
		return 0;
	policy->hold_outside = bh_strdup(plan->working_dir);
	if (outside_survey(&repository, plan->working_dir, records, &plan->outside, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < plan->outside.hidden_count; i++)
		bh_strings_add(&policy->hide_paths, &policy->n_hide_paths, plan->outside.hidden[i]);
	if (plan->outside.unproven_count > 0)
		announce_unproven(plan);
	return 0;
}

const struct do_step do_repository_step = { .prepare = prepare, .before = before };
