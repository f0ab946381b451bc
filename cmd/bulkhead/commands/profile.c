/* bulkhead profile: save, list, show and remove. */
#include <libgen.h>

#include "base/alloc.h"
#include "base/file.h"
#include "commands.h"
#include "do/plan.h"
#include "do/profile_flags.h"
#include "json/json.h"

/* Finds the mistakes that `do` would, as far as they do not depend on where it runs. */
static int check_args(const char *name, const struct do_args *args, struct bh_err *err)
{
	bh_auto(profile_set_free) struct profile_set set = { 0 };
	bh_auto(bh_message_freep) Store__Sandbox *sandbox =
		bh_message_new(&store__sandbox__descriptor);
	uint64_t disk_bytes = 0;

	for (size_t i = 0; i < args->profiles.count; i++) {
		const char *other = args->profiles.items[i];
		bh_auto(bh_freep) char *path = NULL;

		if ((bh_streq(other, name) ? profile_find(other, true, &path, err)
					   : profile_set_add(&set, other, &cmd_do, err)) < 0)
			return bh_wrap(err, "--profile");
	}
	for (size_t i = 0; i < args->access.mounts.count; i++) {
		bh_auto(bh_message_freep) Oci__Mount *mount = NULL;

		if (access_parse_mount(args->access.mounts.items[i], &mount, err) < 0)
			return bh_err_result(err);
	}
	if (access_parse_disk(args->disk, &disk_bytes, err) < 0 ||
	    access_add_ports(&args->publish, &sandbox->publish, &sandbox->n_publish, err) < 0)
		return bh_err_result(err);
	return access_policy(&args->access, &sandbox->policy, &sandbox->policy_origin, err);
}

/* JSON would change bytes that are not UTF-8. */
static int check_words(char *const *words, size_t count, struct bh_err *err)
{
	for (size_t i = 0; i < count; i++)
		for (const char *c = words[i]; *c; c += bh_utf8_size(c))
			if (bh_utf8_size(c) == 0)
				return bh_refuse(err, EINVAL, "a profile can hold only UTF-8");
	return 0;
}

/* No flag can give a description or a secret, so those that the user wrote in stay. */
static int keep_written_parts(const char *path, Profile__File *file, struct bh_err *err)
{
	bh_auto(bh_message_freep) Profile__File *old = NULL;

	if (access(path, F_OK) < 0)
		return 0;
	if (profile_load(path, &old, err) < 0)
		return bh_wrap(err, "mend or remove the profile first");
	file->description = bh_take(&old->description);
	file->secrets = bh_take(&old->secrets);
	file->n_secrets = old->n_secrets;
	old->n_secrets = 0;
	return 0;
}

/* A symlink, as into a repository of dotfiles, stays one. */
static int write_profile(const char *path, const Profile__File *file, struct bh_err *err)
{
	bh_auto(bh_freep) char *real = realpath(path, NULL);
	bh_auto(bh_freep) char *folder = bh_strdup(path);
	bh_auto(bh_freep) char *text = json_encode(file, JSON_PRETTY);

	if (bh_make_dirs(dirname(folder), 0700, err) < 0)
		return bh_err_result(err);
	return bh_replace_file_synced(real ?: path, text, strlen(text), 0600, err);
}

static int save_run(const struct cli_call *call, struct bh_err *err)
{
	bh_auto(bh_message_freep) Profile__File *file = bh_message_new(&profile__file__descriptor);
	const char *name = call->operands[0];
	bh_auto(bh_freep) char *path = NULL;

	file->has_version = true;
	file->version = PROFILE_VERSION;
	for (char **word = call->operands + 1; *word; word++)
		bh_strings_add(&file->command, &file->n_command, *word);
	if (profile_user_path(name, &path, err) < 0 || check_args(name, call->args, err) < 0 ||
	    profile_put_flags(file, do_options, call->args, err) < 0 ||
	    check_words(file->flags, file->n_flags, err) < 0 ||
	    check_words(file->command, file->n_command, err) < 0 ||
	    keep_written_parts(path, file, err) < 0 || write_profile(path, file, err) < 0)
		return bh_err_result(err);
	puts(path);
	return 0;
}

