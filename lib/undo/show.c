#include "undo/show.h"

#include <fcntl.h>
#include <limits.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/path.h"
#include "diff/diff.h"
#include "journal/contents.h"
#include "protocol/held.h"
#include "undo/restore.h"

#define SHOWN_SIZE_MAX (8 * BH_MIB)

/* Folders that programs fill, and that each get one line. */
static const char *const summed_up[] = { "/.git/", "/node_modules/" };

struct printer {
	const struct undo_plan *plan;
	const struct undo_view *view;
	FILE *out;
	size_t shown;
	char *folder; /* that is being summed up */
	size_t added, changed, removed;
};

const char *undo_describe_conflict(const struct undo_step *step)
{
	switch (step->conflict) {
	case UNDO_CHANGED_DURING:
		return "was also changed from outside during the run";
	case UNDO_ADDED_TO:
		return "holds files that the run did not make";
	case UNDO_CUT_OFF:
		return "was being changed when the run or an undo was cut off, and may have been changed since";
	default:
		if (!step->after)
			return "was made after the run";
		return step->now.mode ? "was changed after the run" : "was removed after the run";
	}
}

const char *undo_describe_obstacle(enum undo_obstacle obstacle)
{
	static const char *const texts[] = {
		[UNDO_OVER_CAP] = "was not saved, because the run passed its --undo-limit",
		[UNDO_NO_COPY] = "has no saved copy",
		[UNDO_APPENDED] = "was too large to copy for an append, and has been changed since",
		[UNDO_DAMAGED] = "has a saved copy that is damaged",
		[UNDO_OUTSIDE] = "is not among the files that the run could change",
		[UNDO_UNREADABLE] = "lies in a folder that cannot be read",
		[UNDO_NO_FOLDER] = "belongs in a folder that is gone",
		[UNDO_NOT_EMPTY] = "holds files that stay",
		[UNDO_ONLY_COPY] = "is all that is left of a file that the run moved there",
	};

	return texts[obstacle];
}

bool undo_is_held(const char *path)
{
	return strstr(path, "/" HELD_PREFIX);
}

static const char *shorten(const struct undo_run *run, const char *path)
{
	const char *rest = bh_skip_prefix(path, undo_workspace(run));

	if (!rest || (*rest && *rest != '/'))
		return path;
	return *rest ? rest + 1 : ".";
}

char *undo_label(const struct undo_run *run, const char *path)
{
	return diff_quote(shorten(run, path));
}

static mode_t mode_before(const struct undo_step *step)
{
	return step->before ? step->before->state.before.mode : 0;
}

static int copy_piece(void *out, const void *data, size_t size, uint64_t offset, struct bh_err *err)
{
	memcpy((char *)out + offset, data, size);
	return 0;
}

static bool read_present(const char *path, const struct journal_stamp *now, struct bh_buf *out)
{
	bh_auto(bh_closep) int fd =
		undo_open_file(path, now, S_ISREG(now->mode) ? O_RDONLY : O_PATH);
	struct bh_err ignored;
	ssize_t size;

	if (fd < 0 || S_ISREG(now->mode))
		return fd >= 0 && bh_read_fd(fd, SHOWN_SIZE_MAX, out, &ignored) == 0;
	size = readlinkat(fd, "", bh_buf_reserve(out, PATH_MAX), PATH_MAX);
	bh_buf_commit(out, (size_t)bh_max(size, 0));
	return size >= 0;
}

/* Returns the path that has a file with the contents that it had before the run, or NULL. */
static const struct undo_step *find_intact(const struct undo_plan *plan,
					   const struct journal_file *file)
{
	const struct undo_step *holder = plan->files[file->number].holder;

	return holder && holder->as_left &&
			       !(file->state.flags &
				 (JOURNAL_WRITTEN | JOURNAL_APPENDED | JOURNAL_MIXED))
		       ? holder
		       : NULL;
}

static bool read_former(const struct undo_plan *plan, const struct journal_file *file,
			struct bh_buf *out)
{
	const struct undo_step *intact = find_intact(plan, file);
	const size_t size = file->state.before.size;
	struct bh_err ignored;

