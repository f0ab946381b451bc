/* Caps the space that old runs take. */
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "undo/run.h"

#define STAT_BLOCK_SIZE 512

struct budget {
	uint64_t bytes;
	size_t runs;
};

static uint64_t space_taken(const struct undo_run *run)
{
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(AT_FDCWD, run->path);
	uint64_t bytes = 0;
	struct stat file;

	for (struct dirent *found; dir && (found = bh_next_entry(dir));)
		if (fstatat(dirfd(dir), found->d_name, &file, AT_SYMLINK_NOFOLLOW) == 0)
			bytes += (uint64_t)file.st_blocks * STAT_BLOCK_SIZE;
	return bytes;
}

static void remove_if_unused(const struct undo_run *run)
{
	bh_auto(bh_closep) int fd = open(run->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct bh_err ignored;

	if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 && !undo_run_is_live(run))
		bh_remove_tree(AT_FDCWD, run->path, &ignored);
}

static bool afford(struct budget *budget, const struct undo_run *run)
{
	uint64_t bytes = space_taken(run);

	if (budget->runs == 0 || bytes > budget->bytes)
		return false;
	budget->runs--;
	budget->bytes -= bytes;
	return true;
}

/*
 * Prunes the runs in the workspace of runs->items[first], which is its newest. If that one goes,
 * all do, or an older run would pass for the last.
 */
static void prune_workspace(const struct undo_runs *runs, size_t first, bool keeps_last,
			    struct budget *budget)
{
	size_t kept = 1;

	for (size_t i = first + keeps_last; i < runs->count; i++) {
		const struct undo_run *run = &runs->items[i];

		if (!bh_streq(undo_workspace(run), undo_workspace(&runs->items[first])))
			continue;
		if (keeps_last && kept < UNDO_KEPT_PER_WORKSPACE && !undo_run_is_spent(run) &&
		    afford(budget, run))
			kept++;
		else
			remove_if_unused(run);
	}
}

static bool is_last_in_workspace(const struct undo_runs *runs, size_t index)
{
	for (size_t i = 0; i < index; i++)
		if (bh_streq(undo_workspace(&runs->items[i]), undo_workspace(&runs->items[index])))
			return false;
	return true;
}

void undo_runs_prune(const char *data_dir, uint64_t most_bytes)
{
	bh_auto(undo_runs_free) struct undo_runs runs = { 0 };
	struct budget budget = { most_bytes, UNDO_KEPT_RUNS };
	bh_auto(bh_freep) bool *keeps = NULL;
	struct bh_err ignored;

	if (undo_runs_list(data_dir, &runs, &ignored) < 0)
		return;
	for (size_t i = 0; i < runs.count; i++) {
		const uint64_t limit = runs.items[i].record->limit_bytes;

		if (limit > most_bytes)
			budget.bytes = bh_max(budget.bytes, most_bytes + limit);
	}
	/* The last run in each workspace comes before any earlier one. */
	keeps = bh_alloc(runs.count + 1, sizeof(*keeps));
	for (size_t i = 0; i < runs.count; i++)
		keeps[i] = is_last_in_workspace(&runs, i) && afford(&budget, &runs.items[i]);
	for (size_t i = 0; i < runs.count; i++)
		if (is_last_in_workspace(&runs, i))
			prune_workspace(&runs, i, keeps[i], &budget);
}
