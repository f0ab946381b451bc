#include "undo/amend.h"

#include "base/alloc.h"
#include "undo/run.h"

struct undo_amends {
	char *data_dir, *workspace;
	bool searched;
	struct undo_runs runs;
	struct journal *journal; /* of one of those, or NULL */
};

struct undo_amends *undo_amends_new(const char *data_dir, const char *workspace)
{
	struct undo_amends *amends = bh_new(struct undo_amends);

	amends->data_dir = bh_strdup(data_dir);
	amends->workspace = bh_strdup(workspace);
	return amends;
}

void undo_amends_free(struct undo_amends *amends)
{
	if (!amends)
		return;
	undo_runs_free(&amends->runs);
	free(amends->data_dir);
	free(amends->workspace);
	free(amends);
}

/* A run that was not recorded may have changed anything, so the search ends there. */
static struct journal *search(struct undo_amends *amends)
{
	struct undo_runs *runs = &amends->runs;
	struct bh_err ignored;

	if (undo_runs_find(amends->data_dir, amends->workspace, runs, &ignored) < 0)
		return NULL;
	for (size_t i = 0; i < runs->count && runs->items[i].record->limit_bytes > 0; i++) {
		struct undo_run *run = &runs->items[i];

		if (!undo_run_is_spent(run))
			return undo_run_open(run, true, &ignored) == 0 ? run->journal : NULL;
	}
	return NULL;
}

struct journal *undo_amends_journal(struct undo_amends *amends)
{
	if (amends && !amends->searched) {
		amends->journal = search(amends);
		amends->searched = true;
	}
	return amends ? amends->journal : NULL;
}
