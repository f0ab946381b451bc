#include "setup/builds.h"

#include <libgen.h>

#include "base/alloc.h"
#include "base/file.h"
#include "setup/clients.h"

#define COMMAND_VARIABLE "DOCKER_BUILDKIT_RUNC_COMMAND"
#define SYSTEMD_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define UNCOVERED "bulkhead is Docker's default runtime, but builds are not covered"

int setup_builds_plan(const char *file, const char *config, struct setup_builds *out,
		      struct bh_err *err)
{
	bh_auto(bh_freep) char *absolute = bh_absolute_path(file);

	out->script = setup_docker_default_script(config);
	if (!out->script)
		return 0;
	if (!absolute)
		return bh_fail(err, errno, "find the working directory");
	out->folder = bh_format("%s/bulkhead", dirname(absolute));
	if (strpbrk(out->folder, " \t\n\"'\\%:"))
		return bh_refuse(err, EINVAL, "%s cannot be put in dockerd's PATH: rename it",
				 out->folder);
	out->script_path = bh_format("%s/runc", out->folder);
	out->environment = bh_format(COMMAND_VARIABLE "=%s PATH=%s:" SYSTEMD_PATH, out->script_path,
				     out->folder);
	out->drop_in = bh_format("# From `bulkhead setup docker --default`, which rewrites it.\n"
				 "[Service]\nEnvironment=%s\n",
				 out->environment);
	out->pid_file = setup_docker_pid_file(config);
	return 0;
}

void setup_builds_free(struct setup_builds *builds)
{
	free(builds->folder);
	free(builds->script_path);
	free(builds->script);
	free(builds->environment);
	free(builds->drop_in);
	free(builds->pid_file);
}

static bool file_holds(const char *path, const char *text)
{
	bh_auto(bh_buf_free) struct bh_buf found = { 0 };
	struct bh_err err;

	return bh_read_file(AT_FDCWD, path, BH_MIB, &found, &err) == 0 &&
	       bh_streq(bh_buf_text(&found), text);
}

/* Reads dockerd's environment. Returns false if none runs, or we may not look at it. */
static bool read_dockerd_environment(const char *pid_file, struct bh_buf *out)
{
	bh_auto(bh_buf_free) struct bh_buf pid = { 0 };
	bh_auto(bh_freep) char *name_path = NULL;
	bh_auto(bh_freep) char *environment_path = NULL;
	struct bh_err err;
	long number;

	if (bh_read_file(AT_FDCWD, pid_file, BH_KIB, &pid, &err) < 0)
		return false;
	number = strtol(bh_buf_text(&pid), NULL, 10);
	name_path = bh_format("/proc/%ld/comm", number);
	environment_path = bh_format("/proc/%ld/environ", number);
	return file_holds(name_path, "dockerd\n") &&
	       bh_read_file(AT_FDCWD, environment_path, 16 * BH_MIB, out, &err) == 0;
}

static const char *find_variable(const struct bh_buf *environment, const char *prefix)
{
	struct bh_reader entries = { environment->data, environment->size };

	for (const char *entry; (entry = bh_read_string(&entries));)
		if (bh_skip_prefix(entry, prefix))
			return entry + strlen(prefix);
	return "";
}

static bool leads_to_script(const struct setup_builds *builds, const struct bh_buf *environment)
{
	const char *rest = bh_skip_prefix(find_variable(environment, "PATH="), builds->folder);

	return rest && *rest == ':' &&
	       bh_streq(find_variable(environment, COMMAND_VARIABLE "="), builds->script_path);
}

int setup_builds_check(const struct setup_builds *builds, const char *drop_in_path,
		       struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf environment = { 0 };
	bool running = read_dockerd_environment(builds->pid_file, &environment);

	if (access(builds->script_path, X_OK) < 0 ||
	    (!running && !file_holds(drop_in_path, builds->drop_in)))
		return bh_refuse(
			err, EINVAL,
			UNCOVERED
			", and run on the host's kernel: run `bulkhead setup docker --default --write`");
	if (running && !leads_to_script(builds, &environment))
		return bh_refuse(
			err, EINVAL,
			UNCOVERED
			" until dockerd restarts with %s: run `systemctl daemon-reload && systemctl restart docker`",
			builds->environment);
	if (!file_holds(builds->script_path, builds->script))
		return bh_refuse(
			err, EINVAL,
			UNCOVERED
			" by its present arguments: run `bulkhead setup docker --default --write`");
	return 0;
}
