#include "do/env_files.h"

#include <fts.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/path.h"
#include "confined/confined.h"
#include "protocol/held.h"

/* What lies past these limits is hidden all the same. */
#define ENTRIES_MAX 1000000
#define FILES_MAX 2048
#define GIT_TIME_MAX_MS 10000
#define GIT_OUTPUT_MAX (16 * BH_MIB)

struct search {
	struct env_files *files;
	const struct policy_set *set;
	const char *folder, *git_dir;
};

static char *find_work_tree(const char *path, const char *folder)
{
	bh_auto(bh_freep) char *dir = bh_strdup(path);

	for (char *slash; (slash = strrchr(dir, '/'));) {
		bh_auto(bh_freep) char *git = NULL;

		*slash = '\0';
		git = bh_format("%s/.git", dir);
		if (!bh_path_within(dir, folder))
			break;
		if (access(git, F_OK) == 0)
			return bh_take(&dir);
	}
	return NULL;
}

static void add_file(struct search *search, const char *path, enum env_file_state state,
		     bool by_link)
{
	struct env_files *files = search->files;

	for (size_t i = 0; i < files->count; i++)
		if (bh_streq(files->items[i].path, path))
			return;
	files->items = bh_realloc(files->items, files->count + 1, sizeof(*files->items));
	files->items[files->count++] = (struct env_file){
		bh_strdup(path),
		find_work_tree(path, search->folder),
		state,
		by_link,
	};
}

/* The secrets are in the target, whatever its name. */
static void add_symlink(struct search *search, const char *path)
{
	bh_auto(bh_freep) char *target = realpath(path, NULL);
	struct stat found;

	add_file(search, path, ENV_FILE_PUBLIC, false);
	if (target && bh_path_within(target, search->folder) && stat(target, &found) == 0 &&
	    S_ISREG(found.st_mode) && !strstr(target, "/.git/") &&
	    !policy_is_env_file(strrchr(target, '/') + 1))
		add_file(search, target, ENV_FILE_PRIVATE, true);
}

static void visit(struct search *search, FTS *tree, FTSENT *entry)
{
	const char *inside = entry->fts_path + strlen(search->folder);
	struct stat found;

	if (entry->fts_level == FTS_ROOTLEVEL || entry->fts_info == FTS_DP)
		return;
	if (entry->fts_info == FTS_D) {
		if (bh_streq(entry->fts_name, ".git") || policy_enter_dependencies(inside) ||
		    bh_skip_prefix(entry->fts_name, HELD_PREFIX))
			fts_set(tree, entry, FTS_SKIP);
		return;
	}
	if (!policy_is_env_file(entry->fts_name) || !policy_set_has_env_file(search->set, inside) ||
	    lstat(entry->fts_path, &found) < 0)
		return;
	if (S_ISLNK(found.st_mode))
		add_symlink(search, entry->fts_path);
	else if (S_ISREG(found.st_mode))
		add_file(search, entry->fts_path, ENV_FILE_PRIVATE, false);
}

static const char *in_work_tree(const struct env_file *file)
{
	return file->path + strlen(file->work_tree) + 1;
}

/* Runs a command of git, which NULL ends, in the first file's work tree, on count files. */
static bool run_git(const struct search *search, const char *const *command,
		    struct env_file *const *files, size_t count, struct bh_buf *out)
{
	const char *const start[] = {
		"git", "-C", files[0]->work_tree, "-c", "core.fsmonitor=", "--literal-pathspecs",
	};
	bh_auto(bh_buf_free) struct bh_buf argv = { 0 };
	struct bh_err ignored;

	bh_buf_append(&argv, start, sizeof(start));
	for (; *command; command++)
		bh_buf_append(&argv, command, sizeof(*command));
	for (size_t i = 0; i <= count; i++)
		bh_buf_append(&argv, &(const char *){ i < count ? in_work_tree(files[i]) : NULL },
			      sizeof(char *));
	return confined_run(
		       &(struct confined_job){ .argv = (const char **)argv.data,
					       .folders = { search->folder, search->git_dir },
					       .deadline_ms = bh_deadline_ms(GIT_TIME_MAX_MS) },
		       GIT_OUTPUT_MAX, out, &ignored) == 0;
}