	if (S_ISLNK(file->state.before.mode)) {
		bh_buf_printf(out, "%s", undo_former_target(file));
		return true;
	}
	if (!(file->state.flags & JOURNAL_SAVED))
		return intact && read_present(intact->path->text, &intact->now, out);
	memset(bh_buf_reserve(out, size + 1), 0, size);
	bh_buf_commit(out, size);
	return journal_read_contents(plan->run->journal, file, copy_piece, out->data, &ignored) ==
	       0;
}

static bool has_text(mode_t mode)
{
	return S_ISREG(mode) || S_ISLNK(mode);
}

/* Returns the whereabouts of a regular file that the run has moved and not written, or NULL. */
static const struct undo_whereabouts *find_move(const struct undo_plan *plan,
						const struct journal_file *file)
{
	const uint64_t touched = JOURNAL_NEW | JOURNAL_WRITTEN | JOURNAL_APPENDED | JOURNAL_SAVED;
	const struct undo_whereabouts *where = &plan->files[file ? file->number : 0];

	if (!file || !S_ISREG(file->state.before.mode) || file->state.flags & touched)
		return NULL;
	return where->home && where->home->found != file && where->destination ? where : NULL;
}

static bool have_one_name(const struct undo_step *a, const struct undo_step *b)
{
	return bh_streq(strrchr(a->path->text, '/'), strrchr(b->path->text, '/'));
}

/*
 * Gives the path to which the former file has moved, and the one from which the present file has
 * come, or NULL. Such a file is not shown, for it may be a hidden one that went with its folder.
 * Only a file that was set aside under another name, as editors do, is compared with its successor.
 */
static void find_moves(const struct undo_plan *plan, const struct undo_step *step,
		       const struct undo_step *others[2])
{
	const struct undo_whereabouts *gone = find_move(plan, step->before);
	const struct undo_whereabouts *come = find_move(plan, step->found ?: step->after);

	if (gone && (!S_ISREG(step->now.mode) || have_one_name(step, gone->destination)))
		others[0] = gone->destination;
	if (come && S_ISREG(step->now.mode) && (others[0] || !S_ISREG(mode_before(step))))
		others[1] = come->home;
}

static void add_move(const struct undo_plan *plan, const char *words, const struct undo_step *other,
		     struct bh_buf *out)
{
	bh_auto(bh_freep) char *label = other ? undo_label(plan->run, other->path->text) : NULL;

	if (other)
		bh_buf_printf(out, "(moved %s %s)\n", words, label);
}

/* Reads the versions that have not moved. Returns why it cannot, or NULL. */
static const char *read_sides(const struct undo_plan *plan, const struct undo_step *step,
			      const struct undo_step *const moves[2], struct bh_buf texts[2],
			      struct diff_side sides[2])
{
	const bool shown[] = { has_text(sides[0].mode) && !moves[0],
			       has_text(sides[1].mode) && !moves[1] };
	const uint64_t sizes[] = { shown[0] ? step->before->state.before.size : 0,
				   shown[1] ? step->now.size : 0 };
	const bool large = bh_max(sizes[0], sizes[1]) > SHOWN_SIZE_MAX;

	if (step->found && step->found == step->before && find_intact(plan, step->before))
		return NULL;
	if (!large && shown[0] && !read_former(plan, step->before, &texts[0]))
		return undo_describe_obstacle(step->before->state.flags & JOURNAL_OVER_CAP
						      ? UNDO_OVER_CAP
						      : UNDO_NO_COPY);
	if (!large && shown[1] && !read_present(step->path->text, &step->now, &texts[1]))
		return "cannot be read";
	for (size_t i = 0; i < 2; i++) {
		sides[i].data = texts[i].data;
		sides[i].size = large ? sizes[i] : texts[i].size;
	}
	return NULL;
}

