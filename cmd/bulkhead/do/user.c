/* The user who runs the command: their account, their home and their sudo. */
#include <grp.h>
#include <pwd.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/message.h"
#include "base/path.h"
#include "do/plan.h"

#define OVERFLOW_ID 65534 /* what an owner is shown as, if our user namespace lacks it */
#define FIRST_PERSONAL_ID 1000
#define OTHER_NAME "sandbox"
#define OTHER_HOME "/home/" OTHER_NAME
#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* Says whether a text can be a field of /etc/passwd. */
static bool is_field(const char *text)
{
	return text && *text && !strpbrk(text, ":\n");
}

/* A home in the workspace would be the host's own, and a system account's is no place for files. */
static bool can_be_home(const char *path, const char *workspace)
{
	static const char *const taken[] = { "/bin",  "/dev", "/etc", "/lib",	     "/proc",
					     "/sbin", "/sys", "/usr", "/nonexistent" };

	if (!is_field(path) || bh_streq(path, "/") || bh_streq(path, "/tmp") ||
	    bh_path_within(path, workspace))
		return false;
	for (size_t i = 0; i < bh_countof(taken); i++)
		if (bh_path_within(path, taken[i]))
			return false;
	return true;
}

static char *choose_home(const struct do_plan *plan, const struct passwd *account)
{
	const char *given = plan->user.uid == geteuid() ? getenv("HOME") : NULL;
	char *home = realpath(given ?: (account ? account->pw_dir : ""), NULL);

	if (can_be_home(home, plan->workspace))
		return home;
	free(home);
	return bh_strdup(bh_path_within(OTHER_HOME, plan->workspace) ? "/var" OTHER_HOME
								     : OTHER_HOME);
}

static const char *choose_shell(const struct do_plan *plan, const struct passwd *account)
{
	const char *given = plan->user.uid == geteuid() ? getenv("SHELL") : NULL;
	const char *shell = given ?: (account ? account->pw_shell : NULL);

	if (!plan->host_programs)
		return "/bin/sh";
	if (is_field(shell) && (bh_path_within(shell, "/usr") || bh_path_within(shell, "/bin")) &&
	    bh_streq(shell + strlen(shell) - strlen("sh"), "sh") && access(shell, X_OK) == 0)
		return shell;
	return access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh";
}

/* Root works as the workspace's owner, so that what the command makes there is theirs. */
int do_choose_user(struct do_plan *plan, struct bh_err *err)
{
	struct do_user *user = &plan->user;
	const struct passwd *account;
	struct stat workspace;

	if (stat(plan->workspace, &workspace) < 0)
		return bh_fail(err, errno, "stat %s", plan->workspace);
	user->uid = geteuid() ?: (workspace.st_uid == OVERFLOW_ID ? 0 : workspace.st_uid);
	user->gid = geteuid() || workspace.st_gid == OVERFLOW_ID ? getegid() : workspace.st_gid;
	account = getpwuid(user->uid);
	user->name =
		bh_strdup(account && is_field(account->pw_name) ? account->pw_name : OTHER_NAME);
	user->home = choose_home(plan, account);
	user->shell = bh_strdup(choose_shell(plan, account));
	return 0;
}

static bool is_systems(unsigned id)
{
	return id < FIRST_PERSONAL_ID || id == OVERFLOW_ID;
}

/* The host's packages count on its system accounts. No person's is shown, and no member. */
static void add_system_accounts(struct do_plan *plan)
{
	bh_auto(bh_buf_free) struct bh_buf users = { 0 }, groups = { 0 };
	FILE *table = fopen("/etc/passwd", "re");

	for (const struct passwd *user; table && (user = fgetpwent(table));)
		if (is_systems(user->pw_uid))
			bh_buf_printf(&users, "%s:*:%u:%u::%s:%s\n", user->pw_name, user->pw_uid,
				      user->pw_gid, user->pw_dir, user->pw_shell);
	table = table ? freopen("/etc/group", "re", table) : NULL;
	for (const struct group *group; table && (group = fgetgrent(table));)
		if (is_systems(group->gr_gid))
			bh_buf_printf(&groups, "%s:x:%u:\n", group->gr_name, group->gr_gid);
	if (table)
		fclose(table);
	do_add_file(plan, "/etc/passwd", bh_buf_text(&users), 0644, DO_FILE_IF_MISSING);
	do_add_file(plan, "/etc/group", bh_buf_text(&groups), 0644, DO_FILE_IF_MISSING);
}

