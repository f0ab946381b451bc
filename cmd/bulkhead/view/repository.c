#include "view/repository.h"

#include <limits.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/path.h"
#include "confined/confined.h"

#define GIT_TIME_MAX_MS 120000
#define GIT_OUTPUT_MAX (64 * BH_MIB)

int repository_git(const struct repository *repository, const char *const *words,
		   struct bh_buf *out, struct bh_err *err)
{
	const struct confined_job job = {
		.argv = words,
		.folders = { repository->top, repository->git_dir },
		.deadline_ms = bh_now_ms() + GIT_TIME_MAX_MS,
	};

	return confined_run(&job, GIT_OUTPUT_MAX, out, err);
}

void repository_free(struct repository *repository)
{
	free(bh_take(&repository->top));
	free(bh_take(&repository->git_dir));
	free(bh_take(&repository->disowned));
}

/* Returns the first line of a regular file, or NULL. */
static char *read_line(const char *folder, const char *name)
{
	bh_auto(bh_freep) char *path = bh_format("%s/%s", folder, name);
	bh_auto(bh_closep) int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	struct stat found;
	struct bh_err err;

	if (fd < 0 || fstat(fd, &found) < 0 || !S_ISREG(found.st_mode) ||
	    bh_read_fd(fd, 2 * (size_t)PATH_MAX, &text, &err) < 0)
		return NULL;
	return bh_format("%.*s", (int)strcspn(bh_buf_text(&text), "\r\n"), bh_buf_text(&text));
}

/* Makes a path that git wrote absolute. It follows no symlink, since a sandbox may make those. */
static char *absolute_from(const char *folder, const char *path)
{
	bh_auto(bh_freep) char *copy = bh_strdup(path);
	bh_auto(bh_freep) char *done = bh_strdup(path[0] == '/' ? "" : folder);

	for (char *rest = copy, *part; (part = strsep(&rest, "/"));) {
		bh_auto(bh_freep) char *before = NULL;

		if (bh_streq(part, "..") && *done)
			*strrchr(done, '/') = '\0';
		if (bh_streq(part, "") || bh_streq(part, ".") || bh_streq(part, ".."))
			continue;
		before = done;
		done = bh_format("%s/%s", before, part);
	}
	return bh_take(&done);
}

static bool has_entry(const char *folder, const char *name, struct stat *found)
{
	bh_auto(bh_freep) char *path = bh_format("%s/%s", folder, name);

	return lstat(path, found) == 0;
}

static bool is_git_dir(const char *folder)
{
	struct stat found;

	return has_entry(folder, "HEAD", &found) && has_entry(folder, "objects", &found) &&
	       has_entry(folder, "refs", &found);
}

/* Returns the .git file that a linked worktree's own folder names, or NULL. */
static char *worktree_back_link(const char *own_dir)
{
	bh_auto(bh_freep) char *line = read_line(own_dir, "gitdir");

	return line ? absolute_from(own_dir, line) : NULL;
}

/* Returns the repository of a linked worktree, which has own_dir as worktrees/NAME, or NULL. */
static char *common_dir_of(const char *own_dir, const char *top)
{
	bh_auto(bh_freep) char *back_link = worktree_back_link(own_dir);
	bh_auto(bh_freep) char *git_file = bh_format("%s/.git", top);
	bh_auto(bh_freep) char *parent = absolute_from(own_dir, "..");

	if (!bh_streq(back_link, git_file) || !bh_streq(strrchr(parent, '/'), "/worktrees"))
		return NULL;
	return absolute_from(parent, "..");
}

/* A submodule's git folder names its work tree in its configuration. */
static bool is_submodule_dir(char *git_dir, char *top)
{
	bh_auto(bh_freep) char *config = bh_format("--file=%s/config", git_dir);
	const struct repository claimed = { top, git_dir };
	bh_auto(bh_buf_free) struct bh_buf value = { 0 };
	bh_auto(bh_freep) char *work_tree = NULL;
	struct bh_err err;

	if (!is_git_dir(git_dir) ||
	    repository_git(&claimed, REPOSITORY_GIT("config", "--null", config, "core.worktree"),
			   &value, &err) != 0)
		return false;
	work_tree = absolute_from(git_dir, bh_buf_text(&value));
	return bh_streq(work_tree, top);
}

