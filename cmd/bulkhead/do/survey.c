#include "do/survey.h"

#include <pwd.h>

#include "base/alloc.h"
#include "base/message.h"
#include "policy/file.h"

/* The sandbox's home has another path if the host's lies in the workspace. */
static char *find_home(const struct do_plan *plan)
{
	const struct passwd *account = getpwuid(plan->user.uid);
	const char *given = plan->user.uid == geteuid() ? getenv("HOME") : NULL;

	return realpath(given ?: (account ? account->pw_dir : ""), NULL)
		       ?: bh_strdup(plan->user.home);
}

static int list_writable(const struct do_plan *plan, struct do_survey *survey, struct bh_err *err)
{
	const struct cli_list *mounts = &plan->args->access.mounts;

	bh_strings_add(&survey->writable, &survey->writable_count, plan->workspace);
	if (plan->git_dir)
		bh_strings_add(&survey->writable, &survey->writable_count, plan->git_dir);
	for (size_t i = 0; i < mounts->count; i++) {
		bh_auto(bh_message_freep) Oci__Mount *mount = NULL;

		if (access_parse_mount(mounts->items[i], &mount, err) < 0)
			return bh_err_result(err);
		if (access_is_writable(mount))
			bh_strings_add(&survey->writable, &survey->writable_count, mount->source);
	}
	bh_strings_add(&survey->writable, &survey->writable_count, NULL);
	return 0;
}

static int gather_policy(const struct do_plan *plan, struct policy *policy, struct bh_err *err)
{
	const char *installed = plan->data.settings->policy;

	if (policy_add_denials(policy, err) < 0 ||
	    (installed && policy_add_installed(policy, installed, err) < 0))
		return bh_err_result(err);
	policy_add(policy, POLICY__ROLE__COMMAND_LINE, plan->sandbox->policy_origin,
		   bh_message_copy(plan->sandbox->policy));
	return 0;
}

int do_survey_begin(const struct do_plan *plan, struct do_survey *survey, struct bh_err *err)
{
	survey->home = find_home(plan);
	survey->policy = policy_new();
	if (list_writable(plan, survey, err) < 0 || gather_policy(plan, survey->policy, err) < 0)
		return bh_err_result(err);
	survey->view = (struct view){ survey->home, survey->writable, survey->policy,
				      plan->user.uid, plan->user.gid };
	return 0;
}

static void apply_entry(const struct view_entry *entry, struct do_plan *plan)
{
	switch (entry->kind) {
	case VIEW_SHOWN:
		do_add_host_files(plan, entry->path);
		break;
	case VIEW_MASKED:
		do_mask_host_file(plan, entry->path);
		break;
	case VIEW_SYMLINK:
		do_add_symlink(plan, entry->path, entry->text);
		break;
	case VIEW_WRITTEN:
		do_add_file(plan, entry->path, entry->text, 0644, 0);
	}
}

void do_survey_apply(struct do_survey *survey, struct do_plan *plan)
{
	struct view *view = &survey->view;

	view_simplify(view);
	for (size_t i = 0; i < view->entry_count; i++)
		apply_entry(&view->entries[i], plan);
	for (size_t i = 0; i < view->variable_count; i++) {
		bh_auto(bh_freep) char *name = bh_strdup(view->variables[i]);
		char *value = name;

		strsep(&value, "=");
		do_set_variable(plan, name, value);
	}
}

void do_survey_free(struct do_survey *survey)
{
	view_free(&survey->view);
	policy_free(survey->policy);
	while (survey->writable_count > 0)
		free(survey->writable[--survey->writable_count]);
	free(survey->writable);
	free(survey->home);
}
