#include "fs/hold/store.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/alloc.h"
#include "fs/request/caller.h"
#include "protocol/held.h"

#define DIR_FLAGS (O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
#define FILE_FLAGS (O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC)
#define COPY_SIZE (256 * BH_KIB)

int fs_site_make_dir(const struct fs_holding *holding, const struct fs_site *site, mode_t mode)
{
	journal_scope(journal_make(holding->recorder->journal, site->dir_fd, site->name));

	fs_set_umask(0);
	return fs_result(mkdirat(site->dir_fd, site->name, mode));
}

int fs_site_remove(const struct fs_holding *holding, const struct fs_site *site, int flags)
{
	journal_scope(journal_remove(holding->recorder->journal, site->dir_fd, site->name));

	return fs_result(unlinkat(site->dir_fd, site->name, flags));
}

int fs_site_move(const struct fs_holding *holding, const struct fs_site *from,
		 const struct fs_site *to, unsigned flags)
{
	journal_scope(journal_move(holding->recorder->journal, from->dir_fd, from->name, to->dir_fd,
				   to->name, flags));

	return fs_result(renameat2(from->dir_fd, from->name, to->dir_fd, to->name, flags));
}

/* An owner that our user namespace lacks cannot be given, and the file then stays the caller's. */
static void try_owner(const struct fs_site *site, const struct statx *stat)
{
	int ignored __attribute__((unused)) = fchownat(site->dir_fd, site->name, stat->stx_uid,
						       stat->stx_gid, AT_SYMLINK_NOFOLLOW);
}

int fs_site_copy_attributes(const struct fs_site *site, const struct statx *stat)
{
	const struct timespec times[] = {
		{ stat->stx_atime.tv_sec, stat->stx_atime.tv_nsec },
		{ stat->stx_mtime.tv_sec, stat->stx_mtime.tv_nsec },
	};
	mode_t mode = stat->stx_mode & (S_ISDIR(stat->stx_mode) ? ALLPERMS : ACCESSPERMS);

	try_owner(site, stat);
	if (!S_ISLNK(stat->stx_mode) && fchmodat(site->dir_fd, site->name, mode, 0) < 0)
		return -errno;
	return fs_result(utimensat(site->dir_fd, site->name, times, AT_SYMLINK_NOFOLLOW));
}

static struct fs_site site_of(int dir_fd, const char *name, const char *suffix)
{
	struct fs_site site = { dir_fd };

	snprintf(site.name, sizeof(site.name), "%s%s", name, suffix);
	return site;
}

static int write_record(const struct fs_holding *holding, const struct fs_site *site,
			const char *text)
{
	journal_scope(journal_make(holding->recorder->journal, site->dir_fd, site->name));
	bh_auto(bh_closep) int fd = -1;

	fs_set_umask(0);
	fd = openat(site->dir_fd, site->name, FILE_FLAGS, 0644);
	if (fd < 0)
		return errno == EEXIST ? 0 : -errno;
	return pwrite(fd, text, strlen(text), 0) == (ssize_t)strlen(text) ? 0 : -ENOSPC;
}

/* Opens a store, or makes it for the owner of the folder beside it. Returns a descriptor. */
static int open_level(const struct fs_folder *folder, const struct fs_site *site, bool make)
{
	bool outermost = bh_streq(site->name, HELD_STORE);
	bh_auto(bh_closep) int fd = fs_result(openat(site->dir_fd, site->name, DIR_FLAGS));
	struct statx owner;
	int result = 0;

	if (fd == -ENOENT && make) {
		result =
			fs_stat(site->dir_fd, "", &owner)
				?: fs_site_make_dir(folder->holding, site, outermost ? 0755 : 0700);
		if (result != 0)
			return result;
		try_owner(site, &owner);
		fd = fs_result(openat(site->dir_fd, site->name, DIR_FLAGS));
	}
	if (fd >= 0 && make && outermost) {
		const struct fs_site ignore = site_of(fd, HELD_IGNORE_FILE, "");

		result = write_record(folder->holding, &ignore, HELD_IGNORE_TEXT);
	}
	return result ?: bh_take_fd(&fd);
}

