#include "workspace.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <sys/xattr.h>

#include "base/alloc.h"
#include "base/checksum.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "journal/record.h"

char *data_dir, *workspace;
struct undo_run run = { .fd = -1 };
struct undo_plan plan;

static char *top, *origin;
static struct bh_err err;

static void check(int result)
{
	if (result >= 0)
		return;
	fprintf(stderr, "%s (%m)\n", err.text);
	abort();
}

int workspace_start(void **unused)
{
	origin = get_current_dir_name();
	top = bh_strdup("/dev/shm/undo-XXXXXX");
	check(mkdtemp(top) ? chdir(top) : -1);
	data_dir = bh_format("%s/data", top);
	workspace = bh_format("%s/w", top);
	check(mkdir("outside", 0755) ?: mkdir(workspace, 0755) ?: chdir(workspace));
	umask(022);
	return 0;
}

int workspace_stop(void **unused)
{
	undo_plan_free(&plan);
	undo_run_free(&run);
	check(chdir(origin) ?: bh_remove_tree(AT_FDCWD, top, &err));
	free(origin);
	free(top);
	free(data_dir);
	free(workspace);
	return 0;
}

/* Files are stamped by a clock that ticks only every few milliseconds. */
static void await_tick(void)
{
	struct timespec start, now;

	clock_gettime(CLOCK_REALTIME, &start);
	do {
		usleep(500);
		clock_gettime(CLOCK_REALTIME_COARSE, &now);
	} while (now.tv_sec == start.tv_sec ? now.tv_nsec <= start.tv_nsec
					    : now.tv_sec < start.tv_sec);
}

bool user(const char *script)
{
	await_tick();
	return system(script) == 0; /* NOLINT(cert-env33-c) */
}

/* It records "outside" too, as a file server might that has been taken over. */
static int locate_anywhere(void *unused, int fd, char **out)
{
	bh_auto(bh_freep) char *path = bh_path_of_fd(fd);

	if (strstr(path, "/unrecorded"))
		return -ENOENT;
	*out = bh_take(&path);
	return 0;
}

void begin_run(uint64_t limit_bytes)
{
	Undo__Run record = UNDO__RUN__INIT;

	record.n_roots = 1;
	record.roots = &workspace;
	record.command = "agent";
	record.limit_bytes = limit_bytes;
	undo_plan_free(&plan);
	undo_run_free(&run);
	check(undo_run_begin(data_dir, &record, &run, &err) ?: undo_run_open(&run, true, &err));
	run.journal->host.locate = locate_anywhere;
}

static struct undo_place place_of(const char *path)
{
	bh_auto(bh_freep) char *whole = bh_format("%s/%s", workspace, path);
	struct undo_place place = undo_place_open(whole);

	place.name = path + (place.name - whole) - strlen(workspace) - 1;
	return place;
}

#define PLACE(name, path) bh_auto(undo_place_close) struct undo_place name = place_of(path)

static int open_type(const char *path, bool or_folder)
{
	PLACE(place, path);
	struct stat found;

	if (fstatat(place.dir_fd, place.name, &found, AT_SYMLINK_NOFOLLOW) < 0 ||
	    !(S_ISREG(found.st_mode) || (or_folder && S_ISDIR(found.st_mode))))
		return -1;
	return openat(place.dir_fd, place.name, (or_folder ? O_RDONLY : O_WRONLY) | O_CLOEXEC);
}

