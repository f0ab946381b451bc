/* --profile: adds saved flags, secrets and a command, and keeps the sandbox from writing them. */
#include "base/alloc.h"
#include "base/file.h"
#include "base/message.h"
#include "base/path.h"
#include "commands.h"
#include "do/survey.h"

#define PLACEHOLDER "bulkhead-placeholder" /* any text will do, as the gate replaces the header */

/* The last profile's command runs if none is given. Words that start with a flag are added to it.
 */
static void choose_command(struct do_plan *plan)
{
	struct profile_set *set = &plan->profiles;
	Profile__File *last = NULL;

	for (size_t i = 0; i < set->count; i++)
		if (set->items[i].file->n_command > 0)
			last = set->items[i].file;
	if (!last || (*plan->command && **plan->command != '-'))
		return;
	for (char **word = plan->command; *word; word++)
		bh_strings_add(&last->command, &last->n_command, *word);
	bh_strings_add(&last->command, &last->n_command, NULL);
	plan->command = last->command;
}

static int options(struct do_plan *plan, struct bh_err *err)
{
	const struct cli_list *names = &plan->args->profiles;

	if (names->count == 0)
		return 0;
	for (size_t i = 0; i < names->count; i++)
		if (profile_set_add(&plan->profiles, names->items[i], &cmd_do, err) < 0)
			return bh_wrap(err, "--profile");
	cli_free_args(do_options, plan->args);
	*plan->args = (struct do_args){ 0 };
	choose_command(plan);
	return profile_set_parse(&plan->profiles, &cmd_do, plan->words, plan->args, err);
}

/* A shipped profile is as trustworthy as this program, wherever the two lie. */
static int check_origin(const struct loaded_profile *profile, const struct view *view,
			struct bh_err *err)
{
	bh_auto(bh_freep) char *shipped = NULL;

	if (profile_shipped_folder(&shipped, err) < 0)
		return bh_err_result(err);
	if (bh_path_within(profile->path, shipped) || !view_is_tainted(view, profile->path))
		return 0;
	return bh_refuse(
		err, EINVAL,
		"the profile %s lies in a folder that the sandbox can write: keep it elsewhere, or give its flags yourself",
		profile->path);
}

/* Holds what a path leads to, and each symlink on its way, where the sandbox can write those. */
static void hold(struct do_plan *plan, const struct view *view, const char *path)
{
	bh_auto(view_free) struct view way = { view->home, (char *[]){ NULL }, .uid = geteuid() };
	bh_auto(bh_closep) int top_fd = open("/", O_PATH | O_CLOEXEC);
	Policy__File *policy = plan->sandbox->policy;
	bh_auto(bh_freep) char *real = NULL;
	struct bh_err ignored;

	view_add_symlinks(&way, path);
	for (size_t i = 0; i < way.entry_count; i++)
		if (view_is_writable(view, way.entries[i].path))
			bh_strings_add(&policy->hold_paths, &policy->n_hold_paths,
				       way.entries[i].path);
	if (bh_resolve_in_root(top_fd, path, &real, &ignored) == 0 && view_is_writable(view, real))
		bh_strings_add(&policy->hold_paths, &policy->n_hold_paths, real);
}

/* A later run elsewhere would obey them. Each may be a symlink into a repository of dotfiles. */
static void hold_profiles(struct do_plan *plan, const struct view *view)
{
	bh_auto(bh_close_dirp) DIR *dir = NULL;
	bh_auto(bh_freep) char *folder = NULL;
	struct bh_err ignored;

	if (profile_user_folder(&folder, &ignored) < 0)
		return;
	hold(plan, view, folder);
	dir = bh_open_dir(AT_FDCWD, folder);
	for (struct dirent *entry; dir && (entry = bh_next_entry(dir));) {
		bh_auto(bh_freep) char *path = bh_format("%s/%s", folder, entry->d_name);

		hold(plan, view, path);
	}
}

static bool has_secret_like(const Policy__File *policy, const Policy__Secret *secret)
{
	for (size_t i = 0; i < policy->n_secrets; i++)
		if (strcasecmp(policy->secrets[i]->host, secret->host) == 0 &&
		    strcasecmp(policy->secrets[i]->header, secret->header) == 0)
			return true;
	return false;
}

/* The first secret for a header fills it. A later one only adds its placeholder. */
static void add_secret(struct do_plan *plan, const Policy__Secret *secret)
{
	Policy__File *policy = plan->sandbox->policy;

	if (secret->from_env && !*(getenv(secret->from_env) ?: ""))
		return;
	if (!has_secret_like(policy, secret)) {
		policy->secrets =
			bh_realloc(policy->secrets, policy->n_secrets + 1, sizeof(void *));
		policy->secrets[policy->n_secrets++] = bh_message_copy(secret);
	} else if (secret->placeholder_env) {
		do_set_variable(plan, secret->placeholder_env, PLACEHOLDER);
	}
}

static int prepare(struct do_plan *plan, struct bh_err *err)
{
	bh_auto(do_survey_free) struct do_survey survey = { 0 };

	if (do_survey_begin(plan, &survey, err) < 0)
		return bh_err_result(err);
	for (size_t i = plan->profiles.count; i-- > 0;) {
		const struct loaded_profile *profile = &plan->profiles.items[i];

		if (check_origin(profile, &survey.view, err) < 0)
			return bh_err_result(err);
		for (size_t k = 0; k < profile->file->n_secrets; k++)
			add_secret(plan, profile->file->secrets[k]);
	}
	hold_profiles(plan, &survey.view);
	return 0;
}

const struct do_step do_profile_step = { .options = options, .prepare = prepare };
