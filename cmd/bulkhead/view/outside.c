#include "view/outside.h"

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/path.h"

/* A record has this string, and then one for each path, relative to the top. */
#define RECORD_HEADER "bulkhead tracked files 1"
#define RECORD_SIZE_MAX (256 * BH_MIB)
#define BATCH_MAX 64 /* paths on one command line */

struct survey {
	const struct repository *repository;
	const char *workspace;
	struct outside *out;
	struct bh_buf old_record, new_record;
	struct bh_buf known; /* sorted pointers into old_record */
};

static void survey_free(struct survey *survey)
{
	bh_buf_free(&survey->old_record);
	bh_buf_free(&survey->new_record);
	bh_buf_free(&survey->known);
}

static int compare_strings(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* The name is the top's inode and time of birth, so a repository that is moved keeps its record. */
static char *record_path(const char *records, const char *top)
{
	struct statx found = { 0 };

	statx(AT_FDCWD, top, 0, STATX_INO | STATX_BTIME, &found);
	return bh_format("%s/%llx-%llx-%x", records, (unsigned long long)found.stx_ino,
			 (unsigned long long)found.stx_btime.tv_sec, found.stx_btime.tv_nsec);
}

static int load_record(struct survey *survey, const char *path, struct bh_err *err)
{
	int result = bh_read_file(AT_FDCWD, path, RECORD_SIZE_MAX, &survey->old_record, err);
	struct bh_reader reader = { survey->old_record.data, survey->old_record.size };

	if (result < 0)
		return result == -ENOENT ? 0 : result;
	if (!bh_streq(bh_read_string(&reader), RECORD_HEADER))
		return bh_refuse(
			err, EINVAL,
			"%s is damaged or from a later release: check git status, and remove it",
			path);
	for (const char *name; (name = bh_read_string(&reader));)
		bh_buf_append(&survey->known, &name, sizeof(name));
	if (survey->known.size > 0)
		qsort(survey->known.data, survey->known.size / sizeof(char *), sizeof(char *),
		      compare_strings);
	return 0;
}

static bool was_seen(const struct survey *survey, const char *path)
{
	const char *name = path + strlen(survey->repository->top);

	return survey->old_record.size == 0 ||
	       (survey->known.size > 0 &&
		bsearch(&name, survey->known.data, survey->known.size / sizeof(char *),
			sizeof(char *), compare_strings));
}

static void note_seen(struct survey *survey, const char *path)
{
	const char *name = path + strlen(survey->repository->top);

	bh_buf_append(&survey->new_record, name, strlen(name) + 1);
}

static bool has_packages_for(const char *path, const char *workspace)
{
	const char *name = strrchr(path, '/');
	bh_auto(bh_freep) char *parent = bh_format("%.*s", (int)(name - path), path);

	return bh_streq(name, "/node_modules") && bh_path_within(workspace, parent);
}

static void hide(struct survey *survey, const char *path);

static void hide_entries(struct survey *survey, const char *folder)
{
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(AT_FDCWD, folder);

	for (struct dirent *entry; dir && (entry = bh_next_entry(dir));) {
		bh_auto(bh_freep) char *path = bh_format("%s/%s", folder, entry->d_name);

		hide(survey, path);
	}
}

/* git lists an untracked folder as one entry, so one above the workspace is opened here. */
static void hide(struct survey *survey, const char *path)
{
	if (bh_path_within(path, survey->workspace) || has_packages_for(path, survey->workspace))
		return;
	if (bh_path_within(survey->workspace, path))
		hide_entries(survey, path);
	else
		bh_strings_add(&survey->out->hidden, &survey->out->hidden_count, path);
}

/* Whether a path has no "..", and no symlink before its last part. */
static bool is_direct(const char *path)
{
	const char *name = strrchr(path, '/');
	bh_auto(bh_freep) char *parent = bh_format("%.*s", (int)(name - path), path);
	bh_auto(bh_freep) char *real = realpath(parent, NULL);

	return bh_streq(real, parent) && !bh_streq(name, "/") && !bh_streq(name, "/.") &&
	       !bh_streq(name, "/..");
}

static int list_files(const struct survey *survey, const char *const *query, struct bh_buf *out,
		      struct bh_err *err)
{
	const char *top = survey->repository->top;
	int status = repository_git(survey->repository, query, out, err);

	if (status > 0)
		return bh_refuse(err, EINVAL, "git cannot list the files of %s: see git status",
				 top);
	return status < 0 ? bh_wrap(err, "list the files of %s", top) : 0;
}

/* git lists no .git as untracked. This looks in each folder of name that previous is not in. */
static void hide_git_folders(struct survey *survey, const char *top, const char *name,
			     const char *previous)
{
	for (const char *slash = name; (slash = strchr(slash, '/')); slash++) {
		size_t length = (size_t)(slash - name) + 1;
		bh_auto(bh_freep) char *path = NULL;

		if (strncmp(name, previous, length) == 0)
			continue;
		path = bh_format("%s/%.*s.git", top, (int)length, name);
		if (access(path, F_OK) == 0 && is_direct(path))
			hide(survey, path);
	}
}

/* Whether a submodule's git folder lies in the repository's, which the sandbox sees anyway. */
static bool is_absorbed(const struct repository *repository, const char *path)
{
	bh_auto(bh_freep) char *own = bh_format("%s/.git", repository->top);
	bh_auto(bh_buf_free) struct bh_buf folder = { 0 };
	struct bh_err ignored;

	return repository_git(repository,
			      REPOSITORY_GIT("-C", path, "rev-parse", "--absolute-git-dir"),
			      &folder, &ignored) == 0 &&
	       bh_path_within(bh_buf_text(&folder), repository->git_dir ?: own);
}

static int survey_work_tree(struct survey *survey, const char *top, struct bh_err *err);

/* git does not look into one. Any other repository may be passed off as one. */
static void survey_submodule(struct survey *survey, const char *path)
{
	bh_auto(bh_freep) char *git = bh_format("%s/.git", path);
	struct bh_err ignored;

	if (access(git, F_OK) == 0 &&
	    (was_seen(survey, path) || is_absorbed(survey->repository, path)) &&
	    survey_work_tree(survey, path, &ignored) == 0)
		note_seen(survey, path);
	else
		hide_entries(survey, path);
}

static bool is_staged_symlink(const struct survey *survey, const struct outside_file *file)
{
	bh_auto(bh_buf_free) struct bh_buf staged = { 0 };
	char target[PATH_MAX] = "";

	return readlink(file->path, target, sizeof(target) - 1) > 0 &&
	       outside_read_staged(survey->repository, file, &staged) &&
	       bh_streq(bh_buf_text(&staged), target);
}

static void add_unproven(struct outside *out, const struct outside_file *file)
{
	struct outside_file copy = *file;

	copy.path = bh_strdup(file->path);
	copy.work_tree = bh_strdup(file->work_tree);
	out->unproven = bh_realloc(out->unproven, out->unproven_count + 1, sizeof(copy));
	out->unproven[out->unproven_count++] = copy;
}

static void survey_entry(struct survey *survey, const struct outside_file *file, bool is_submodule)
{
	const char *path = file->path;
	struct stat found;

	if (lstat(path, &found) < 0)
		return;
	if (bh_path_within(path, survey->workspace) ||
	    (!S_ISDIR(found.st_mode) && was_seen(survey, path))) {
		note_seen(survey, path);
		return;
	}
	if (!is_direct(path))
		return;
	if (S_ISDIR(found.st_mode) && is_submodule)
		survey_submodule(survey, path);
	else if (S_ISREG(found.st_mode) && access(path, R_OK) == 0)
		add_unproven(survey->out, file);
	else if (is_staged_symlink(survey, file))
		note_seen(survey, path);
	else
		hide(survey, path);
}

/* Each entry reads "MODE ID STAGE<tab>PATH". A file in conflict has several. */
static int survey_index(struct survey *survey, const char *top, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf listing = { 0 };
	const char *previous = "", *name;
	struct bh_reader reader;

	if (list_files(survey, REPOSITORY_GIT("-C", top, "ls-files", "-z", "--stage"), &listing,
		       err) < 0)
		return bh_err_result(err);
	reader = (struct bh_reader){ listing.data, listing.size };
	for (const char *entry; (entry = bh_read_string(&reader)) && (name = strchr(entry, '\t'));
	     previous = name) {
		bh_auto(bh_freep) char *path = bh_format("%s/%s", top, ++name);
		struct outside_file file = { path, (char *)top };

		hide_git_folders(survey, top, name, previous);
		if (!bh_streq(name, previous) && sscanf(entry, "%*s %64[0-9a-f]", file.id) == 1)
			survey_entry(survey, &file, bh_skip_prefix(entry, "160000 "));
	}
	return 0;
}

static int survey_work_tree(struct survey *survey, const char *top, struct bh_err *err)
{
	const char *const *query = REPOSITORY_GIT("-C", top, "-c", "core.ignoreCase=false",
						  "ls-files", "-z", "--others", "--directory");
	bh_auto(bh_buf_free) struct bh_buf listing = { 0 };
	struct bh_reader reader;

	if (list_files(survey, query, &listing, err) < 0)
		return bh_err_result(err);
	reader = (struct bh_reader){ listing.data, listing.size };
	for (const char *name; (name = bh_read_string(&reader)) && *name;) {
		int length = (int)strlen(name) - (name[strlen(name) - 1] == '/');
		bh_auto(bh_freep) char *path = bh_format("%s/%.*s", top, length, name);

		if (is_direct(path))
			hide(survey, path);
	}
	return survey_index(survey, top, err);
}

/* Appends a line for each file with the id of its content, until git fails. */
static void hash_files(const struct repository *repository, const struct outside_file *files,
		       size_t count, struct bh_buf *ids)
{
	const char *words[5 + BATCH_MAX + 1] = { "git", "-C", repository->top, "hash-object",
						 "--no-filters" };
	struct bh_err ignored;

	for (size_t i = 0; i < count; i++)
		words[5 + i] = files[i].path;
	repository_git(repository, words, ids, &ignored);
}

/* Only one who knows a file's content can put its id into the index. */
static void prove_files(struct survey *survey)
{
	struct outside *out = survey->out;
	bh_auto(bh_buf_free) struct bh_buf ids = { 0 };
	size_t count = out->unproven_count;
	char *rest = NULL;

	out->unproven_count = 0;
	for (size_t i = 0; i < count; i++) {
		struct outside_file file = out->unproven[i];

		if (i % BATCH_MAX == 0) {
			bh_buf_free(&ids);
			hash_files(survey->repository, out->unproven + i,
				   count - i < BATCH_MAX ? count - i : BATCH_MAX, &ids);
			rest = (char *)ids.data;
		}
		if (bh_streq(strsep(&rest, "\n"), file.id)) {
			note_seen(survey, file.path);
			free(file.path);
			free(file.work_tree);
		} else {
			hide(survey, file.path);
			out->unproven[out->unproven_count++] = file;
		}
	}
}

int outside_survey(const struct repository *repository, const char *workspace, const char *records,
		   struct outside *out, struct bh_err *err)
{
	bh_auto(survey_free) struct survey survey = { repository, workspace, out };
	bh_auto(bh_freep) char *path = record_path(records, repository->top);

	bh_buf_append(&survey.new_record, RECORD_HEADER, sizeof(RECORD_HEADER));
	if (bh_make_dirs(records, 0700, err) < 0 || load_record(&survey, path, err) < 0 ||
	    survey_work_tree(&survey, repository->top, err) < 0)
		return bh_err_result(err);
	prove_files(&survey);
	return bh_replace_file_synced(path, survey.new_record.data, survey.new_record.size, 0600,
				      err);
}

bool outside_read_staged(const struct repository *repository, const struct outside_file *file,
			 struct bh_buf *out)
{
	struct bh_err ignored;

	return repository_git(repository,
			      REPOSITORY_GIT("-C", file->work_tree, "cat-file", "blob", file->id),
			      out, &ignored) == 0;
}

void outside_free(struct outside *outside)
{
	for (size_t i = 0; i < outside->hidden_count; i++)
		free(outside->hidden[i]);
	for (size_t i = 0; i < outside->unproven_count; i++) {
		free(outside->unproven[i].path);
		free(outside->unproven[i].work_tree);
	}
	free(outside->hidden);
	free(outside->unproven);
	*outside = (struct outside){ 0 };
}