static bool parse_id(const char *text, uint32_t *out)
{
	unsigned long long value = strtoull(text, NULL, 10);

	*out = (uint32_t)value;
	return *text && !text[strspn(text, "0123456789")] && value < UINT32_MAX;
}

static bool find_group(const struct do_plan *plan, const char *text, uint32_t *gid)
{
	const struct group *group;

	if (parse_id(text, gid))
		return true;
	group = plan->host_programs ? getgrnam(text) : NULL;
	*gid = group ? group->gr_gid : 0;
	return group != NULL;
}

/*
 * Lets the user of --user take the caller's place, with the home and the workspace. Root, a system
 * account, and a name that only the sandbox knows are just users of the sandbox.
 */
static void take_asked_user(const struct do_plan *plan, Root__User *user)
{
	bh_auto(bh_freep) char *name = bh_strdup(plan->args->user);
	const struct passwd *account = NULL;
	char *group = name;
	uint32_t uid, gid;
	bool is_number = parse_id(strsep(&group, ":"), &uid);

	if (plan->host_programs)
		account = is_number ? getpwuid(uid) : getpwnam(name);
	if (account ? account->pw_uid < FIRST_PERSONAL_ID : !is_number || uid == 0)
		return;
	uid = account ? account->pw_uid : uid;
	gid = account ? account->pw_gid : uid;
	if (group && *group && !find_group(plan, group, &gid))
		return;
	free(user->name);
	*user = (Root__User){ user->base,	    .uid = uid,
			      .gid = gid,	    .home = user->home,
			      .has_host_uid = true, .host_uid = plan->user.uid,
			      .has_host_gid = true, .host_gid = plan->user.gid };
	user->name =
		bh_strdup(account && is_field(account->pw_name) ? account->pw_name : OTHER_NAME);
}

static Root__User *describe_user(const struct do_plan *plan)
{
	Root__User *user = bh_message_new(&root__user__descriptor);

	*user = (Root__User){ user->base, bh_strdup(plan->user.name), plan->user.uid,
			      plan->user.gid, bh_strdup(plan->user.home) };
	if (plan->args->user)
		take_asked_user(plan, user);
	return user;
}

static void add_account(struct do_plan *plan, const Root__User *user)
{
	const struct group *known = getgrgid(user->gid);
	bh_auto(bh_freep) char *group = bh_format(
		"%s:x:%u:", known && is_field(known->gr_name) ? known->gr_name : OTHER_NAME,
		user->gid);
	bh_auto(bh_freep) char *account = bh_format("%s:*:%u:%u::%s:%s", user->name, user->uid,
						    user->gid, user->home, plan->user.shell);

	if (plan->host_programs)
		add_system_accounts(plan);
	do_add_account(plan, "/etc/passwd", account);
	do_add_account(plan, "/etc/group", group);
	do_add_folder(plan, user->home, 0700);
}

/* The host's own sudo could not work, since its rules are not shown. */
static void add_sudo(struct do_plan *plan)
{
	Root__Setup *setup = plan->sandbox->workspace->setup;

	bh_strings_add(&setup->sudo_paths, &setup->n_sudo_paths, "/usr/local/bin/sudo");
	if (plan->host_programs && access("/usr/bin/sudo", F_OK) == 0)
		bh_strings_add(&setup->sudo_paths, &setup->n_sudo_paths, "/usr/bin/sudo");
}

/* lib/named extends an image's PATH. With the prefix, npm -g needs no sudo, as pip --user does not.
 */
static void set_variables(struct do_plan *plan)
{
	bh_auto(bh_freep) char *prefix = bh_format("%s/.local", plan->user.home);
	bh_auto(bh_freep) char *path = bh_format("%s/bin:" SYSTEM_PATH, prefix);

	do_set_variable(plan, "LANG", "C.UTF-8");
	do_set_variable(plan, "npm_config_prefix", prefix);
	if (!plan->args->image)
		do_set_variable(plan, "PATH", path);
	if (plan->host_programs)
		do_set_variable(plan, "SHELL", plan->user.shell);
}

static int prepare(struct do_plan *plan, struct bh_err *err)
{
	Root__User *user = plan->sandbox->workspace->setup->user = describe_user(plan);

	add_account(plan, user);
	add_sudo(plan);
	set_variables(plan);
	return 0;
}

const struct do_step do_user_step = { .prepare = prepare };