static int print_diff(struct printer *printer, const struct undo_step *step, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	struct diff_side sides[2] = { { mode_before(step) }, { step->now.mode } };
	struct bh_buf texts[2] = { 0 };
	const struct undo_step *moves[2] = { 0 };
	const char *problem;
	int result;

	find_moves(printer->plan, step, moves);
	problem = read_sides(printer->plan, step, moves, texts, sides);
	result = diff_format(shorten(printer->plan->run, step->path->text), &sides[0], &sides[1],
			     printer->view->color ? DIFF_COLOR : 0, &text, err);
	bh_buf_free(&texts[0]);
	bh_buf_free(&texts[1]);
	add_move(printer->plan, "to", moves[0], &text);
	add_move(printer->plan, "from", moves[1], &text);
	if (problem)
		bh_buf_printf(&text, "(it %s)\n", problem);
	if (step->conflict)
		bh_buf_printf(&text, "(it %s)\n", undo_describe_conflict(step));
	if (result == 0)
		fputs(bh_buf_text(&text), printer->out);
	return result;
}

static void print_name(struct printer *printer, const struct undo_step *step)
{
	bh_auto(bh_freep) char *label = undo_label(printer->plan->run, step->path->text);

	fprintf(printer->out, "%s %s%s\n", diff_verb(mode_before(step), step->now.mode), label,
		S_ISDIR(step->now.mode ?: mode_before(step)) ? "/" : "");
}

static void print_sum(struct printer *printer)
{
	bh_auto(bh_freep) char *folder = bh_take(&printer->folder);
	bh_auto(bh_freep) char *label = folder ? undo_label(printer->plan->run, folder) : NULL;

	if (folder)
		fprintf(printer->out,
			"in %s/: %zu added, %zu changed, %zu removed (--all shows them)\n", label,
			printer->added, printer->changed, printer->removed);
	printer->added = printer->changed = printer->removed = 0;
}

/* Returns how much of a path the user has asked for by name, or -1 if it is not to be shown. */
static ssize_t length_asked(const struct printer *printer, const char *path)
{
	const char *workspace = undo_workspace(printer->plan->run);
	ssize_t length = -1;

	if (printer->view->path_count == 0)
		return bh_path_within(path, workspace) ? (ssize_t)strlen(workspace) : 0;
	for (size_t i = 0; i < printer->view->path_count; i++)
		if (bh_path_within(path, printer->view->paths[i]))
			length = bh_max(length, (ssize_t)strlen(printer->view->paths[i]));
	return length;
}

/* Returns the outermost folder beyond that part which is summed up, or NULL. */
static char *find_summed_up(const char *path, size_t asked)
{
	const char *end = NULL;

	for (size_t i = 0; i < bh_countof(summed_up); i++) {
		const char *found = strstr(path + asked, summed_up[i]);

		if (found && (!end || found < end))
			end = strchr(found + 1, '/');
	}
	return end ? bh_format("%.*s", (int)(end - path), path) : NULL;
}

static bool differs(const struct undo_plan *plan, const struct undo_step *step)
{
	return step->changed && !step->obstacle && !undo_is_held(step->path->text) &&
	       !undo_is_as_before(plan->run->journal, step->before, step->path->text, &step->now);
}

static int print_step(struct printer *printer, const struct undo_step *step, struct bh_err *err)
{
	const ssize_t asked = length_asked(printer, step->path->text);
	char *folder;

	if (asked < 0 || !differs(printer->plan, step))
		return 0;
	printer->shown++;
	folder = printer->view->all ? NULL : find_summed_up(step->path->text, (size_t)asked);
	if (!bh_streq(folder, printer->folder))
		print_sum(printer);
	free(printer->folder);
	printer->folder = folder;
	if (folder)
		++*(!step->before ? &printer->added
				  : (step->now.mode ? &printer->changed : &printer->removed));
	else if (printer->view->names)
		print_name(printer, step);
	else
		return print_diff(printer, step, err);
	return 0;
}

ssize_t undo_show(const struct undo_plan *plan, const struct undo_view *view, FILE *out,
		  struct bh_err *err)
{
	struct printer printer = { plan, view, out };

	undo_each_step(step, plan)
		if (print_step(&printer, step, err) < 0)
			return bh_err_result(err);
	print_sum(&printer);
	return (ssize_t)printer.shown;
}