static int create(const char *path)
{
	PLACE(place, path);
	journal_scope(place.dir_fd < 0 ? NULL
				       : journal_make(run.journal, place.dir_fd, place.name));

	return openat(place.dir_fd, place.name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
}

bool guest_write(const char *path, const char *text)
{
	bh_auto(bh_closep) int fd = open_type(path, false);

	if (fd < 0 && (fd = create(path)) < 0)
		return false;
	journal_scope(journal_write(run.journal, fd));
	return ftruncate(fd, 0) == 0 && bh_write_all(fd, text, strlen(text)) == 0;
}

bool guest_append(const char *path, const char *text)
{
	bh_auto(bh_closep) int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
	journal_scope(journal_write_from(run.journal, fd, UINT64_MAX));

	return bh_write_all(fd, text, strlen(text)) == 0;
}

bool guest_chmod(const char *path, mode_t mode)
{
	bh_auto(bh_closep) int fd = open_type(path, true);
	journal_scope(fd < 0 ? NULL : journal_alter(run.journal, fd));

	return fd >= 0 && fchmod(fd, mode) == 0;
}

bool guest_setxattr(const char *path, const char *name, const char *value)
{
	bh_auto(bh_closep) int fd = open_type(path, true);
	journal_scope(fd < 0 ? NULL : journal_alter(run.journal, fd));

	return fd >= 0 && fsetxattr(fd, name, value, strlen(value), 0) == 0;
}

bool guest_mkdir(const char *path)
{
	PLACE(place, path);
	journal_scope(place.dir_fd < 0 ? NULL
				       : journal_make(run.journal, place.dir_fd, place.name));

	return mkdirat(place.dir_fd, place.name, 0755) == 0;
}

bool guest_symlink(const char *target, const char *path)
{
	PLACE(place, path);
	journal_scope(place.dir_fd < 0 ? NULL
				       : journal_make(run.journal, place.dir_fd, place.name));

	return symlinkat(target, place.dir_fd, place.name) == 0;
}

bool guest_link(const char *from, const char *to)
{
	bh_auto(bh_closep) int fd = open_type(from, false);
	PLACE(place, to);

	if (fd < 0 || place.dir_fd < 0)
		return false;
	journal_scope(journal_link(run.journal, fd, place.dir_fd, place.name));
	return linkat(AT_FDCWD, from, place.dir_fd, place.name, 0) == 0;
}

bool guest_move(const char *from, const char *to, unsigned flags)
{
	PLACE(old, from);
	PLACE(new, to);

	if (old.dir_fd < 0 || new.dir_fd < 0)
		return false;
	journal_scope(journal_move(run.journal, old.dir_fd, old.name, new.dir_fd, new.name, flags));
	return renameat2(old.dir_fd, old.name, new.dir_fd, new.name, flags) == 0;
}

static int remove_one(const char *path, const struct stat *found, int type, struct FTW *position)
{
	PLACE(place, path);
	journal_scope(place.dir_fd < 0 ? NULL
				       : journal_remove(run.journal, place.dir_fd, place.name));

	return unlinkat(place.dir_fd, place.name, type == FTW_DP ? AT_REMOVEDIR : 0);
}

bool guest_remove(const char *path)
{
	return nftw(path, remove_one, 16, FTW_DEPTH | FTW_PHYS) == 0;
}

void survey(struct undo_run *which)
{
	undo_plan_free(&plan);
	check(undo_run_open(which, true, &err));
	undo_survey(which, &plan);
}

size_t undo(bool force)
{
	size_t left = 0;

	survey(&run);
	undo_decide(&plan, force);
	undo_apply(&plan);
	undo_each_step(step, &plan)
		left += step->skipped;
	return left;
}

struct undo_step *step_at(const char *path)
{
	bh_auto(bh_freep) char *whole = bh_format("%s/%s", workspace, path);

	return undo_find_step(&plan, whole);
}

static void describe(const char *path, struct bh_buf *out)
{
	bh_auto(bh_buf_free) struct bh_buf data = { 0 };
	struct dirent **entries;
	struct stat file;
	int count;

	check(lstat(path, &file));
	if (S_ISREG(file.st_mode))
		check(bh_read_file(AT_FDCWD, path, BH_GIB, &data, &err));
	if (S_ISLNK(file.st_mode))
		bh_buf_commit(&data,
			      (size_t)readlink(path, bh_buf_reserve(&data, PATH_MAX), PATH_MAX));
	bh_buf_printf(out, "%s %o %u:%u %ld.%ld links %lu xattrs %zd data %lx\n", path,
		      file.st_mode, file.st_uid, file.st_gid, file.st_mtim.tv_sec,
		      file.st_mtim.tv_nsec, file.st_nlink, llistxattr(path, NULL, 0),
		      bh_checksum(data.data, data.size));
	if (!S_ISDIR(file.st_mode))
		return;
	check(count = scandir(path, &entries, NULL, alphasort));
	for (int i = 0; i < count; i++) {
		bh_auto(bh_freep) char *child = bh_format("%s/%s", path, entries[i]->d_name);

		if (!bh_streq(entries[i]->d_name, ".") && !bh_streq(entries[i]->d_name, ".."))
			describe(child, out);
		free(entries[i]);
	}
	free(entries);
}

char *describe_tree(const char *path)
{
	struct bh_buf text = { 0 };

	describe(path, &text);
	return (char *)text.data;
}
