/* --unprotect, --hide and --unhide, and the ".env" files that are hidden unasked. */
#include "base/alloc.h"
#include "base/message.h"
#include "base/path.h"
#include "do/env_files.h"
#include "do/plan.h"
#include "do/substitute.h"
#include "policy/policy.h"

#define NAMED_MAX 3

/* What this run found, if it started the sandbox. */
static struct env_files found;

/* A shell completes a name to "./name", or to a whole path. */
static int to_pattern(const struct do_plan *plan, const char *text, const char **out,
		      struct bh_err *err)
{
	bool is_inside = bh_path_within(text, plan->workspace) && !bh_streq(text, plan->workspace);

	*out = is_inside ? text + strlen(plan->workspace) + 1 : bh_skip_prefix(text, "./") ?: text;
	return policy_pattern_check(*out, err);
}

static int add_patterns(const struct do_plan *plan, const struct cli_list *asked, char ***patterns,
			size_t *count, struct bh_err *err)
{
	for (size_t i = 0; i < asked->count; i++) {
		const char *pattern;

		if (to_pattern(plan, asked->items[i], &pattern, err) < 0)
			return bh_err_result(err);
		bh_strings_add(patterns, count, pattern);
	}
	return 0;
}

static bool exists_in(const char *folder, const char *pattern)
{
	bh_auto(bh_freep) char *path = bh_format("%s/%s", folder, pattern);

	return faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

/* It names defaults, a part of one, or a file that may be held for what points to it. */
static int unprotect(const struct do_plan *plan, const char *text, struct bh_err *err)
{
	Policy__File *policy = plan->sandbox->policy;
	const char *pattern;

	if (to_pattern(plan, text, &pattern, err) < 0)
		return bh_err_result(err);
	if (policy_lifts_defaults(pattern))
		bh_strings_add(&policy->unprotect, &policy->n_unprotect, pattern);
	else if (policy_defaults_cover(pattern) || exists_in(plan->workspace, pattern))
		bh_strings_add(&policy->hold_exceptions, &policy->n_hold_exceptions, pattern);
	else
		return bh_refuse(
			err, EINVAL,
			"\"%s\" is neither protected by default nor in the workspace: bulkhead policy check --defaults lists what is protected",
			pattern);
	return 0;
}

static int prepare(struct do_plan *plan, struct bh_err *err)
{
	Policy__File *policy = plan->sandbox->policy;
	const struct do_args *args = plan->args;

	for (size_t i = 0; i < args->unprotect.count; i++)
		if (unprotect(plan, args->unprotect.items[i], err) < 0)
			return bh_wrap(err, "--unprotect");
	if (add_patterns(plan, &args->hide, &policy->hide, &policy->n_hide, err) < 0)
		return bh_wrap(err, "--hide");
	if (add_patterns(plan, &args->unhide, &policy->unhide, &policy->n_unhide, err) < 0)
		return bh_wrap(err, "--unhide");
	if (!policy->has_hide_env_files)
		policy->has_hide_env_files = policy->hide_env_files = true;
	return 0;
}

static void find_in(const struct do_plan *plan, const char *folder, struct env_files *files)
{
	const Policy__File *policy = plan->sandbox->policy;
	Policy__FileSet wanted = POLICY__FILE_SET__INIT;
	struct policy_set *set;

	wanted.has_env_files = wanted.env_files = true;
	wanted.env_exceptions = policy->unhide;
	wanted.n_env_exceptions = policy->n_unhide;
	set = policy_set_new(&wanted, folder);
	env_files_find(files, set, folder, plan->git_dir);
	policy_set_free(set);
}

static void find_in_mounts(const struct do_plan *plan, struct env_files *files)
{
	const struct cli_list *mounts = &plan->args->access.mounts;
	struct bh_err ignored;

	find_in(plan, plan->workspace, files);
	for (size_t i = 0; i < mounts->count; i++) {
		bh_auto(bh_message_freep) Oci__Mount *mount = NULL;

		if (access_parse_mount(mounts->items[i], &mount, &ignored) == 0 &&
		    !bh_path_within(mount->source, plan->workspace))
			find_in(plan, mount->source, files);
	}
}

static void announce(const struct do_plan *plan, const struct env_files *files)
{
	bh_auto(bh_buf_free) struct bh_buf names = { 0 };
	size_t count = 0;

	for (size_t i = 0; i < files->count; i++) {
		const struct env_file *file = &files->items[i];
		bool is_inside = bh_path_within(file->path, plan->workspace);

		if (file->state != ENV_FILE_PUBLIC && count++ < NAMED_MAX)
			bh_buf_printf(&names, "%s%s%s", count > 1 ? ", " : "",
				      file->state == ENV_FILE_EDITED ? "your edits to " : "",
				      file->path + (is_inside ? strlen(plan->workspace) + 1 : 0));
	}
	if (count == 0)
		return;
	if (count > NAMED_MAX)
		bh_buf_printf(&names, " and %zu more", count - NAMED_MAX);
	bh_defang((char *)names.data);
	fprintf(stderr,
		"bulkhead: hidden from the sandbox: %s (show one with --unhide NAME, or all with --unhide '*')\n",
		bh_buf_text(&names));
}

static bool is_held_folder(const Policy__Tree *tree, const char *path)
{
	const char *outside = tree->held_outside;
	const Policy__FileSet *sets[] = { tree->not_held, tree->held };
	bool matches[2] = { false };

	for (size_t i = 0; i < bh_countof(sets); i++) {
		struct policy_set *set = sets[i] ? policy_set_new(sets[i], tree->host_top) : NULL;

		matches[i] = set && policy_set_match(set, path) == POLICY_MATCH_PROTECTED;
		policy_set_free(set);
	}
	return !matches[0] && (matches[1] || (outside && !bh_path_within(path, outside) &&
					      !bh_path_within(outside, path)));
}

/* Returns how much of a path in the workspace leads to the folder that has its store. */
static size_t unprotected_length(const struct do_plan *plan, const char *path)
{
	bh_auto(bh_freep) char *rest = bh_strdup(path + strlen(plan->workspace));
	bh_auto(policy_freep) struct policy *policy = policy_new();
	bh_auto(bh_message_freep) Policy__Tree *tree = NULL;

	policy_add(policy, POLICY__ROLE__COMMAND_LINE, "", bh_message_copy(plan->sandbox->policy));
	tree = policy_tree(policy, plan->workspace, true);
	do
		*strrchr(rest, '/') = '\0';
	while (*rest && is_held_folder(tree, rest));
	return strlen(plan->workspace) + strlen(rest);
}

/*
 * If git in the sandbox missed a file that it tracks, the next commit would delete it. So the
 * sandbox sees git's version, which is no secret to it.
 */
static int prepare_file(struct do_plan *plan, struct env_file *file, struct bh_err *err)
{
	Policy__File *policy = plan->sandbox->policy;

	if (file->state == ENV_FILE_PUBLIC)
		bh_strings_add(&policy->unhide, &policy->n_unhide, file->path);
	else if (file->by_link)
		bh_strings_add(&policy->hide_paths, &policy->n_hide_paths, file->path);
	if (file->state != ENV_FILE_EDITED)
		return 0;
	if (!bh_path_within(file->path, plan->workspace))
		file->state = ENV_FILE_PRIVATE;
	else if (!substitute_put(file->path, unprotected_length(plan, file->path), &file->staged))
		return bh_fail(err, errno, "hide your edits to %s, which --unhide would show",
			       file->path);
	return 0;
}

/* It does so for the files around a subfolder too. */
static int substitute_unproven(const struct do_plan *plan, struct bh_err *err)
{
	const struct repository repository = { plan->workspace, plan->git_dir };

	for (size_t i = 0; i < plan->outside.unproven_count; i++) {
		const struct outside_file *file = &plan->outside.unproven[i];
		bh_auto(bh_buf_free) struct bh_buf staged = { 0 };

		if (outside_read_staged(&repository, file, &staged) &&
		    !substitute_put(file->path, unprotected_length(plan, file->path), &staged))
			return bh_fail(err, errno, "hide your version of %s", file->path);
	}
	return 0;
}

static int before(struct do_plan *plan, struct bh_err *err)
{
	if (substitute_unproven(plan, err) < 0)
		return bh_err_result(err);
	if (!plan->visit.first || !plan->sandbox->policy->hide_env_files)
		return 0;
	find_in_mounts(plan, &found);
	for (size_t i = 0; i < found.count; i++)
		if (prepare_file(plan, &found.items[i], err) < 0)
			return bh_err_result(err);
	announce(plan, &found);
	return 0;
}

/* Only the first visitor's description lists what is hidden. */
static void remove_substitutes_outside(const struct do_plan *plan)
{
	const struct store_entry *entry = plan->visit.first ? NULL : plan->visit.entry;
	const Policy__File *policy = (entry ? entry->record->sandbox : plan->sandbox)->policy;

	for (size_t i = 0; i < policy->n_hide_paths; i++)
		substitute_remove(policy->hide_paths[i]);
}

/* This runs before the review, which would list the substitutes. */
static int after(struct do_plan *plan, struct bh_err *err)
{
	if (plan->visit.last)
		remove_substitutes_outside(plan);
	if (plan->visit.last && !plan->visit.first && plan->sandbox->policy->hide_env_files)
		find_in(plan, plan->workspace, &found);
	for (size_t i = 0; plan->visit.last && i < found.count; i++)
		substitute_remove(found.items[i].path);
	env_files_free(&found);
	return 0;
}

const struct do_step do_protection_step = { .prepare = prepare, .before = before, .after = after };
