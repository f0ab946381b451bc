#include "review/ledgers.h"

#include "base/path.h"

static int update(int records_fd, const char *common_dir, bool suspect, struct bh_err *err)
{
	bh_auto(bh_message_freep) Review__Record *record = NULL;

	if (review_record_load(records_fd, REVIEW_REPOSITORY, common_dir, &record, err) < 0)
		return bh_err_result(err);
	git_ledger_update(record->ledger, common_dir, suspect);
	return review_record_save(records_fd, record, err);
}

int review_update_ledgers(int records_fd, const struct review_survey *survey,
			  const struct review_paths *suspect, struct bh_err *err)
{
	bh_auto(review_paths_free) struct review_paths folders = { 0 };

	for (size_t i = 0; i < survey->repository_count; i++)
		review_paths_add(&folders, survey->repositories[i].common_dir);
	review_paths_sort(&folders);
	for (size_t i = 0; i < folders.count; i++)
		if (update(records_fd, folders.items[i],
			   review_paths_around(suspect, folders.items[i]), err) < 0)
			return bh_err_result(err);
	return 0;
}

static const struct review_repository *find_work_tree(const struct review_survey *survey,
						      const char *path)
{
	const struct review_repository *found = NULL;

	for (size_t i = 0; i < survey->repository_count; i++) {
		const struct review_repository *repository = &survey->repositories[i];

		if (repository->top && bh_path_within(path, repository->top) &&
		    (!found || strlen(repository->top) > strlen(found->top)))
			found = repository;
	}
	return found;
}

const char *review_ledger_turn(struct review_ledger *ledger, const char *path)
{
	const struct review_repository *repository = find_work_tree(ledger->survey, path);
	struct bh_err err;

	if (!repository || strcasestr(path, "/.git/"))
		return NULL;
	if (repository != ledger->repository) {
		review_ledger_close(ledger);
		ledger->repository = repository;
		if (review_record_load(ledger->records_fd, REVIEW_REPOSITORY,
				       repository->common_dir, &ledger->record, &err) <= 0)
			bh_message_free(bh_take(&ledger->record));
	}
	path += strlen(repository->top);
	return ledger->record ? path + (*path == '/') : NULL;
}

struct git_history *review_ledger_history(struct review_ledger *ledger)
{
	const struct review_repository *repository = ledger->repository;
	/* A worktree that was removed has no folder of its own any more. */
	const struct git_folders folders = {
		review_mode(repository->git_dir, "HEAD") ? repository->git_dir
							 : repository->common_dir,
		repository->common_dir,
	};

	if (!ledger->history)
		ledger->history = git_history_open(&folders, ledger->record->ledger);
	return ledger->history;
}

void review_ledger_approve(struct review_ledger *ledger, const char *path)
{
	struct git_version version = { review_ledger_turn(ledger, path),
				       review_stat(path).st_mode };
	bh_auto(bh_buf_free) struct bh_buf content = { 0 };
	struct bh_err err;

	if (!version.path || review_read(path, &content, &err) < 0)
		return;
	version.data = content.data;
	version.size = content.size;
	git_ledger_approve(ledger->record->ledger, &version);
	ledger->changed = true;
}

/* If an approval cannot be stored, the user is only asked again. */
void review_ledger_close(struct review_ledger *ledger)
{
	struct bh_err err;

	if (ledger->changed)
		review_record_save(ledger->records_fd, ledger->record, &err);
	git_history_close(ledger->history);
	bh_message_free(ledger->record);
	*ledger = (struct review_ledger){ ledger->records_fd, ledger->survey };
}
