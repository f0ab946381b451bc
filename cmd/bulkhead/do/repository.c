/*
 * Lets git work where its repository reaches outside the folder that the user chose. A subfolder
 * widens the workspace to the whole work tree, and what changes outside the subfolder is held.
 */
#include "view/repository.h"

#include "base/alloc.h"
#include "base/message.h"
#include "base/path.h"
#include "do/survey.h"

/* Whether a --mount already puts something at a path of the sandbox. */
static bool is_mounted(const struct do_plan *plan, const char *path)
{
	const struct cli_list *mounts = &plan->args->access.mounts;
	struct bh_err ignored;

	for (size_t i = 0; i < mounts->count; i++) {
		bh_auto(bh_message_freep) Oci__Mount *mount = NULL;

		if (access_parse_mount(mounts->items[i], &mount, &ignored) == 0 &&
		    bh_path_within(path, mount->destination))
			return true;
	}
	return false;
}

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
	if (is_mounted(plan, plan->git_dir))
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
	    (!bh_streq(repository.top, plan->workspace) && is_mounted(plan, repository.top)))
		return 0;
	free(plan->workspace);
	plan->workspace = bh_strdup(repository.top);
	if (repository.git_dir)
		share_git_dir(plan, &repository);
	if (repository.disowned && !is_mounted(plan, repository.disowned))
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

/* The untracked files come and go, so they are no part of what a second visitor must agree with. */
static int before(struct do_plan *plan, struct bh_err *err)
{
	const struct repository repository = { plan->workspace, plan->git_dir };
	Policy__File *policy = plan->sandbox->policy;

	if (!plan->visit.first)
		return check_can_join(plan, err);
	if (bh_streq(plan->working_dir, plan->workspace))
		return 0;
	policy->hold_outside = bh_strdup(plan->working_dir);
	return repository_list_untracked(&repository, plan->working_dir, &policy->hide_paths,
					 &policy->n_hide_paths, err);
}

static bool is_among(const char *path, char *const *paths, size_t count, size_t *start)
{
	for (size_t i = 0; i < count; i++, *start = (*start + 1) % count)
		if (bh_path_within(path, paths[*start]))
			return true;
	return false;
}

/* The sandbox can write the index, and so have a hidden file count as tracked in the next run. */
static int after(struct do_plan *plan, struct bh_err *err)
{
	bh_auto(bh_message_freep) Policy__File *next = bh_message_new(&policy__file__descriptor);
	const struct repository repository = { plan->workspace, plan->git_dir };
	const Policy__File *policy = plan->sandbox->policy;
	size_t position = 0;   /* both lists have the same order */
	struct bh_err ignored; /* the next run reports it */

	if (policy->n_hide_paths == 0 ||
	    repository_list_untracked(&repository, plan->working_dir, &next->hide_paths,
				      &next->n_hide_paths, &ignored) < 0)
		return 0;
	for (size_t i = 0; i < policy->n_hide_paths; i++)
		if (access(policy->hide_paths[i], F_OK) == 0 &&
		    !is_among(policy->hide_paths[i], next->hide_paths, next->n_hide_paths,
			      &position))
			notify("%s was hidden, but git now tracks it, so the next run will see it: if you did not add it, run bulkhead undo",
			       policy->hide_paths[i]);
	return 0;
}

const struct do_step do_repository_step = { .prepare = prepare, .before = before, .after = after };
