#include <libgen.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/spawn.h"
#include "commands.h"
#include "policy/file.h"
#include "setup/builds.h"
#include "setup/clients.h"

#define BACKUP_SUFFIX ".before-bulkhead"

/*
 * The first Docker whose daemon.json can give a shim a name. Docker 23 takes only its type, by
 * --runtime.
 */
#define DOCKER_WITH_SHIMS 24

struct setup_args {
	bool write, is_default;
	const char *file, *drop_in, *policy;
};

static int find_program(const char *name, char **out, struct bh_err *err)
{
	bh_auto(bh_freep) char *self = realpath("/proc/self/exe", NULL);

	if (!self)
		return bh_fail(err, errno, "find this program");
	/* The path goes between quotes as it is. */
	if (strpbrk(self, "\"\\\n"))
		return bh_refuse(
			err, EINVAL,
			"the path %s has a quote, backslash or newline: install bulkhead elsewhere",
			self);
	*out = bh_format("%s/%s", dirname(self), name);
	return 0;
}

static int read_config(const char *file, struct bh_buf *out, struct bh_err *err)
{
	int result = bh_read_file(AT_FDCWD, file, BH_MIB, out, err);

	if (result == 0 && strlen(bh_buf_text(out)) != out->size)
		return bh_refuse(err, EINVAL, "%s is not text", file);
	return result == -ENOENT ? 0 : result;
}

static int create_file(const char *file, const char *text, mode_t mode, struct bh_err *err)
{
	bh_auto(bh_freep) char *copy = bh_strdup(file);

	if (bh_make_dirs(dirname(copy), 0755, err) < 0)
		return bh_err_result(err);
	return bh_replace_file_synced(file, text, strlen(text), mode, err);
}

/* Keeps the old file under a new name, which no earlier backup has. */
static int back_up(const char *file, struct bh_err *err)
{
	for (unsigned number = 0;; number++) {
		bh_auto(bh_freep) char *backup =
			number ? bh_format("%s" BACKUP_SUFFIX ".%u", file, number)
			       : bh_format("%s" BACKUP_SUFFIX, file);

		if (link(file, backup) == 0) {
			printf("Kept the old file as %s\n", backup);
			return 0;
		}
		if (errno != EEXIST)
			return bh_fail(err, errno, "make %s", backup);
	}
}

/* Replaces a client's file, and keeps its symlink, its mode and its owner. */
static int write_config(const char *file, const char *text, struct bh_err *err)
{
	bh_auto(bh_freep) char *target = realpath(file, NULL);
	struct stat old;

	if (!target || stat(target, &old) < 0)
		return create_file(file, text, 0644, err);
	if (back_up(target, err) < 0 ||
	    bh_replace_file_synced(target, text, strlen(text), old.st_mode & 0777, err) < 0)
		return bh_err_result(err);
	if (chown(target, old.st_uid, old.st_gid) < 0)
		return bh_fail(err, errno, "restore the owner of %s", target);
	return 0;
}

/* One run of the command. */
struct setup {
	const struct setup_args *args;
	const struct setup_client *client;
	char *file, *name, *program;
	struct bh_buf old, new;
	const char *then; /* what makes the changes so far take effect, or NULL */
};

static void setup_free(struct setup *setup)
{
	free(setup->file);
	free(setup->name);
	free(setup->program);
	bh_buf_free(&setup->old);
	bh_buf_free(&setup->new);
}

static bool is_for(const struct setup *setup, const char *client)
{
	return bh_streq(setup->client->name, client);
}

/* Writes a file that is wholly ours. Without --write, stdout is left to the client's settings. */
static int put_own_file(const struct setup *setup, const char *path, const char *text, mode_t mode,
			struct bh_err *err)
{
	if (!setup->args->write) {
		fprintf(stderr, "With --write, %s would become:\n%s", path, text);
		return 0;
	}
	if (create_file(path, text, mode, err) < 0)
		return bh_err_result(err);
	printf("Wrote %s\n", path);
	return 0;
}

/*
 * Writes a script that holds the policy, since Podman remembers a container's runtime but not its
 * flags.
 */
static int wrap_for_podman(struct setup *setup, struct bh_err *err)
{
	bh_auto(bh_freep) char *file = bh_absolute_path(setup->file);
	bh_auto(bh_freep) char *script = setup_script(
		(const char *[]){ setup->program, "--policy", setup->args->policy }, 3);

	if (!file || strpbrk(file, "\"\\\n"))
		return bh_refuse(err, EINVAL, "the path of %s cannot be put in quotes",
				 setup->file);
	free(setup->program);
	setup->program = bh_format("%s/%s", dirname(file), setup->name);
	return put_own_file(setup, setup->program, script, 0755, err);
}

static int check_args(const struct setup *setup, struct bh_err *err)
{
	bh_auto(policy_freep) struct policy *policy = policy_new();
	const struct setup_args *args = setup->args;

	if ((args->is_default || args->drop_in) && !is_for(setup, "docker"))
		return bh_refuse(err, EINVAL, "--default and --drop-in are for docker alone");
	if (args->policy && !is_for(setup, "docker") && !is_for(setup, "podman"))
		return bh_refuse(
			err, EINVAL,
			"--policy is for docker and podman: for Kubernetes, set \"policy\" in the settings that a handler names");
	return args->policy ? policy_add_installed(policy, args->policy, err) : 0;
}

static char *choose_file(const struct setup *setup)
{
	const char *usual = setup->client->file;

	if (setup->args->file || !setup->args->policy || !is_for(setup, "podman"))
		return bh_strdup(setup->args->file ?: usual);
	return bh_format("%.*s-%s.conf", (int)(strlen(usual) - strlen(".conf")), usual,
			 setup->args->policy);
}

