#include "do/plan.h"

#include <pwd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/message.h"
#include "base/path.h"
#include "named/attach.h"
#include "oci/edit.h"

static bool holds(const char *dir, const char *path)
{
	bh_auto(bh_freep) char *real = path ? realpath(path, NULL) : NULL;

	return real && bh_path_within(real, dir);
}

static bool is_too_wide(const char *dir)
{
	const struct passwd *user = getpwuid(getuid());
	const char *in_home = bh_skip_prefix(dir, "/home/");

	return holds(dir, getenv("HOME")) || holds(dir, user ? user->pw_dir : NULL) ||
	       bh_streq(dir, "/root") || bh_streq(dir, "/home") ||
	       (in_home && !strchr(in_home, '/'));
}

static int find_folder(const char *role, const char *given, char **out, struct bh_err *err)
{
	struct stat found;

	*out = realpath(given, NULL);
	if (!*out || stat(*out, &found) < 0)
		return bh_fail(err, errno, "%s %s", role, given);
	return S_ISDIR(found.st_mode) ? 0 : bh_fail(err, ENOTDIR, "%s %s", role, given);
}

static int choose_workspace(struct do_plan *plan, struct bh_err *err)
{
	const char *given = plan->args->workspace;

	if (find_folder("the workspace", given ?: ".", &plan->workspace, err) < 0)
		return bh_err_result(err);
	if (bh_streq(plan->workspace, "/"))
		return bh_refuse(
			err, EINVAL,
			"the workspace cannot be /: change to a project's folder, or name one with --workspace");
	if (!given && is_too_wide(plan->workspace))
		return bh_refuse(
			err, EINVAL,
			"%s is or holds a home directory: change to a project's folder, or ask for it with --workspace %s",
			plan->workspace, plan->workspace);
	plan->working_dir = bh_strdup(plan->workspace);
	return 0;
}

/* A sandbox with a name keeps what it was made from, so that need not be said again. */
static int choose_root(struct do_plan *plan, struct bh_err *err)
{
	static char *kept; /* for as long as the arguments */
	bh_auto(store_entry_freep) struct store_entry *old = NULL;
	Store__Workspace *workspace = plan->sandbox->workspace;
	struct do_args *args = plan->args;

	if (args->image && args->rootfs)
		return bh_refuse(err, EINVAL, "--image and --rootfs exclude each other");
	if (args->name && !args->image && !args->rootfs &&
	    store_get(plan->data.store, STORE_SANDBOX, args->name, STORE_UNLOCKED, &old, err) ==
		    0 &&
	    old->record->sandbox && old->record->sandbox->workspace) {
		Root__Lower *lower = old->record->sandbox->workspace->lower;

		kept = bh_take(lower ? &lower->tree : &old->record->source);
		*(lower ? &args->rootfs : &args->image) = kept;
	}
	plan->host_programs = !args->image && !args->rootfs;
	if (!args->image)
		workspace->lower = bh_message_new(&root__lower__descriptor);
	return args->rootfs ? find_folder("--rootfs", args->rootfs, &workspace->lower->tree, err)
			    : 0;
}

int do_plan_begin(struct do_plan *plan, struct bh_err *err)
{
	Store__Sandbox *sandbox = plan->sandbox = bh_message_new(&store__sandbox__descriptor);
	Policy__Limits *limits;

	sandbox->workspace = bh_message_new(&store__workspace__descriptor);
	sandbox->workspace->setup = bh_message_new(&root__setup__descriptor);
	plan->terminal = attach_wants_terminal();
	if (access_policy(&plan->args->access, &sandbox->policy, &sandbox->policy_origin, err) <
		    0 ||
	    access_add_ports(&plan->args->publish, &sandbox->publish, &sandbox->n_publish, err) <
		    0 ||
	    choose_workspace(plan, err) < 0 || data_open(plan->globals, &plan->data, err) < 0 ||
	    choose_root(plan, err) < 0)
		return bh_err_result(err);
	/* The time limit is the command's, since others may join the sandbox. */
	limits = sandbox->policy->limits;
	plan->timeout_ms = limits->timeout_s * UINT64_C(1000);
	limits->has_timeout_s = limits->timeout_s = 0;
	return do_choose_user(plan, err);
}

