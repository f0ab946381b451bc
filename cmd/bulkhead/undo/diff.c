/* bulkhead diff: shows what a run of `bulkhead do` changed. */
#include <fcntl.h>

#include "base/alloc.h"
#include "base/path.h"
#include "commands.h"
#include "diff/diff.h"
#include "named/data.h"
#include "undo/choice.h"
#include "undo/show.h"

struct diff_args {
	struct choice_args choice;
	bool names, all, list;
};

static const char *state_of(const struct undo_run *run)
{
	if (undo_run_is_live(run))
		return "running";
	if (run->record->limit_bytes == 0)
		return "not recorded";
	if (run->record->undone)
		return "undone";
	return undo_run_is_spent(run) ? "no changes" : "recorded";
}

static void list_runs(const struct undo_runs *runs)
{
	struct cli_table table = { 0 };

	cli_table_row(&table, "RUN\tAGE\tSTATE\tCOMMAND");
	for (const struct undo_run *run = runs->items; run < runs->items + runs->count; run++) {
		bh_auto(bh_buf_free) struct bh_buf command = { 0 };

		diff_escape(run->record->command, strlen(run->record->command), &command);
		cli_table_row(&table, "%u\t%s\t%s\t%s", run->record->number,
			      data_format_age(run->record->started_ns).text, state_of(run),
			      bh_buf_text(&command));
	}
	cli_table_print(&table);
}

/* Resolves a path that may be gone. Its last part is not followed, for a symlink can change too. */
static int resolve(const char *folder, const char *given, char **out, struct bh_err *err)
{
	bh_auto(bh_closep) int top_fd = open("/", O_PATH | O_CLOEXEC);
	bh_auto(bh_freep) char *path = bh_format("%s/%s", *given == '/' ? "" : folder, given);
	bh_auto(bh_freep) char *dir = NULL;
	char *name = strrchr(path, '/') + 1;

	if (!*name || bh_streq(name, ".") || bh_streq(name, ".."))
		return bh_resolve_in_root(top_fd, path, out, err);
	name[-1] = '\0';
	if (bh_resolve_in_root(top_fd, *path ? path : "/", &dir, err) < 0)
		return bh_err_result(err);
	*out = bh_format("%s/%s", dir[1] ? dir : "", name);
	return 0;
}

static void free_paths(struct cli_list *paths)
{
	for (size_t i = 0; i < paths->count; i++)
		free(paths->items[i]);
	free(paths->items);
}

static int resolve_operands(const struct cli_call *call, const struct choice *choice,
			    struct cli_list *out, struct bh_err *err)
{
	for (char **given = call->operands; *given; given++) {
		bh_auto(bh_freep) char *path = NULL;

		if (resolve(choice->folder, *given, &path, err) < 0)
			return bh_err_result(err);
		if (!undo_root_of(choice->run->record, path))
			return bh_refuse(err, EINVAL, "%s is not in the workspace", *given);
		bh_strings_add(&out->items, &out->count, path);
	}
	return 0;
}

static bool has_held_changes(const struct undo_plan *plan)
{
	undo_each_step(step, plan)
		if (step->changed && step->now.mode && undo_is_held(step->path->text))
			return true;
	return false;
}

/* Returns whether it has said anything. */
static bool report_unseen(const struct undo_plan *plan)
{
	bool any = has_held_changes(plan);

	if (any)
		fputs("bulkhead: changes to protected files are held: `bulkhead review` shows them\n",
		      stderr);
	undo_each_step(step, plan) {
		if (step->changed && step->obstacle) {
			bh_auto(bh_freep) char *label = undo_label(plan->run, step->path->text);

			fprintf(stderr, "bulkhead: %s %s\n", label,
				undo_describe_obstacle(step->obstacle));
			any = true;
		}
	}
	return any;
}

static int show(const struct choice *choice, const struct undo_view *view, struct bh_err *err)
{
	bh_auto(undo_plan_free) struct undo_plan plan = { 0 };
	ssize_t shown;
	bool unseen;

	undo_survey(choice->run, &plan);
	shown = undo_show(&plan, view, stdout, err);
	if (shown < 0)
		return bh_err_result(err);
	fflush(stdout);
	unseen = report_unseen(&plan);
	if (!choice_report_gaps(choice) && !unseen && shown == 0 && view->path_count == 0)
		choice_report_nothing(choice, "diff");
	return 0;
}

static int diff_run(const struct cli_call *call, struct bh_err *err)
{
	const struct diff_args *args = call->args;
	bh_auto(choice_free) struct choice choice = { 0 };
	bh_auto(free_paths) struct cli_list paths = { 0 };
	const char *no_color = getenv("NO_COLOR");
	const bool color = isatty(STDOUT_FILENO) && !(no_color && *no_color);

	if (args->list && (args->names || args->all || args->choice.number || call->operand_count))
		return bh_refuse(err, EINVAL,
				 "--list takes no path, and no option but --workspace");
	if (choice_make(call->globals, &args->choice, &choice, err) < 0)
		return bh_err_result(err);
	if (args->list) {
		list_runs(&choice.runs);
		return 0;
	}
	if (choice_check_recorded(&choice, err) < 0 ||
	    resolve_operands(call, &choice, &paths, err) < 0 ||
	    undo_run_open(choice.run, false, err) < 0)
		return bh_err_result(err);
	return show(&choice,
		    &(struct undo_view){ args->names, args->all, color, paths.items, paths.count },
		    err);
}

static const struct cli_option diff_options[] = {
	CLI_FLAG("names", 0, struct diff_args, names, "list the files, without their contents"),
	CLI_FLAG("all", 'a', struct diff_args, all, "show each file in .git and node_modules too"),
	CLI_FLAG("list", 'l', struct diff_args, list, "list the runs that are kept"),
	CHOICE_OPTIONS(struct diff_args),
	CLI_END,
};

const struct cli_command cmd_diff = {
	.name = "diff",
	.operands = "[PATH...]",
	.summary = "show what the last `bulkhead do` changed in this workspace",
	.max_operands = CLI_ANY_NUMBER,
	.options = diff_options,
	.args_size = sizeof(struct diff_args),
	.own_wording = true,
	.run = diff_run,
};