static const struct cli_command save = {
	.name = "profile save",
	.operands = "NAME [-- PROGRAM [ARGUMENT...]]",
	.summary = "save flags of do, and a command, under a name",
	.min_operands = 1,
	.max_operands = CLI_ANY_NUMBER,
	.command_operand = 2,
	.options = do_options,
	.args_size = sizeof(struct do_args),
	.own_wording = true,
	.run = save_run,
};

static int is_profile(const struct dirent *entry)
{
	return entry->d_name[0] != '.' && bh_streq(strrchr(entry->d_name, '.'), ".json");
}

static void add_row(struct cli_table *table, const char *name, const char *source, const char *path)
{
	bh_auto(bh_message_freep) Profile__File *file = NULL;
	bh_auto(bh_buf_free) struct bh_buf about = { 0 };
	struct bh_err err;

	if (profile_load(path, &file, &err) < 0)
		bh_buf_printf(&about, "%s", err.text);
	else if (file->description)
		bh_buf_printf(&about, "%s", file->description);
	else /* A value of --env may be private. */
		for (size_t i = 0; i < file->n_flags; i++)
			bh_buf_printf(&about, "%s%s", i ? " " : "",
				      bh_skip_prefix(file->flags[i], "--env=") ? "--env=..."
									       : file->flags[i]);
	cli_table_row(table, "%s\t%s\t%s", name, source, bh_buf_text(&about));
}

/* Lists those of a folder that are in effect. */
static void add_rows(struct cli_table *table, const char *folder, const char *source)
{
	bh_auto(bh_freep) struct dirent **entries = NULL;
	int count = scandir(folder, &entries, is_profile, alphasort);

	for (int i = 0; i < count; i++) {
		bh_auto(bh_freep) struct dirent *entry = entries[i];
		bh_auto(bh_freep) char *path = NULL;
		struct bh_err ignored;

		*strrchr(entry->d_name, '.') = '\0';
		if (profile_find(entry->d_name, false, &path, &ignored) == 0 &&
		    bh_skip_prefix(path, folder))
			add_row(table, entry->d_name, source, path);
	}
}

static int list_run(const struct cli_call *call, struct bh_err *err)
{
	bh_auto(bh_freep) char *own = NULL;
	bh_auto(bh_freep) char *shipped = NULL;
	struct cli_table table = { 0 };

	if (profile_user_folder(&own, err) < 0 || profile_shipped_folder(&shipped, err) < 0)
		return bh_err_result(err);
	cli_table_row(&table, "NAME\tSOURCE\tDESCRIPTION");
	add_rows(&table, own, "yours");
	add_rows(&table, shipped, "shipped");
	cli_table_print(&table);
	return 0;
}

static const struct cli_command list = {
	.name = "profile list",
	.summary = "list your profiles and the shipped ones",
	.own_wording = true,
	.run = list_run,
};

static int show_run(const struct cli_call *call, struct bh_err *err)
{
	bh_auto(bh_message_freep) Profile__File *file = NULL;
	bh_auto(bh_freep) char *path = NULL;
	bh_auto(bh_freep) char *text = NULL;

	if (profile_find(call->operands[0], false, &path, err) < 0 ||
	    profile_load(path, &file, err) < 0)
		return bh_err_result(err);
	text = json_encode(file, JSON_PRETTY);
	fputs(text, stdout);
	return 0;
}

static const struct cli_command show = {
	.name = "profile show",
	.operands = "NAME",
	.summary = "print a profile",
	.min_operands = 1,
	.max_operands = 1,
	.own_wording = true,
	.run = show_run,
};

static int remove_run(const struct cli_call *call, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = NULL;

	if (profile_user_path(call->operands[0], &path, err) < 0)
		return bh_err_result(err);
	return unlink(path) < 0 ? bh_fail(err, errno, "remove %s", path) : 0;
}

static const struct cli_command remove_profile = {
	.name = "profile remove",
	.operands = "NAME",
	.summary = "remove one of your profiles",
	.min_operands = 1,
	.max_operands = 1,
	.own_wording = true,
	.run = remove_run,
};

const struct cli_command cmd_profile = {
	.name = "profile",
	.summary = "manage saved flags for do",
	.subcommands =
		(const struct cli_command *const[]){ &save, &list, &show, &remove_profile, NULL },
};