static void add_mount(struct do_plan *plan, Oci__Mount *mount)
{
	Store__Sandbox *sandbox = plan->sandbox;

	do_add_parents(plan, mount->destination);
	sandbox->mounts = bh_realloc(sandbox->mounts, sandbox->n_mounts + 1, sizeof(void *));
	sandbox->mounts[sandbox->n_mounts++] = mount;
}

void do_add_mount(struct do_plan *plan, const char *source, const char *destination, bool writable)
{
	add_mount(plan, access_bind(source, destination, writable));
}

bool do_is_mounted(const struct do_plan *plan, const char *path)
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

/* The host runs the hooks that a container's record names. */
static int check_state_is_safe(const struct do_plan *plan, const Oci__Mount *mount,
			       struct bh_err *err)
{
	bh_auto(bh_closep) int top_fd = open("/", O_PATH | O_CLOEXEC);
	bh_auto(bh_freep) char *given = bh_absolute_path(plan->globals->root);
	bh_auto(bh_freep) char *state = NULL;

	if (!access_is_writable(mount) || !given ||
	    bh_resolve_in_root(top_fd, given, &state, err) < 0 ||
	    !bh_path_within(state, mount->source))
		return 0;
	return bh_refuse(
		err, EINVAL,
		"%s cannot be shared for writing: it holds the state of containers, in %s; share it read-only, or choose another --root",
		mount->source, state);
}

int do_plan_add_mounts(struct do_plan *plan, struct bh_err *err)
{
	const struct cli_list *asked = &plan->args->access.mounts;

	plan->sandbox->workspace->path = bh_strdup(plan->workspace);
	plan->sandbox->workspace->folder = bh_strdup(plan->working_dir);
	do_add_mount(plan, plan->workspace, plan->workspace, true);
	for (size_t i = 0; i < asked->count; i++) {
		Oci__Mount *mount = NULL;

		if (access_parse_mount(asked->items[i], &mount, err) < 0)
			return bh_err_result(err);
		add_mount(plan, mount);
	}
	for (size_t i = 0; i < plan->sandbox->n_mounts; i++)
		if (check_state_is_safe(plan, plan->sandbox->mounts[i], err) < 0)
			return bh_err_result(err);
	return 0;
}

void do_plan_resume(struct do_plan *plan, const Store__Sandbox *stored)
{
	bh_auto(bh_message_freep) Store__Sandbox *fresh = plan->sandbox;
	Policy__File *policy;

	plan->sandbox = bh_message_copy(stored);
	policy = plan->sandbox->policy;
	free(bh_take(&plan->sandbox->installed_policy));
	free(bh_take(&policy->hold_outside));
	while (policy->n_hide_paths > 0)
		free(policy->hide_paths[--policy->n_hide_paths]);
	while (policy->n_hold_paths > 0)
		free(policy->hold_paths[--policy->n_hold_paths]);
	for (size_t i = 0; i < fresh->policy->n_hold_paths; i++)
		bh_strings_add(&policy->hold_paths, &policy->n_hold_paths,
			       fresh->policy->hold_paths[i]);
}

void do_set_variable(struct do_plan *plan, const char *name, const char *value)
{
	Store__Workspace *workspace = plan->sandbox->workspace;
	bh_auto(bh_freep) char *entry = bh_format("%s=%s", name, value);

	oci_put_variable(&workspace->env, &workspace->n_env, entry);
}

const char *do_variable(const struct do_plan *plan, const char *name)
{
	const Store__Workspace *workspace = plan->sandbox->workspace;

	for (size_t i = 0; i < workspace->n_env; i++) {
		const char *rest = bh_skip_prefix(workspace->env[i], name);

		if (rest && *rest == '=')
			return rest + 1;
	}
	return NULL;
}

void do_plan_free(struct do_plan *plan)
{
	named_visit_close(&plan->visit);
	undo_run_free(&plan->run);
	bh_message_free(plan->sandbox);
	data_close(&plan->data);
	profile_set_free(&plan->profiles);
	outside_free(&plan->outside);
	free(plan->workspace);
	free(plan->working_dir);
	free(plan->git_dir);
	free(plan->user.name);
	free(plan->user.shell);
	free(plan->user.home);
}