/* Returns how much of a folder's path leads to the nearest folder that is not protected. */
static size_t unprotected_length(const struct fs_folder *folder)
{
	bh_auto(bh_freep) char *path = bh_strdup(folder->path);

	while (*path && !folder->stored && fs_tree_holds(folder->tree, path, S_IFDIR))
		*strrchr(path, '/') = '\0';
	return strlen(path);
}

/* Opens the folder that lies as many levels up as a path has parts. Returns a descriptor. */
static int climb(int from_fd, const char *path)
{
	bh_auto(bh_buf_free) struct bh_buf way = { 0 };

	for (; (path = strchr(path, '/')); path++)
		bh_buf_printf(&way, "../");
	bh_buf_printf(&way, ".");
	return fs_result(openat(from_fd, bh_buf_text(&way), DIR_FLAGS));
}

static int reach(struct fs_folder *folder, bool make)
{
	bh_auto(bh_freep) char *beneath = bh_strdup(folder->path + unprotected_length(folder));
	bh_auto(bh_closep) int fd = *beneath ? climb(folder->fd->fd, beneath) : -1;
	struct fs_site site = site_of(*beneath ? fd : folder->fd->fd, HELD_STORE, "");

	for (char *rest = *beneath ? beneath + 1 : NULL; site.dir_fd >= 0;) {
		int inner_fd = open_level(folder, &site, make);

		bh_closep(&fd);
		fd = inner_fd;
		if (!rest)
			break;
		site = site_of(fd, strsep(&rest, "/"), HELD_BENEATH);
	}
	if (fd < 0)
		return fd;
	folder->store = fs_fd_new(bh_take_fd(&fd));
	return 0;
}

int fs_store_open(struct fs_folder *folder)
{
	int result = reach(folder, false);

	return result == -ENOENT || result == -ENOTDIR || result == -ENAMETOOLONG ? 0 : result;
}

/* The folder's time of change must advance for what is held too, since git's caches go by it. */
int fs_store_make(struct fs_folder *folder)
{
	struct statx stat;

	if (!folder->tree->rule)
		return -EPERM;
	/* A change in a folder beneath may have pruned it. */
	if (folder->store && fs_stat(folder->store->fd, "", &stat) == 0 && stat.stx_nlink == 0)
		fs_fd_put(bh_take(&folder->store));
	(void)utimensat(folder->fd->fd, "", NULL, AT_EMPTY_PATH);
	return folder->store ? 0 : reach(folder, true);
}