/* Returns the major version of the installed dockerd, or 0 if it does not say. */
static long docker_version(void)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	char *argv[] = { "sh", "-c", "exec dockerd --version", NULL };
	bh_auto(bh_fds_close) struct bh_fds ends = { 0 };
	bh_auto(bh_closep) int pidfd = -1;
	struct bh_err ignored;

	if (pipe2(ends.fd, O_CLOEXEC) < 0)
		return 0;
	ends.count = 2;
	if (bh_spawn_program(&(struct bh_program){ "/bin/sh", argv, environ,
						   (int[]){ BH_FD_NULL, ends.fd[1], BH_FD_NULL },
						   3 },
			     &pidfd, &ignored) < 0)
		return 0;
	bh_closep(&ends.fd[1]);
	bh_read_fd(ends.fd[0], BH_KIB, &text, &ignored);
	bh_process_reap(pidfd);
	return strtol(bh_skip_prefix(bh_buf_text(&text), "Docker version ") ?: "", NULL, 10);
}

static int merge(struct setup *setup, struct bh_err *err)
{
	bh_auto(bh_freep) char *shim = NULL;
	const struct setup_args *args = setup->args;
	const char *old = bh_buf_text(&setup->old);
	struct setup_runtime runtime = { setup->name, setup->program, args->policy,
					 args->is_default };

	if (is_for(setup, "docker") && docker_version() >= DOCKER_WITH_SHIMS &&
	    find_program(SETUP_SHIM, &shim, err) < 0)
		return bh_err_result(err);
	runtime.shim = shim;
	if (setup->client->merge(bh_skip_prefix(old, BH_BYTE_ORDER_MARK) ?: old, &runtime,
				 &setup->new, err) < 0)
		return bh_wrap(err, "%s", setup->file);
	return 0;
}

/* With --default, puts Docker's builds in guests too. Without it, warns if they should be. */
static int cover_builds(struct setup *setup, struct bh_err *err)
{
	const char *drop_in = setup->args->drop_in ?: SETUP_DOCKER_DROP_IN;
	bh_auto(setup_builds_free) struct setup_builds builds = { 0 };
	struct bh_err uncovered;

	if (setup_builds_plan(setup->file, bh_buf_text(&setup->new), &builds, err) < 0)
		return bh_err_result(err);
	if (!builds.script || setup_builds_check(&builds, drop_in, &uncovered) == 0)
		return 0;
	if (!setup->args->is_default) {
		bh_warn("%s", uncovered.text);
		return 0;
	}
	if (put_own_file(setup, builds.script_path, builds.script, 0755, err) < 0 ||
	    put_own_file(setup, drop_in, builds.drop_in, 0644, err) < 0)
		return bh_err_result(err);
	setup->then = "systemctl daemon-reload && systemctl restart docker";
	if (access("/run/systemd/system", F_OK) < 0)
		bh_warn("systemd does not run here: builds are covered only once dockerd is started with %s",
			builds.environment);
	return 0;
}

static int put_settings(struct setup *setup, struct bh_err *err)
{
	const char *text = bh_buf_text(&setup->new);

	if (!setup->args->write) {
		fprintf(stderr, "With --write, %s would become:\n", setup->file);
		fputs(text, stdout);
		return 0;
	}
	if (bh_streq(bh_buf_text(&setup->old), text)) {
		printf("%s is already set up\n", setup->file);
	} else if (write_config(setup->file, text, err) < 0) {
		return bh_err_result(err);
	} else {
		printf("Wrote %s\n", setup->file);
		setup->then = setup->then ?: setup->client->then;
	}
	if (setup->then)
		printf("Now run: %s\n", setup->then);
	return 0;
}

static int setup_run(const struct cli_call *call, struct bh_err *err)
{
	bh_auto(setup_free) struct setup setup = { call->args,
						   setup_find_client(call->operands[0]) };
	const char *policy = setup.args->policy;

	if (!setup.client)
		return bh_refuse(err, EINVAL,
				 "no client \"%s\": use docker, podman, containerd or crio",
				 call->operands[0]);
	if (check_args(&setup, err) < 0)
		return bh_err_result(err);
	umask(0); /* the modes here are exact: Podman reads its file as every user */
	setup.file = choose_file(&setup);
	setup.name = policy ? bh_format("bulkhead-%s", policy) : bh_strdup("bulkhead");
	if (find_program(setup.client->program, &setup.program, err) < 0 ||
	    read_config(setup.file, &setup.old, err) < 0 ||
	    (policy && is_for(&setup, "podman") && wrap_for_podman(&setup, err) < 0) ||
	    merge(&setup, err) < 0 || (is_for(&setup, "docker") && cover_builds(&setup, err) < 0))
		return bh_err_result(err);
	return put_settings(&setup, err);
}

static const struct cli_option setup_options[] = {
	CLI_FLAG("default", 0, struct setup_args, is_default,
		 "make it Docker's default runtime, for builds too"),
	CLI_STRING("drop-in", 0, struct setup_args, drop_in, "FILE",
		   "where --default puts dockerd's environment for systemd"),
	CLI_STRING("file", 0, struct setup_args, file, "FILE",
		   "the client's settings, if they are not in the usual place"),
	CLI_STRING("policy", 0, struct setup_args, policy, "NAME",
		   "add the runtime bulkhead-NAME, which has this installed policy"),
	CLI_FLAG("write", 'w', struct setup_args, write, "change the file, and keep a backup"),
	CLI_END,
};

const struct cli_command cmd_setup = {
	.name = "setup",
	.operands = "docker|podman|containerd|crio",
	.summary = "print or write the settings that let a client use bulkhead",
	.min_operands = 1,
	.max_operands = 1,
	.options = setup_options,
	.args_size = sizeof(struct setup_args),
	.run = setup_run,
};
