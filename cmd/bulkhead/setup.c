#include <libgen.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "commands.h"
#include "setup_clients.h"

#define BACKUP_SUFFIX ".before-bulkhead"

struct setup_args {
	bool write;
	const char *file;
};

static int find_program(const char *name, char **out, struct bh_err *err)
{
	bh_auto(bh_freep) char *self = realpath("/proc/self/exe", NULL);

	if (!self)
		return bh_fail(err, errno, "find this program");
	/* The path goes between quotes as it is. */
	if (strpbrk(self, "\"\\\n"))
		return bh_refuse(err, EINVAL, "the path %s has a quote, backslash or newline",
				 self);
	*out = bh_format("%s/%s", dirname(self), name);
	return 0;
}

static int read_settings(const char *file, struct bh_buf *out, struct bh_err *err)
{
	int result = bh_read_file(AT_FDCWD, file, BH_MIB, out, err);

	if (result == 0 && strlen(bh_buf_text(out)) != out->size)
		return bh_refuse(err, EINVAL, "%s is not text", file);
	return result == -ENOENT ? 0 : result;
}

static int create_settings(const char *file, const struct bh_buf *new, struct bh_err *err)
{
	bh_auto(bh_freep) char *copy = bh_strdup(file);

	if (bh_make_dirs(dirname(copy), 0755, err) < 0)
		return bh_err_result(err);
	return bh_replace_file_synced(file, new->data, new->size, 0644, err);
}

/* The old file itself becomes the backup, and no earlier backup is lost. */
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

/* A symlink, a mode and an owner all stay as they are. */
static int write_settings(const char *file, const struct bh_buf *new, struct bh_err *err)
{
	bh_auto(bh_freep) char *target = realpath(file, NULL);
	struct stat old;

	umask(0); /* the modes below are exact: Podman reads its file as every user */
	if (!target || stat(target, &old) < 0)
		return create_settings(file, new, err);
	if (back_up(target, err) < 0 ||
	    bh_replace_file_synced(target, new->data, new->size, old.st_mode & 0777, err) < 0)
		return bh_err_result(err);
	if (chown(target, old.st_uid, old.st_gid) < 0)
		return bh_fail(err, errno, "restore the owner of %s", target);
	return 0;
}

static int setup_run(const struct cli_call *call, struct bh_err *err)
{
	const struct setup_client *client = setup_find_client(call->operands[0]);
	bh_auto(bh_buf_free) struct bh_buf old = { 0 }, new = { 0 };
	const struct setup_args *args = call->args;
	bh_auto(bh_freep) char *program = NULL;
	const char *file, *text;

	if (!client)
		return bh_refuse(err, EINVAL,
				 "no client \"%s\": use docker, podman, containerd or crio",
				 call->operands[0]);
	file = args->file ?: client->file;
	if (find_program(client->program, &program, err) < 0 || read_settings(file, &old, err) < 0)
		return bh_err_result(err);
	text = bh_skip_prefix(bh_buf_text(&old), BH_BYTE_ORDER_MARK) ?: bh_buf_text(&old);
	if (client->merge(text, program, &new, err) < 0)
		return bh_wrap(err, "%s", file);

	if (!args->write) {
		fprintf(stderr, "With --write, %s would become:\n", file);
		fputs(bh_buf_text(&new), stdout);
	} else if (bh_streq(bh_buf_text(&old), bh_buf_text(&new))) {
		printf("%s is already set up\n", file);
	} else if (write_settings(file, &new, err) < 0) {
		return bh_err_result(err);
	} else {
		printf("Wrote %s\n", file);
		if (client->then)
			printf("Now run: %s\n", client->then);
	}
	return 0;
}

static const struct cli_option setup_options[] = {
	CLI_STRING("file", 0, struct setup_args, file, "FILE",
		   "the client's settings, if they are not in the usual place"),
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
