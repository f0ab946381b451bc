#include <dirent.h>
#include <pwd.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "commands.h"
#include "oci/spec.h"
#include "summary.h"

struct list_args {
	const char *format;
	bool quiet;
};

struct listing {
	bool quiet;
	struct json_writer *json; /* or NULL for a table */
	struct cli_table table;
	size_t count;
};

static char *owner_of(const struct state *state)
{
	const struct passwd *user;
	struct stat folder;

	if (fstat(state->dir_fd, &folder) < 0)
		return bh_strdup("");
	user = getpwuid(folder.st_uid);
	return user ? bh_strdup(user->pw_name) : bh_format("#%u", folder.st_uid);
}

static void add(struct listing *listing, const struct state *state)
{
	bh_auto(bh_freep) char *owner = listing->quiet ? NULL : owner_of(state);
	struct summary summary = summary_of(state);

	if (listing->quiet)
		puts(state->record->id);
	else if (listing->json)
		summary_write(listing->json, &summary, owner);
	else
		cli_table_row(&listing->table, "%s\t%d\t%s\t%s\t%s\t%s", state->record->id,
			      summary.pid, summary.status, state->record->bundle, summary.created,
			      owner);
	listing->count++;
}

static int add_all(struct listing *listing, const char *root, struct bh_err *err)
{
	bh_auto(bh_freep) struct dirent **entries = NULL;
	int count = scandir(root, &entries, NULL, alphasort);

	if (count < 0 && errno != ENOENT)
		return bh_fail(err, errno, "open %s", root);
	for (int i = 0; i < count; i++) {
		bh_auto(bh_freep) struct dirent *entry = entries[i];
		bh_auto(state_freep) struct state *state = NULL;

		if (oci_check_id(entry->d_name, err) < 0)
			continue;
		if (state_load(root, entry->d_name, &state, err) == 0)
			add(listing, state);
		else if (err->code != ENOENT)
			bh_warn("%s", err->text);
	}
	return 0;
}

static void print_json(struct listing *listing)
{
	bh_auto(bh_freep) char *text = NULL;

	json_close_array(listing->json);
	text = json_writer_finish(listing->json);
	puts(listing->count > 0 ? text : "null"); /* as runc does */
}

static int list_run(const struct cli_call *call, struct bh_err *err)
{
	const struct list_args *args = call->args;
	struct listing listing = { .quiet = args->quiet };
	int json = cli_format_is_json(args->format, err), result;

	if (json < 0)
		return json;
	if (json && !args->quiet) {
		listing.json = json_writer_new(0);
		json_open_array(listing.json, NULL);
	} else if (!args->quiet) {
		cli_table_row(&listing.table, "ID\tPID\tSTATUS\tBUNDLE\tCREATED\tOWNER");
	}
	result = add_all(&listing, call->globals->root, err);
	if (listing.json)
		print_json(&listing);
	cli_table_print(&listing.table);
	return result;
}

static const struct cli_option list_options[] = {
	CLI_STRING("format", 'f', struct list_args, format, "FORMAT",
		   "table (the default) or json"),
	CLI_FLAG("quiet", 'q', struct list_args, quiet, "print only the ids"),
	CLI_END,
};

const struct cli_command cmd_list = {
	.name = "list",
	.summary = "list the containers under the root",
	.options = list_options,
	.args_size = sizeof(struct list_args),
	.run = list_run,
};
