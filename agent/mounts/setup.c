#include "agent/mounts/setup.h"

#include <sys/mount.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/log.h"
#include "base/path.h"

#define SUDO_PROGRAM "/sudo" /* in the guest image */
#define TABLE_SIZE_MAX (16 * BH_MIB)

/* An entry, with the folder that holds it open. */
struct place {
	const Root__Entry *entry;
	int dir_fd;
	const char *name;
	uid_t uid;
	gid_t gid;
};

static int set_owner(const struct place *place, struct bh_err *err)
{
	if (fchownat(place->dir_fd, place->name, place->uid, place->gid, AT_SYMLINK_NOFOLLOW) < 0)
		return bh_fail(err, errno, "chown");
	return 0;
}

static int read_regular(const struct place *place, const struct stat *old, struct bh_buf *out,
			struct bh_err *err)
{
	if (!old || !S_ISREG(old->st_mode))
		return 0;
	return bh_read_file(place->dir_fd, place->name, TABLE_SIZE_MAX, out, err);
}

static int put_file(const struct place *place, const char *text, struct bh_err *err)
{
	if (bh_replace_file(place->dir_fd, place->name, text, strlen(text), place->entry->mode,
			    err) < 0)
		return bh_err_result(err);
	return place->entry->users ? set_owner(place, err) : 0;
}

/* The line comes first, so that it also wins over another name for the same id. */
static int put_account(const struct place *place, const struct stat *old, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf before = { 0 }, after = { 0 };
	const char *account = place->entry->account;
	size_t name_size = strcspn(account, ":") + 1;

	if (read_regular(place, old, &before, err) < 0)
		return bh_err_result(err);
	bh_buf_printf(&after, "%s\n", account);
	for (const char *line = bh_buf_text(&before), *end; *line; line = end + (*end != '\0')) {
		end = strchrnul(line, '\n');
		if (strncmp(line, account, name_size) != 0)
			bh_buf_printf(&after, "%.*s\n", (int)(end - line), line);
	}
	if (bh_streq(bh_buf_text(&before), bh_buf_text(&after)))
		return 0;
	return put_file(place, bh_buf_text(&after), err);
}

static int put_symlink(const struct place *place, const struct stat *old, struct bh_err *err)
{
	if (old && !S_ISLNK(old->st_mode)) /* the sandbox has put something of its own there */
		return 0;
	if ((old && unlinkat(place->dir_fd, place->name, 0) < 0) ||
	    symlinkat(place->entry->target, place->dir_fd, place->name) < 0)
		return bh_fail(err, errno, "make a symlink");
	return place->entry->users ? set_owner(place, err) : 0;
}

static int put_folder(const struct place *place, const struct stat *old, struct bh_err *err)
{
	if (!old && mkdirat(place->dir_fd, place->name, place->entry->mode) < 0)
		return bh_fail(err, errno, "mkdir");
	if (old ? old->st_uid == place->uid : !place->entry->users)
		return 0;
	return set_owner(place, err);
}

static int put(const struct place *place, struct bh_err *err)
{
	const Root__Entry *entry = place->entry;
	struct stat found;
	const struct stat *old =
		fstatat(place->dir_fd, place->name, &found, AT_SYMLINK_NOFOLLOW) == 0 ? &found
										      : NULL;

	if (old && entry->if_missing)
		return 0;
	if (entry->content)
		return put_file(place, entry->content, err);
	if (entry->account)
		return put_account(place, old, err);
	return entry->target ? put_symlink(place, old, err) : put_folder(place, old, err);
}

static int put_entry(const Root__Entry *entry, const Root__User *user, int root_fd,
		     struct bh_err *err)
{
	const char *name = strrchr(entry->path, '/') + 1;
	bh_auto(bh_freep) char *parent = bh_format("%.*s", (int)(name - entry->path), entry->path);
	bh_auto(bh_closep) int dir_fd = bh_open_in_root(root_fd, parent, O_PATH | O_DIRECTORY);

	if (dir_fd < 0)
		dir_fd = bh_make_in_root(root_fd, parent, S_IFDIR, err);
	if (dir_fd < 0)
		return dir_fd;
	return put(&(struct place){ entry, dir_fd, name, entry->users ? user->uid : 0,
				    entry->users ? user->gid : 0 },
		   err);
}

static int mount_sudo(const char *path, int root_fd, struct bh_err *err)
{
	bh_auto(bh_closep) int target_fd = bh_make_in_root(root_fd, path, S_IFREG, err);
	bh_auto(bh_closep) int fd =
		open_tree(AT_FDCWD, SUDO_PROGRAM, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);

	if (target_fd < 0)
		return target_fd;
	if (fd < 0 || chmod(SUDO_PROGRAM, 04755) < 0 ||
	    move_mount(fd, "", target_fd, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) <
		    0)
		return bh_fail(err, errno, "mount");
	return 0;
}

void setup_root(const Root__Setup *setup, int root_fd)
{
	struct bh_err err;

	for (size_t i = 0; i < setup->n_entries; i++)
		if (put_entry(setup->entries[i], setup->user, root_fd, &err) < 0)
			bh_warn("make %s: %s", setup->entries[i]->path, err.text);
	for (size_t i = 0; i < setup->n_sudo_paths; i++)
		if (mount_sudo(setup->sudo_paths[i], root_fd, &err) < 0)
			bh_warn("make %s: %s", setup->sudo_paths[i], err.text);
}
