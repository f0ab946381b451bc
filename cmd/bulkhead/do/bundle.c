#include <glob.h>
#include <pwd.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/path.h"
#include "do/plan.h"
#include "enforce/restrict.h"
#include "json/json.h"
#include "oci/documents.h"
#include "oci/spec.h"

const char *const do_program_dirs[] = { "/usr",	  "/bin",   "/sbin",   "/lib",
					"/lib32", "/lib64", "/libx32", NULL };

/* What programs under /usr need, and none of it says anything about a user. */
static const char *const etc_globs[] = {
	"/etc/alternatives",	"/etc/ca-certificates",
	"/etc/crypto-policies", "/etc/debian_version",
	"/etc/fonts",		"/etc/inputrc",
	"/etc/java-*",		"/etc/ld.so.cache",
	"/etc/locale.alias",	"/etc/localtime",
	"/etc/magic",		"/etc/mime.types",
	"/etc/os-release",	"/etc/perl",
	"/etc/pki/ca-trust",	"/etc/pki/tls/certs",
	"/etc/protocols",	"/etc/python3*",
	"/etc/services",	"/etc/ssl/cert.pem",
	"/etc/ssl/certs",	"/etc/ssl/openssl.cnf",
	"/etc/terminfo",
};

/* Docker's, for a command that runs as root. They count in the guest alone. */
static const char *const root_capabilities[] = {
	"CAP_AUDIT_WRITE", "CAP_CHOWN",	  "CAP_DAC_OVERRIDE",	  "CAP_FOWNER",	    "CAP_FSETID",
	"CAP_KILL",	   "CAP_MKNOD",	  "CAP_NET_BIND_SERVICE", "CAP_NET_RAW",    "CAP_SETFCAP",
	"CAP_SETGID",	   "CAP_SETPCAP", "CAP_SETUID",		  "CAP_SYS_CHROOT",
};

static bool holds_home(const char *dir, const char *home)
{
	bh_auto(bh_freep) char *real = home ? realpath(home, NULL) : NULL;

	return real && bh_path_within(real, dir);
}

static bool is_too_wide(const char *dir)
{
	const struct passwd *user = getpwuid(getuid());
	const char *in_home = bh_skip_prefix(dir, "/home/");

	return bh_streq(dir, "/") || holds_home(dir, getenv("HOME")) ||
	       holds_home(dir, user ? user->pw_dir : NULL) || bh_streq(dir, "/root") ||
	       bh_streq(dir, "/home") || (in_home && !strchr(in_home, '/'));
}

int do_workspace(const struct do_args *args, char **out, struct bh_err *err)
{
	const char *given = args->workspace ?: ".";
	bh_auto(bh_freep) char *dir = realpath(given, NULL);
	struct stat found;

	if (!dir || stat(dir, &found) < 0)
		return bh_fail(err, errno, "the workspace %s", given);
	if (!S_ISDIR(found.st_mode))
		return bh_fail(err, ENOTDIR, "the workspace %s", given);
	if (bh_streq(dir, "/"))
		return bh_refuse(
			err, EINVAL,
			"the workspace cannot be /: change to a project's folder, or name one with --workspace");
	if (!args->workspace && is_too_wide(dir))
		return bh_refuse(
			err, EINVAL,
			"%s is or holds a home directory: change to a project's folder, or ask for it with --workspace %s",
			dir, dir);
	*out = bh_take(&dir);
	return 0;
}

/* options are separated by commas. */
static void add_mount(Oci__Spec *spec, const char *type, const char *source,
		      const char *destination, const char *options)
{
	Oci__Mount *mount = bh_message_new(&oci__mount__descriptor);
	bh_auto(bh_freep) char *copy = bh_strdup(options);

	mount->type = bh_strdup(type);
	mount->source = bh_strdup(source);
	mount->destination = bh_strdup(destination);
	for (char *rest = copy; rest;)
		bh_strings_add(&mount->options, &mount->n_options, strsep(&rest, ","));
	spec->mounts = bh_realloc(spec->mounts, spec->n_mounts + 1, sizeof(Oci__Mount *));
	spec->mounts[spec->n_mounts++] = mount;
}

static void add_bind(Oci__Spec *spec, const char *source, const char *destination, bool writable)
{
	add_mount(spec, "bind", source, destination,
		  writable ? "rbind,nodev" : "rbind,ro,rro,nodev");
}

static void add_host_programs(Oci__Spec *spec)
{
	struct stat found;
	glob_t paths = { 0 };

	for (const char *const *dir = do_program_dirs; *dir; dir++)
		if (lstat(*dir, &found) == 0 && S_ISDIR(found.st_mode))
			add_bind(spec, *dir, *dir, false);
	for (size_t i = 0; i < bh_countof(etc_globs); i++)
		glob(etc_globs[i], i ? GLOB_APPEND : 0, NULL, &paths);
	for (size_t i = 0; i < paths.gl_pathc; i++)
		if (access(paths.gl_pathv[i], R_OK) == 0)
			add_bind(spec, paths.gl_pathv[i], paths.gl_pathv[i], false);
	globfree(&paths);
}

static void add_own_mounts(Oci__Spec *spec, const struct do_plan *plan)
{
	bh_auto(bh_freep) char *home =
		bh_format("nodev,mode=700,uid=%u,gid=%u", plan->uid, plan->gid);

	add_mount(spec, "tmpfs", "tmpfs", "/tmp", "nodev,mode=1777");
	add_mount(spec, "tmpfs", "tmpfs", "/var/tmp", "nodev,mode=1777");
	add_mount(spec, "tmpfs", "tmpfs", DO_HOME, home);
}

