#include <glob.h>
#include <pwd.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/path.h"
#include "do/plan.h"
#include "enforce/restrict.h"
#include "json/json.h"
#include "oci/documents.h"
#include "oci/edit.h"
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

static void add_tmpfs(Oci__Spec *spec, const char *destination, const char *options)
{
	oci_add_mount(spec, oci_mount_new("tmpfs", "tmpfs", destination, options));
}

static void add_bind(Oci__Spec *spec, const char *path, bool writable)
{
	oci_add_mount(spec, access_bind(path, path, writable));
}

static void add_host_programs(Oci__Spec *spec)
{
	struct stat found;
	glob_t paths = { 0 };

	for (const char *const *dir = do_program_dirs; *dir; dir++)
		if (lstat(*dir, &found) == 0 && S_ISDIR(found.st_mode))
			add_bind(spec, *dir, false);
	for (size_t i = 0; i < bh_countof(etc_globs); i++)
		glob(etc_globs[i], i ? GLOB_APPEND : 0, NULL, &paths);
	for (size_t i = 0; i < paths.gl_pathc; i++)
		if (access(paths.gl_pathv[i], R_OK) == 0)
			add_bind(spec, paths.gl_pathv[i], false);
	globfree(&paths);
}

static void add_own_mounts(Oci__Spec *spec, const struct do_plan *plan)
{
	bh_auto(bh_freep) char *home =
		bh_format("nodev,mode=700,uid=%u,gid=%u", plan->uid, plan->gid);

	add_tmpfs(spec, "/tmp", "nodev,mode=1777");
	add_tmpfs(spec, "/var/tmp", "nodev,mode=1777");
	add_tmpfs(spec, DO_HOME, home);
}

static int set_mounts(Oci__Spec *spec, const struct do_plan *plan, struct bh_err *err)
{
	if (!plan->args->rootfs)
		add_host_programs(spec);
	add_own_mounts(spec, plan);
	add_bind(spec, plan->workspace, true);
	for (size_t i = 0; i < plan->args->access.mounts.count; i++) {
		Oci__Mount *mount = NULL;

		if (access_parse_mount(plan->args->access.mounts.items[i], &mount, err) < 0)
			return bh_err_result(err);
		oci_add_mount(spec, mount);
	}
	oci_sort_mounts(spec);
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
	return access_add_variables(asked, &process->env, &process->n_env, err);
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
	if (set_environment(spec->process, &plan->args->access.env, err) < 0 ||
	    set_mounts(spec, plan, err) < 0 || oci_spec_check(spec, err) < 0)
		return bh_err_result(err);
	*out = bh_take(&spec);
	return 0;
}