static bool is_bare(int store_fd)
{
	bh_auto(bh_closep) int fd = openat(store_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	uint64_t space[128];
	ssize_t size = getdents64(fd, space, sizeof(space));
	const struct bh_buf records = { (uint8_t *)space, size < 0 ? 0 : (size_t)size };
	const struct dirent64 *record;

	for (size_t at = 0; (record = fs_next_record(&records, &at));)
		if (!bh_streq(record->d_name, HELD_IGNORE_FILE))
			return false;
	return size >= 0;
}

/* Removes an empty store, and replaces *fd by the folder that it was in. */
static bool remove_level(const struct fs_holding *holding, int *fd, const char *name,
			 const char *suffix)
{
	bh_auto(bh_closep) int store_fd = bh_take_fd(fd);
	struct fs_site site = site_of(store_fd, HELD_IGNORE_FILE, "");

	if (!is_bare(store_fd))
		return false;
	if (!*suffix)
		fs_site_remove(holding, &site, 0);
	*fd = openat(store_fd, "..", DIR_FLAGS);
	site = site_of(*fd, name, suffix);
	return fs_site_remove(holding, &site, AT_REMOVEDIR) == 0;
}

void fs_store_prune(struct fs_folder *folder)
{
	bh_auto(bh_freep) char *beneath = NULL;
	bh_auto(bh_closep) int fd = -1;

	if (!is_bare(folder->store->fd))
		return;
	beneath = bh_strdup(folder->path + unprotected_length(folder));
	fd = openat(folder->store->fd, ".", DIR_FLAGS);
	for (char *slash; (slash = strrchr(beneath, '/')); *slash = '\0')
		if (!remove_level(folder->holding, &fd, slash + 1, HELD_BENEATH))
			return;
	remove_level(folder->holding, &fd, HELD_STORE, "");
}

int fs_store_mark_gone(struct fs_folder *folder, const char *name)
{
	int result = fs_store_make(folder);
	struct fs_site site;

	if (result != 0)
		return result;
	site = site_of(folder->store->fd, name, HELD_GONE);
	return write_record(folder->holding, &site, "");
}

int fs_store_unmark(struct fs_folder *folder, const char *name)
{
	int result = fs_store_make(folder);
	struct fs_site site;

	if (result != 0)
		return result;
	site = site_of(folder->store->fd, name, HELD_GONE);
	return fs_site_remove(folder->holding, &site, 0);
}

static int copy_contents(int path_fd, const struct fs_site *to)
{
	bh_auto(bh_closep) int from_fd = fs_reopen(path_fd, O_RDONLY);
	bh_auto(bh_closep) int to_fd = fs_result(openat(to->dir_fd, to->name, FILE_FLAGS, 0600));
	bh_auto(bh_freep) char *block = bh_realloc(NULL, 1, COPY_SIZE);
	ssize_t size;

	if (from_fd < 0 || to_fd < 0)
		return bh_min(from_fd, to_fd);
	for (off_t at = 0; (size = pread(from_fd, block, COPY_SIZE, at)) > 0; at += size) {
		size = pwrite(to_fd, block, (size_t)size, at);
		if (size <= 0)
			return size < 0 ? -errno : -ENOSPC;
	}
	return fs_result(size);
}

static int copy_symlink(int path_fd, const struct fs_site *to)
{
	char target[PATH_MAX] = "";

	if (readlinkat(path_fd, "", target, sizeof(target) - 1) < 0)
		return -errno;
	return fs_result(symlinkat(target, to->dir_fd, to->name));
}

static int copy_file(const struct fs_holding *holding, int path_fd, const struct statx *stat,
		     const struct fs_site *to)
{
	journal_scope(journal_make(holding->recorder->journal, to->dir_fd, to->name));
	int result = -EPERM;

	if (S_ISREG(stat->stx_mode))
		result = copy_contents(path_fd, to);
	else if (S_ISLNK(stat->stx_mode))
		result = copy_symlink(path_fd, to);
	else if (S_ISFIFO(stat->stx_mode) || S_ISSOCK(stat->stx_mode))
		result = fs_result(mknodat(to->dir_fd, to->name, stat->stx_mode & S_IFMT, 0));
	return result ?: fs_site_copy_attributes(to, stat);
}

int fs_store_copy(struct fs_folder *folder, const char *name)
{
	struct fs_holding *holding = folder->holding;
	bh_auto(bh_closep) int fd =
		fs_result(openat(folder->fd->fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC));
	bh_auto(bh_closep) int copy_fd = -1;
	struct fs_site partial, whole;
	struct statx stat;
	int result = fd < 0 ? fd : fs_stat(fd, "", &stat) ?: fs_store_make(folder);

	if (result != 0)
		return result;
	partial = site_of(folder->store->fd, name, HELD_PARTIAL);
	whole = fs_folder_site(folder, name, FS_LAYER_NEW);
	fs_site_remove(holding, &partial, 0);
	result = copy_file(holding, fd, &stat, &partial)
			 ?: fs_site_move(holding, &partial, &whole, 0);
	if (result < 0) {
		fs_site_remove(holding, &partial, 0);
		return result;
	}
	copy_fd = fs_result(openat(whole.dir_fd, whole.name, O_PATH | O_NOFOLLOW | O_CLOEXEC));
	if (copy_fd >= 0)
		holding->replaced(holding->context, &stat, copy_fd);
	return bh_min(copy_fd, 0);
}