/* Returns a file's line in an index's listing, which is "MODE ID STAGE\tPATH", or NULL. */
static const char *find_in_index(const struct bh_buf *index, const struct env_file *file)
{
	struct bh_reader lines = { index->data, index->size };
	const char *line;

	while (lines.left > 0 && (line = bh_read_string(&lines))) {
		const char *tab = strchr(line, '\t');

		if (tab && bh_streq(tab + 1, in_work_tree(file)))
			return line;
	}
	return NULL;
}

/* A file whose staged version cannot be read counts as one that git does not track. */
static void read_staged(const struct search *search, struct env_file *file)
{
	bh_auto(bh_freep) char *name = bh_format(":0:%s", in_work_tree(file));
	const char *const command[] = { "cat-file", "blob", name, NULL };

	if (run_git(search, command, &file, 0, &file->staged))
		file->state = ENV_FILE_EDITED;
}

/*
 * That the index lists a file proves nothing, since a sandbox can write the index. But it can put
 * the id of the file's content there only if it knows that content.
 */
static void compare_with_index(const struct search *search, struct env_file *const *files,
			       size_t count)
{
	static const char *const list[] = { "ls-files", "--stage", "-z", "--", NULL };
	static const char *const hash[] = { "hash-object", "--no-filters", "--", NULL };
	bh_auto(bh_buf_free) struct bh_buf index = { 0 }, ids = { 0 };
	char *rest;

	if (!run_git(search, list, files, count, &index) || index.size == 0)
		return;
	run_git(search, hash, files, count, &ids);
	rest = (char *)ids.data;
	for (size_t i = 0; i < count; i++) {
		const char *line = find_in_index(&index, files[i]);
		bh_auto(bh_freep) char *id = bh_format(" %s 0\t", strsep(&rest, "\n") ?: "none");

		if (line && bh_skip_prefix(line + strcspn(line, " "), id))
			files[i]->state = ENV_FILE_PUBLIC;
		else if (line)
			read_staged(search, files[i]);
	}
}

/* Asks git once about all the files of each work tree. */
static void ask_git(const struct search *search, size_t first)
{
	struct env_files *files = search->files;
	bh_auto(bh_freep) struct env_file **batch = bh_alloc(files->count, sizeof(*batch));
	bh_auto(bh_freep) bool *asked = bh_alloc(files->count, sizeof(*asked));

	for (size_t i = first; i < files->count; i++) {
		const char *work_tree = asked[i] ? NULL : files->items[i].work_tree;
		size_t count = 0;

		for (size_t k = i; work_tree && k < files->count; k++) {
			if (!bh_streq(files->items[k].work_tree, work_tree))
				continue;
			asked[k] = true;
			if (files->items[k].state == ENV_FILE_PRIVATE)
				batch[count++] = &files->items[k];
		}
		if (count > 0)
			compare_with_index(search, batch, count);
	}
}

static int compare_names(const FTSENT **a, const FTSENT **b)
{
	return strcmp((*a)->fts_name, (*b)->fts_name);
}

void env_files_find(struct env_files *files, const struct policy_set *set, const char *folder,
		    const char *git_dir)
{
	struct search search = { files, set, folder, git_dir };
	FTS *tree = fts_open((char *[]){ (char *)folder, NULL },
			     FTS_PHYSICAL | FTS_NOSTAT | FTS_NOCHDIR, compare_names);
	size_t first = files->count;
	FTSENT *entry;

	if (!tree)
		return;
	for (size_t seen = 0;
	     seen < ENTRIES_MAX && files->count < FILES_MAX && (entry = fts_read(tree)); seen++)
		visit(&search, tree, entry);
	fts_close(tree);
	ask_git(&search, first);
}

void env_files_free(struct env_files *files)
{
	for (size_t i = 0; i < files->count; i++) {
		free(files->items[i].path);
		free(files->items[i].work_tree);
		bh_buf_free(&files->items[i].staged);
	}
	free(files->items);
	*files = (struct env_files){ 0 };
}