static void follow_git_file(const struct view *view, struct repository *repository)
{
	bh_auto(bh_freep) char *line = read_line(repository->top, ".git");
	const char *named = line ? bh_skip_prefix(line, "gitdir: ") : NULL;
	bh_auto(bh_freep) char *path = named ? absolute_from(repository->top, named) : NULL;
	bh_auto(bh_freep) char *own_dir = path ? realpath(path, NULL) : NULL;
	bh_auto(bh_freep) char *common = NULL;

	if (!own_dir || bh_path_within(own_dir, repository->top))
		return;
	common = common_dir_of(own_dir, repository->top);
	if (common && *common && is_git_dir(common) && !bh_path_within(view->home, common))
		repository->git_dir = bh_take(&common);
	else if (is_submodule_dir(own_dir, repository->top))
		repository->git_dir = bh_take(&own_dir);
	else
		repository->disowned = bh_take(&own_dir);
}

/* Returns the nearest folder with a .git. Like git, it stops at another owner or file system. */
static char *find_top(const struct view *view, const char *workspace)
{
	bh_auto(bh_freep) char *folder = bh_strdup(workspace);
	struct stat first, here, git;

	if (stat(workspace, &first) < 0)
		return NULL;
	while (!has_entry(folder, ".git", &git)) {
		*strrchr(folder, '/') = '\0';
		if (!*folder || bh_path_within(view->home, folder) || stat(folder, &here) < 0 ||
		    here.st_uid != first.st_uid || here.st_dev != first.st_dev)
			return NULL;
	}
	if (!bh_streq(folder, workspace) &&
	    (git.st_uid != first.st_uid || bh_streq(folder, "/etc") || view_is_system(folder)))
		return NULL;
	return bh_take(&folder);
}

/* Returns 1 if git takes a subfolder for a part of the work tree, which an ignored one is not. */
static int is_part_of(const struct repository *repository, const char *subfolder,
		      struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf output = { 0 };
	int status = repository_git(repository,
				    REPOSITORY_GIT("-C", subfolder, "check-ignore", "--quiet", "."),
				    &output, err);

	if (status < 0 && status != -ENOENT)
		return bh_wrap(err, "find the repository of %s", subfolder);
	return status == 1;
}

int repository_find(const struct view *view, const char *workspace, struct repository *out,
		    struct bh_err *err)
{
	bh_auto(repository_free) struct repository found = { .top = find_top(view, workspace) };
	int belongs;

	if (!found.top)
		return 0;
	follow_git_file(view, &found);
	belongs = bh_streq(found.top, workspace) ? 1 : is_part_of(&found, workspace, err);
	if (belongs <= 0)
		return belongs;
	*out = (struct repository){ bh_take(&found.top), bh_take(&found.git_dir),
				    bh_take(&found.disowned) };
	return 0;
}

static void keep_worktree(struct view *view, const char *own_dir)
{
	bh_auto(bh_freep) char *git_file = worktree_back_link(own_dir);

	if (git_file && bh_streq(strrchr(git_file, '/'), "/.git") &&
	    !view_is_tainted(view, git_file) && !view_contains(view, git_file) &&
	    access(git_file, F_OK) == 0)
		view_write(view, git_file, "");
}

void repository_keep_worktrees(struct view *view, const struct repository *repository)
{
	if (repository->git_dir)
		view_glob(view, repository->git_dir, "worktrees/*", keep_worktree);
	else if (repository->top)
		view_glob(view, repository->top, ".git/worktrees/*", keep_worktree);
}

void repository_list_inner_worktrees(const struct repository *repository, char ***paths,
				     size_t *count)
{
	bh_auto(bh_freep) char *folder = bh_format("%s/worktrees", repository->git_dir);
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(AT_FDCWD, folder);

	for (struct dirent *entry; dir && (entry = bh_next_entry(dir));) {
		bh_auto(bh_freep) char *own_dir = bh_format("%s/%s", folder, entry->d_name);
		bh_auto(bh_freep) char *git_file = worktree_back_link(own_dir);
		bh_auto(bh_freep) char *top = git_file ? absolute_from(git_file, "..") : NULL;

		if (top && bh_path_within(top, repository->git_dir) &&
		    !bh_path_within(repository->top, top))
			bh_strings_add(paths, count, top);
	}
}