/* SOURCE[:DESTINATION][:ro|:rw] */
static int add_asked_mount(Oci__Spec *spec, const char *text, struct bh_err *err)
{
	bh_auto(bh_freep) char *copy = bh_strdup(text);
	bh_auto(bh_freep) char *source = NULL;
	char *rest = copy, *last = strrchr(copy, ':');
	bool writable = bh_streq(last, ":rw");

	if (writable || bh_streq(last, ":ro"))
		*last = '\0';
	source = realpath(strsep(&rest, ":"), NULL);
	if (!source)
		return bh_fail(err, errno, "--mount %s", copy);
	if (rest && (rest[0] != '/' || strchr(rest, ':')))
		return bh_refuse(
			err, EINVAL,
			"--mount %s: expected SOURCE[:DESTINATION][:ro|:rw], with an absolute destination",
			text);
	add_bind(spec, source, rest ?: source, writable);
	return 0;
}

/* So that a mount inside another is never hidden by it, in whatever order they were given. */
static void sort_by_depth(Oci__Mount **mounts, size_t count)
{
	for (size_t i = 1; i < count; i++) {
		Oci__Mount *moved = mounts[i];
		size_t at = i;

		for (; at > 0 && strlen(mounts[at - 1]->destination) > strlen(moved->destination);
		     at--)
			mounts[at] = mounts[at - 1];
		mounts[at] = moved;
	}
}

static int set_mounts(Oci__Spec *spec, const struct do_plan *plan, struct bh_err *err)
{
	if (!plan->args->rootfs)
		add_host_programs(spec);
	add_own_mounts(spec, plan);
	add_bind(spec, plan->workspace, plan->workspace, true);
	for (size_t i = 0; i < plan->args->mounts.count; i++)
		if (add_asked_mount(spec, plan->args->mounts.items[i], err) < 0)
			return bh_err_result(err);
	sort_by_depth(spec->mounts, spec->n_mounts);
	return 0;
}

static int set_environment(Oci__Process *process, const struct cli_list *asked, struct bh_err *err)
{
	restrict_set_variable(
		process, "PATH",
		DO_HOME "/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
	restrict_set_variable(process, "HOME", DO_HOME);
	restrict_set_variable(process, "LANG", "C.UTF-8");
	if (process->terminal)
		restrict_set_variable(process, "TERM", getenv("TERM") ?: "xterm");
	for (size_t i = 0; i < asked->count; i++) {
		bh_auto(bh_freep) char *copy = bh_strdup(asked->items[i]);
		char *value = copy;
		const char *name = strsep(&value, "=");

		if (!*name || !(value ?: getenv(name)))
			return bh_refuse(
				err, EINVAL,
				"--env %s: expected NAME=VALUE, or the name of a variable that is set",
				asked->items[i]);
		restrict_set_variable(process, name, value ?: getenv(name));
	}
	return 0;
}

static Oci__Process *new_process(const struct do_plan *plan)
{
	Oci__Process *process = bh_message_new(&oci__process__descriptor);
	Oci__Capabilities *sets = process->capabilities =
		bh_message_new(&oci__capabilities__descriptor);

	for (char **word = plan->command; *word; word++)
		bh_strings_add(&process->args, &process->n_args, *word);
	process->cwd = bh_strdup(plan->workspace);
	process->has_no_new_privileges = process->no_new_privileges = true;
	/* A terminal merges the two outputs, so with a redirection each stream goes by itself. */
	process->has_terminal = true;
	process->terminal = isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) && isatty(STDERR_FILENO);
	process->user = bh_message_new(&oci__user__descriptor);
	process->user->has_uid = process->user->has_gid = process->user->has_umask = true;
	process->user->uid = plan->uid;
	process->user->gid = plan->gid;
	process->user->umask = umask(0);
	umask(process->user->umask);
	for (size_t i = 0; plan->uid == 0 && i < bh_countof(root_capabilities); i++) {
		bh_strings_add(&sets->bounding, &sets->n_bounding, root_capabilities[i]);
		bh_strings_add(&sets->effective, &sets->n_effective, root_capabilities[i]);
		bh_strings_add(&sets->permitted, &sets->n_permitted, root_capabilities[i]);
	}
	return process;
}

/*
 * With no pid namespace, the command is not pid 1, and dies of Ctrl-C as it would outside. With no
 * network namespace, the gate dials from ours.
 */
static void share_namespaces(Oci__Linux *linux_)
{
	size_t kept = 0;

	for (size_t i = 0; i < linux_->n_namespaces; i++) {
		Oci__Namespace *entry = linux_->namespaces[i];

		if (bh_streq(entry->type, "pid") || bh_streq(entry->type, "network"))
			bh_message_free(entry);
		else
			linux_->namespaces[kept++] = entry;
	}
	linux_->n_namespaces = kept;
}

/* It starts from what `bulkhead spec` writes, for the kernel's file systems and masked paths. */
int do_spec(const struct do_plan *plan, Oci__Spec **out, struct bh_err *err)
{
	bh_auto(bh_freep) char *example = oci_example_json(false);
	bh_auto(bh_message_freep) Oci__Spec *spec = NULL;

	if (json_decode(example, strlen(example), &oci__spec__descriptor, 0, &spec, err) < 0)
		return bh_err_result(err);
	bh_message_free(spec->process);
	free(spec->root->path);
	free(spec->hostname);
	spec->process = new_process(plan);
	spec->root->path = do_root_path(plan->dir);
	spec->root->readonly = false;
	spec->hostname = bh_strdup(DO_HOSTNAME);
	share_namespaces(spec->linux_);
	if (set_environment(spec->process, &plan->args->env, err) < 0 ||
	    set_mounts(spec, plan, err) < 0 || oci_spec_check(spec, err) < 0)
		return bh_err_result(err);
	*out = bh_take(&spec);
	return 0;
}
