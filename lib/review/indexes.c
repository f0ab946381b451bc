#include "review/indexes.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "git/jailed.h"
#include "protocol/held.h"
#include "review/changes.h"

static bool is_repository(const struct git_folders *folders)
{
	bh_auto(bh_buf_free) struct bh_buf none = { 0 };
	struct bh_err err;

	return git_list_ids(folders, (const char *[]){ "rev-parse", NULL }, &none, &err) == 0;
}

/* One that the jailed git cannot read is blamed on the run only if it changed then. */
static bool is_unsafe(const struct review_repository *repository, const struct stat *index,
		      int64_t started_ns)
{
	const struct git_folders folders = { repository->git_dir, repository->common_dir };
	bh_auto(bh_buf_free) struct bh_buf listing = { 0 };
	struct bh_err err;
	int result = git_list_index(&folders, &listing, &err);

	if (result == 0)
		return !git_jailed_paths_are_safe(&listing) && git_jailed_check(&err) == 0;
	return result != -ENOENT && started_ns &&
	       index->st_ctim.tv_sec >= (started_ns - BH_NS_PER_S) / BH_NS_PER_S &&
	       is_repository(&folders);
}

int review_check_indexes(const struct review_survey *survey, int64_t started_ns,
			 struct review_landmarks *landmarks, struct bh_err *err)
{
	int count = 0;

	for (size_t i = 0; i < survey->repository_count; i++) {
		const struct review_repository *repository = &survey->repositories[i];
		bh_auto(bh_freep) char *path = review_join(repository->git_dir, "index");
		bh_auto(bh_freep) char *store = review_join(repository->git_dir, HELD_STORE);
		struct stat index = review_stat(path);

		if (!index.st_mode || !review_paths_around(survey->roots, path) ||
		    review_is_busy(repository->git_dir) ||
		    !is_unsafe(repository, &index, started_ns))
			continue;
		if (review_withhold(path, err) < 0)
			return bh_err_result(err);
		review_paths_add(&landmarks->stores, store);
		count++;
	}
	review_paths_sort(&landmarks->stores);
	return git_jailed_check(err) < 0 ? bh_err_result(err) : count;
}
